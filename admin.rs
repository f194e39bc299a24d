// SPDX-License-Identifier: GPL-2.0

//! The administrator's interfaces: generic netlink, sock_diag and sysctls. They are compatible with
//! the C module's, so that smc-tools work.

#![forbid(unsafe_code)]

mod devices;
mod diag;
mod draining;
mod eids;
mod format;
mod groups;
mod pnet;
mod stats;
mod sysctls;
mod system;

use crate::sys::{
    self,
    abi::*,
    genl::{self, Command},
    module_ban::{Banned, ModuleBan},
    net::PerNetRegistration,
};
use kernel::prelude::*;

/// The `SMC_GEN_NETLINK` family, which `smcd` and `smcr` use.
struct General;

impl genl::Family for General {
    const NAME: &'static CStr = c"SMC_GEN_NETLINK";
    const VERSION: u32 = 1;
    const COMMANDS: &'static [Command] = &[
        Command::dump(SMC_NETLINK_GET_SYS_INFO, system::info),
        Command::dump(SMC_NETLINK_GET_LGR_SMCR, groups::of_rdma::<false>),
        Command::dump(SMC_NETLINK_GET_LINK_SMCR, groups::of_rdma::<true>),
        Command::dump(SMC_NETLINK_GET_LGR_SMCD, groups::of_ism),
        Command::dump(SMC_NETLINK_GET_DEV_SMCD, devices::of_ism).taking(devices::FILTER),
        Command::dump(SMC_NETLINK_GET_DEV_SMCR, devices::of_rdma),
        Command::dump(SMC_NETLINK_GET_STATS, stats::usage),
        Command::dump(SMC_NETLINK_GET_FBACK_STATS, stats::fallbacks),
        Command::dump(SMC_NETLINK_DUMP_UEID, eids::list),
        Command::change(SMC_NETLINK_ADD_UEID, eids::add).taking(eids::ENTRY),
        Command::change(SMC_NETLINK_REMOVE_UEID, eids::remove).taking(eids::ENTRY),
        Command::change(SMC_NETLINK_FLUSH_UEID, eids::flush),
        Command::dump(SMC_NETLINK_DUMP_SEID, eids::show_system),
        Command::change(SMC_NETLINK_ENABLE_SEID, eids::use_system::<true>),
        Command::change(SMC_NETLINK_DISABLE_SEID, eids::use_system::<false>),
        Command::dump(SMC_NETLINK_DUMP_HS_LIMITATION, system::handshake_limit),
        Command::change(
            SMC_NETLINK_ENABLE_HS_LIMITATION,
            system::set_handshake_limit::<true>,
        ),
        Command::change(
            SMC_NETLINK_DISABLE_HS_LIMITATION,
            system::set_handshake_limit::<false>,
        ),
        Command::dump(SMC_RS_NETLINK_DRAIN, draining::drain)
            .for_namespace_admin()
            .taking(draining::DRAIN),
        Command::dump(SMC_RS_NETLINK_UNLOAD, draining::unload).for_host_admin(),
    ];
}

/// The kernel's C module, which may not be loaded beside this one. Its load would fail anyway, on
/// the sysctls that both modules have, but the kernel would then undo our registration of their
/// names too.
struct CModule;

impl Banned for CModule {
    const NAME: &'static [u8] = b"smc";

    fn refuse() -> Error {
        if sys::may_log() {
            pr_err!("AF_SMC is taken: `rmmod smc_rs` makes way for the kernel's C module, smc\n");
        }
        // modprobe would take `EEXIST` for success.
        EBUSY
    }
}

/// The registration of all these interfaces. Dropping it sleeps.
pub struct Registration {
    _general: genl::Registration,
    _pnet: genl::Registration,
    _diag: sys::diag::Registration,
    _sysctls: PerNetRegistration<sysctls::Directory>,
    _c_module: ModuleBan,
}

impl Registration {
    /// Registers the interfaces. `EEXIST` means that the C module is loaded. Sleeps.
    pub fn new(module: &'static ThisModule) -> Result<Self> {
        sys::might_sleep();
        let c_module = ModuleBan::new::<CModule>()?;
        // A netlink family is registered first, because a clash of sysctls would look like a lack
        // of memory.
        Ok(Self {
            _general: genl::Registration::new::<General>(module)?,
            _pnet: genl::Registration::new::<pnet::Family>(module)?,
            _diag: sys::diag::Registration::new::<diag::Listing>(module)?,
            _sysctls: PerNetRegistration::new()?,
            _c_module: c_module,
        })
    }
}
