// SPDX-License-Identifier: GPL-2.0

//! The commands about the host as a whole, and about the limit on handshakes.

use crate::{
    core::{Namespace, Registry},
    sys::{
        self,
        abi::*,
        genl::{Replies, Request},
    },
};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// The latest version and release of the protocol that the module supports.
const VERSION: u8 = 2;
const RELEASE: u8 = 1;

/// Returns a bit for each optional part of the kernel that the module uses.
fn kernel_parts() -> u32 {
    let bit_if = |is_used: bool, bit: u32| if is_used { bit } else { 0 };
    bit_if(sys::HAS_INFINIBAND, SMC_RS_KERNEL_INFINIBAND)
        | bit_if(sys::HAS_DIBS, SMC_RS_KERNEL_DIBS)
        | bit_if(!sys::net::smc_option_is_ours(), SMC_RS_KERNEL_SMC_OPTION)
}

/// Reports the protocol's version, the host's name and the system EID.
pub fn info(_: &Request<'_>, replies: &mut Replies) -> Result {
    let registry = Registry::get().ok_or(ENODEV)?;
    let has_ism_v2 =
        registry.local.is_some() || registry.ism.devices.iter().any(|device| device.speaks_v2());
    replies.add(|message| {
        message.nest(SMC_GEN_SYS_INFO, |nest| {
            nest.put(SMC_NLA_SYS_VER, VERSION)?;
            nest.put(SMC_NLA_SYS_REL, RELEASE)?;
            nest.put(SMC_NLA_SYS_IS_ISM_V2, has_ism_v2)?;
            nest.put(SMC_NLA_SYS_IS_SMCR_V2, true)?;
            nest.text(SMC_NLA_SYS_LOCAL_HOST, &sys::host_name())?;
            nest.put(SMC_RS_NLA_SYS_KERNEL, kernel_parts())?;
            if has_ism_v2 {
                nest.text(SMC_NLA_SYS_SEID, registry.system_eid.as_bytes())?;
            }
            Ok(())
        })
    })
}

/// Reports the namespace's `limit_smc_hs`.
pub fn handshake_limit(request: &Request<'_>, replies: &mut Replies) -> Result {
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    let is_on = namespace.tunables.limit_smc_hs.load(Relaxed);
    replies.add(|message| message.put(SMC_NLA_HS_LIMITATION_ENABLED, is_on))
}

/// Sets the namespace's `limit_smc_hs`.
pub fn set_handshake_limit<const ON: bool>(request: &Request<'_>, _: &mut Replies) -> Result {
    let namespace = request.net().get::<Namespace>().ok_or(ENODEV)?;
    namespace.tunables.limit_smc_hs.store(ON, Relaxed);
    Ok(())
}
