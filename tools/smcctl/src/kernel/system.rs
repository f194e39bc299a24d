// SPDX-License-Identifier: GPL-2.0

//! What smc_rs uses of the kernel that it was built for.

use super::family::Family;
use crate::{abi::*, error::Result};

pub struct Subsystems {
    pub has_infiniband: bool,
    pub has_dibs: bool,
}

pub fn subsystems() -> Result<Subsystems> {
    let replies = Family::general()?.list("the system's facts", SMC_NETLINK_GET_SYS_INFO, &[])?;
    let bits = replies
        .iter()
        .find_map(|reply| reply.nest(SMC_GEN_SYS_INFO)?.number(SMC_RS_NLA_SYS_KERNEL));
    // A module that doesn't report these bits can only be built with both subsystems.
    let has = |bit: u32| bits.is_none_or(|bits| bits & u64::from(bit) != 0);
    Ok(Subsystems {
        has_infiniband: has(SMC_RS_KERNEL_INFINIBAND),
        has_dibs: has(SMC_RS_KERNEL_DIBS),
    })
}
