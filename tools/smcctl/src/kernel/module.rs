// SPDX-License-Identifier: GPL-2.0

//! Which SMC module is loaded, and the removal of smc_rs.

use super::{adoption, socket::SmcSocket};
use crate::error::{Error, Result};
use std::{ffi::CStr, fs, io, path::Path};

const NET_SYSCTLS: &str = "/proc/sys/net";
const MODULES: &str = "/sys/module";
const MODULES_DISABLED: &str = "/proc/sys/kernel/modules_disabled";
const MODPROBE_RULE: &str = "modprobe.d/smc_rs.conf";
const RULE_PLACES: [&str; 5] = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"];

pub const LOAD: &str = "modprobe smc_rs";
pub const REPLACE: &str = "modprobe -r smc_diag smc && modprobe smc_rs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Module {
    Rust,
    C,
}

impl Module {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "smc_rs",
            Self::C => "smc",
        }
    }
}

/// Returns the loaded module, after having the kernel load smc_rs if that is installed.
pub fn find() -> Option<Module> {
    // Without our rule the kernel would load the C module, which then keeps smc_rs out.
    if loaded().is_none() && has_modprobe_rule() {
        drop(SmcSocket::any());
    }
    loaded()
}

fn has_modprobe_rule() -> bool {
    let has_rule = |place| Path::new(place).join(MODPROBE_RULE).exists();
    RULE_PLACES.into_iter().any(has_rule)
}

/// Whether `find` can tell. A sandbox may hide both directories that it looks in.
pub fn is_visible() -> bool {
    Path::new(NET_SYSCTLS).exists() || Path::new(MODULES).exists()
}

/// Returns the loaded module, and has the kernel load none.
pub fn loaded() -> Option<Module> {
    let (sysctls, modules) = (Path::new(NET_SYSCTLS), Path::new(MODULES));
    // The sysctls are better, as they appear once a module works. `ProcSubset=pid` hides them.
    let (ours, any) = if sysctls.exists() {
        (adoption::SYSCTL.into(), sysctls.join("smc"))
    } else {
        (modules.join("smc_rs"), modules.join("smc"))
    };
    if ours.exists() {
        Some(Module::Rust)
    } else {
        any.exists().then_some(Module::C)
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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Done,
    InUse,
}

/// Removes smc_rs, unless it is in use.
pub fn remove() -> Result<Removal> {
    let Err(error) = delete_module(c"smc_rs") else {
        return Ok(Removal::Done);
    };
    match error.raw_os_error() {
        Some(libc::ENOENT) => Ok(Removal::Done),
        // The second means that the module is being loaded or removed.
        Some(libc::EWOULDBLOCK | libc::EBUSY) => Ok(Removal::InUse),
        _ => Err(cannot_remove(&error)),
    }
}

/// Fails if this process may not remove modules. The kernel checks that before it reads the name.
pub fn require_right_to_remove() -> Result {
    match delete_module(c"") {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot_remove(&error)),
        _ => Ok(()),
    }
}

fn cannot_remove(error: &io::Error) -> Error {
    let is_disabled = fs::read(MODULES_DISABLED).is_ok_and(|value| value.starts_with(b"1"));
    if is_disabled {
        return Error::new("cannot unload smc_rs: kernel.modules_disabled is set until a reboot");
    }
    Error::cannot_without("CAP_SYS_MODULE", "unload smc_rs", error)
}

fn delete_module(name: &CStr) -> io::Result<()> {
    // SAFETY: `name` is a C string.
    match unsafe { libc::syscall(libc::SYS_delete_module, name.as_ptr(), libc::O_NONBLOCK) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
