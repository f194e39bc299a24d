// SPDX-License-Identifier: GPL-2.0

//! The property tests' checks, as a library for the fuzz targets.

#[path = "../../tests"]
mod tests {
    pub mod support;

    pub mod properties {
        pub mod cdc;
        pub mod clc;
        pub mod end;
        pub mod extensions;
        pub mod input;
        pub mod llc;
        pub mod stream;
    }
}

pub use tests::properties::{cdc, clc, extensions, input::Input, llc, stream};
use tests::properties::{end, input};
use tests::support;
