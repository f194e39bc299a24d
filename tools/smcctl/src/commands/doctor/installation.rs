// SPDX-License-Identifier: GPL-2.0

//! The checks of the kernel, and of why smc_rs isn't loaded.

use super::{Finding, Verdict};
use crate::{
    kernel::module::{self, Module},
    output::escaped,
};
use std::{fs, process::Command};

const OLDEST_SERIES: [u32; 2] = [7, 2];
const NEEDED_OPTIONS: &str = include_str!("../../../../../.config.fragment");
/// `run` and `enable` need probes in the security hooks of sockets.
const ADOPTION_OPTIONS: [&str; 2] = ["CONFIG_KPROBES=y", "CONFIG_SECURITY_NETWORK=y"];
/// The package's script that explains why a kernel has no module.
const EXPLAIN: &str = concat!(
    "/usr/src/smc_rs-",
    env!("CARGO_PKG_VERSION"),
    "/scripts/kbuild/explain"
);
const INSTALL: &str = "install it, with `make deb && sudo apt install ./build/smc-rs_*.deb`";

/// Returns the findings, and whether smc_rs is loaded.
pub fn examine() -> (Vec<Finding>, bool) {
    let release = fs::read("/proc/sys/kernel/osrelease").unwrap_or_default();
    let release = escaped(release.trim_ascii());
    let loaded = module::find();
    let is_ours = loaded == Some(Module::Rust);
    let mut findings = kernel(&release, is_ours);
    let kernel_suits = findings.iter().all(|one| one.verdict != Verdict::Problem);
    findings.push(if is_ours {
        Verdict::Ok.on("module", "smc_rs is loaded")
    } else {
        missing_module(&release, loaded.is_some(), kernel_suits)
    });
    (findings, is_ours)
}

/// Checks the kernel. A loaded module shows that the kernel has what it needs.
fn kernel(release: &str, module_is_loaded: bool) -> Vec<Finding> {
    let series = release.split(|letter: char| !letter.is_ascii_digit());
    let series = series.map_while(|number| number.parse::<u32>().ok());
    if !module_is_loaded && series.lt(OLDEST_SERIES) {
        let [major, minor] = OLDEST_SERIES;
        let text = format!("smc_rs needs Linux {major}.{minor} or later, and this is {release}");
        let fix =
            "boot such a kernel that was built with Rust, as those in Debian 13's backports are";
        return vec![Verdict::Problem.on("kernel", text).fixed_by(fix)];
    }

    let mut findings = vec![Verdict::Ok.on("kernel", format!("Linux {release}"))];
    let places = [
        format!("/boot/config-{release}"),
        format!("/lib/modules/{release}/config"),
        format!("/lib/modules/{release}/build/.config"),
    ];
    let Some(config) = places.iter().find_map(|path| fs::read_to_string(path).ok()) else {
        return findings;
    };
    let has = |option: &str| config.lines().any(|line| line == option);
    let missing = missing_options(has).join(" ");
    if !module_is_loaded && !missing.is_empty() {
        let finding = Verdict::Problem.on("kernel", "it lacks options that smc_rs needs");
        findings.push(finding.fixed_by(format!("build it with {missing}")));
    }
    let lacking = ADOPTION_OPTIONS.into_iter().filter(|option| !has(option));
    let lacking = lacking.collect::<Vec<_>>().join(" ");
    if !lacking.is_empty() {
        let finding = Verdict::Note.on("kernel", "`smcctl run` and `enable` can't work on it");
        findings.push(finding.fixed_by(format!("build it with {lacking}")));
    }
    findings
}

/// Returns the needed options that the kernel lacks. In the fragment, a comment `# or OPTION` names
/// an alternative to the next option.
fn missing_options(has: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let mut missing = Vec::new();
    let mut alternative = None;
    for line in NEEDED_OPTIONS.lines() {
        if let Some(option) = line.strip_prefix("# or ") {
            alternative = Some(option);
        } else if line.starts_with("CONFIG_") && !alternative.take().is_some_and(&has) && !has(line)
        {
            missing.push(line);
        }
    }
    if has("CONFIG_SMC=y") {
        missing.retain(|option| *option != "CONFIG_NETFILTER=y");
        missing.push("CONFIG_SMC=m");
    }
    missing
}

fn missing_module(release: &str, c_is_loaded: bool, kernel_suits: bool) -> Finding {
    let (text, load) = if c_is_loaded {
        (
            "the kernel's C module is loaded in place of smc_rs",
            module::REPLACE,
        )
    } else {
        ("smc_rs is not loaded", module::LOAD)
    };
    let problem = |why: &str| Verdict::Problem.on("module", format!("{text}{why}"));
    if is_built_for(release) {
        if !wants_signed_modules() {
            return problem("").fixed_by(load);
        }
        let enrol = "enrol DKMS's key with `mokutil --import /var/lib/dkms/mok.pub`, and reboot";
        return problem(", and this kernel takes only signed modules")
            .fixed_by(format!("{load}; if the key is rejected, {enrol}"));
    }
    match explanation(release) {
        Some((cause, fix)) => Finding {
            fix,
            ..problem(&format!(": {cause}"))
        },
        None if kernel_suits => {
            problem(", nor installed for this kernel").fixed_by(format!("{INSTALL}; then {load}"))
        }
        None => problem(""),
    }
}

fn is_built_for(release: &str) -> bool {
    let modules = fs::read_to_string(format!("/lib/modules/{release}/modules.dep"));
    modules.is_ok_and(|modules| modules.contains("/smc_rs.ko"))
}

fn wants_signed_modules() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let lockdown = read("/sys/kernel/security/lockdown");
    read("/sys/module/module/parameters/sig_enforce").starts_with('Y')
        || !(lockdown.is_empty() || lockdown.contains("[none]"))
}

/// Returns why there is no module, and the fix. It is `None` unless the source is installed for
/// DKMS.
fn explanation(release: &str) -> Option<(String, Option<String>)> {
    let said = Command::new(EXPLAIN).arg(release).output().ok()?.stderr;
    let lines = said.split(|&byte| byte == b'\n');
    let mut lines = lines.filter_map(|line| line.strip_prefix(b"smc_rs: "));
    // The first line only says that there is no module.
    let cause = escaped(lines.nth(1)?);
    let fix = lines.find_map(|line| line.strip_prefix(b"fix: "));
    Some((cause, fix.map(escaped)))
}
