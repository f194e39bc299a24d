// SPDX-License-Identifier: GPL-2.0

//! What the report says about a host. A fact that can't be read is null, or says why.

use super::control::text_of;
use crate::{
    error::describe,
    kernel::{log, module},
    output::escaped,
};
use serde_json::{json, Map, Value};
use std::{
    collections::BTreeSet,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

const RDMA_DEVICES: &str = "/sys/class/infiniband";
const LOG_LINES: usize = 500;

pub fn before() -> Value {
    let module = module::loaded().map(module::Module::name);
    let of_module = Path::new("/sys/module").join(module.unwrap_or_default());
    // SAFETY: `sysconf` has no precondition.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    json!({
        "host_name": text("/proc/sys/kernel/hostname"),
        "smcctl": env!("CARGO_PKG_VERSION"),
        "module": module,
        "module_version": text(of_module.join("version")),
        "module_build_id": build_id(&of_module),
        "kernel": text("/proc/sys/kernel/osrelease"),
        "kernel_build": text("/proc/sys/kernel/version"),
        "architecture": std::env::consts::ARCH,
        "page_size": page_size,
        "cpus": thread::available_parallelism().ok().map(usize::from),
        "adapters": by_name(RDMA_DEVICES, adapter),
        "settings": {
            "parameters": files_in(of_module.join("parameters")),
            "net.smc": files_in("/proc/sys/net/smc"),
            "tcp_rmem": text("/proc/sys/net/ipv4/tcp_rmem"),
            "tcp_wmem": text("/proc/sys/net/ipv4/tcp_wmem"),
            "tcp_congestion_control": text("/proc/sys/net/ipv4/tcp_congestion_control"),
            "ueid": listing("ueid"),
            "pnet": listing("pnet"),
        },
        "state": state(),
    })
}

pub fn after() -> Value {
    json!({ "state": state(), "kernel_log": kernel_log() })
}

fn state() -> Value {
    let counters = |port: &Path| {
        json!({
            "counters": files_in(port.join("counters")),
            "hw_counters": files_in(port.join("hw_counters")),
        })
    };
    json!({
        "devices": listing("devices"),
        "links": listing("links"),
        "stats": listing("stats"),
        "port_counters": by_name(RDMA_DEVICES, |device| by_name(device.join("ports"), counters)),
        "tainted": text("/proc/sys/kernel/tainted"),
    })
}

/// Returns what another command of this program prints, so that the two never differ.
fn listing(command: &str) -> Value {
    match Command::new("/proc/self/exe")
        .args([command, "--json"])
        .output()
    {
        Ok(output) => serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| json!({ "error": escaped(output.stderr.trim_ascii()) })),
        Err(error) => json!({ "error": describe(&error) }),
    }
}

fn build_id(module: &Path) -> Option<String> {
    /// An ELF note starts with three words, and this one goes on with the name "GNU".
    const HEADER_LEN: usize = 16;
    let note = fs::read(module.join("notes/.note.gnu.build-id")).ok()?;
    let digits = |byte| format!("{byte:02x}");
    Some(note.get(HEADER_LEN..)?.iter().map(digits).collect())
}

fn adapter(device: &Path) -> Value {
    json!({
        "driver": driver(device),
        "firmware": text(device.join("fw_ver")),
        "model": text(device.join("hca_type")),
        "board": text(device.join("board_id")),
        "pci_vendor": text(device.join("device/vendor")),
        "pci_device": text(device.join("device/device")),
        "numa_node": text(device.join("device/numa_node")),
        "iommu": text(device.join("device/iommu_group/type")),
        "ports": by_name(device.join("ports"), port),
    })
}

fn driver(device: &Path) -> Option<String> {
    match fs::read_link(device.join("device/driver")) {
        Ok(driver) => Some(name_of(&driver)),
        // Soft-RoCE has no hardware, and is the only driver that gives its devices this file.
        Err(_) => device.join("parent").exists().then(|| "rxe".to_owned()),
    }
}

fn port(port: &Path) -> Value {
    // An unused entry of the GID table can't be read.
    let distinct = |attribute: &str| -> BTreeSet<String> {
        let entries = children(port.join("gid_attrs").join(attribute));
        entries.iter().filter_map(text).collect()
    };
    let interfaces = distinct("ndevs").into_iter().map(|name| {
        let mtu = text(Path::new("/sys/class/net").join(&name).join("mtu"));
        json!({ "name": name, "mtu": mtu })
    });
    json!({
        "state": text(port.join("state")),
        "rate": text(port.join("rate")),
        "link_layer": text(port.join("link_layer")),
        "gid_kinds": distinct("types"),
        "interfaces": interfaces.collect::<Value>(),
    })
}

/// Returns the latest lines that name SMC, an RDMA device or its driver.
fn kernel_log() -> Value {
    let mut words = vec!["smc".to_owned()];
    for device in children(RDMA_DEVICES) {
        words.push(name_of(&device).to_lowercase());
        words.extend(driver(&device));
    }
    match log::lines() {
        Ok(mut lines) => {
            lines.retain(|line| {
                let line = line.to_lowercase();
                words.iter().any(|word| line.contains(word)) && !line.contains("command line:")
            });
            lines
                .split_off(lines.len().saturating_sub(LOG_LINES))
                .into()
        }
        Err(error) => json!({ "error": text_of(error) }),
    }
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    let contents = fs::read_to_string(path).ok()?;
    let words: Vec<_> = contents.split_whitespace().collect();
    Some(escaped(words.join(" ")))
}

fn files_in(directory: impl AsRef<Path>) -> Value {
    by_name(directory, |file| text(file).into())
}

fn by_name(directory: impl AsRef<Path>, describe: impl Fn(&Path) -> Value) -> Value {
    let entries = children(directory).into_iter();
    let described = entries.map(|path| (name_of(&path), describe(&path)));
    described.collect::<Map<_, _>>().into()
}

fn children(directory: impl AsRef<Path>) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn name_of(path: &Path) -> String {
    escaped(path.file_name().unwrap_or_default().as_bytes())
}
