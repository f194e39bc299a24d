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
        pub mod markers;
        pub mod pair;
        pub mod returns;
        pub mod socket;
        pub mod stream;
        pub mod tcp;
    }
}

pub use tests::properties::{cdc, clc, extensions, input::Input, llc, markers, returns, stream};
use tests::properties::{end, input, pair, socket, tcp};
use tests::support;
