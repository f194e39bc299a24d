// SPDX-License-Identifier: GPL-2.0

//! Locks, counters, RCU and deferred work.

pub(super) mod alarm;
pub(super) mod arc_cell;
pub(super) mod atomic;
pub(super) mod claim;
pub(super) mod later;
pub(super) mod lock;
pub(super) mod pair;
pub(super) mod per_cpu;
pub(super) mod rcu_vec;
pub(super) mod task_slots;
pub(super) mod tasklet;
pub(super) mod use_count;
pub(super) mod work;
