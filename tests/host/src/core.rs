// SPDX-License-Identifier: GPL-2.0

//! The files of the module's `core` that run on the host.

// The module has no use for the `is_empty` that clippy asks of a library.
#[allow(clippy::len_without_is_empty)]
#[path = "../../../core/connection/chunks.rs"]
pub mod chunks;
