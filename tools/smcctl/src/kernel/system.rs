// SPDX-License-Identifier: GPL-2.0

//! What smc_rs uses of the kernel that it was built for.

use super::family::Family;
use crate::error::Result;

const GET_SYS_INFO: u8 = 1;
const SYS_INFO: u16 = 1;
const SYS_KERNEL: u16 = 256;
const INFINIBAND: u64 = 0x1;
const DIBS: u64 = 0x2;

pub struct Subsystems {
    pub has_infiniband: bool,
    pub has_dibs: bool,
}

pub fn subsystems() -> Result<Subsystems> {
    let replies = Family::general()?.list("the system's facts", GET_SYS_INFO, &[])?;
    let bits = replies
        .iter()
        .find_map(|reply| reply.nest(SYS_INFO)?.number(SYS_KERNEL));
    // A module that doesn't say can't have been built without either.
    let has = |bit| bits.is_none_or(|bits| bits & bit != 0);
    Ok(Subsystems {
        has_infiniband: has(INFINIBAND),
        has_dibs: has(DIBS),
    })
}
