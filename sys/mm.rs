// SPDX-License-Identifier: GPL-2.0

//! Pages, their accounting and their reclaim.

pub mod accounting;
pub(super) mod fifo;
pub(super) mod folio_cache;
pub(super) mod fragments;
pub(super) mod pages;
pub(super) mod scattered;
pub(super) mod shrinker;
