// SPDX-License-Identifier: GPL-2.0

//! Which SMC module is loaded.

use super::{adoption, socket::SmcSocket};
use crate::error::{Error, Result};
use std::path::Path;

const SYSCTLS: &str = "/proc/sys/net/smc";
const MODPROBE_RULE: &str = "modprobe.d/smc_rs.conf";
const RULE_PLACES: [&str; 5] = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];

pub const LOAD: &str = "modprobe smc_rs";
pub const REPLACE: &str = "modprobe -r smc_diag smc && modprobe smc_rs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Module {
    Rust,
    C,
}

/// Has the kernel load smc_rs, if it's installed.
pub fn find() -> Option<Module> {
    // Without our rule the kernel would load the C module, which then keeps smc_rs out.
    if loaded().is_none() && has_modprobe_rule() {
        drop(SmcSocket::new(false));
    }
    loaded()
}

fn has_modprobe_rule() -> bool {
    let has_rule = |place| Path::new(place).join(MODPROBE_RULE).exists();
    RULE_PLACES.into_iter().any(has_rule)
}

fn loaded() -> Option<Module> {
    if Path::new(adoption::SYSCTL).exists() {
        Some(Module::Rust)
    } else {
        Path::new(SYSCTLS).exists().then_some(Module::C)
    }
}

pub fn require_any() -> Result<Module> {
    find().ok_or_else(|| {
        Error::new(format!(
            "the smc_rs module is not loaded; try `{LOAD}`, or `smcctl doctor`"
        ))
    })
}

pub fn require_ours() -> Result {
    match require_any()? {
        Module::Rust => Ok(()),
        Module::C => Err(Error::new(format!(
            "this needs smc_rs, but the kernel's C module is loaded; try `{REPLACE}`"
        ))),
    }
}
