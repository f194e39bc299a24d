// SPDX-License-Identifier: GPL-2.0

//! What to do about each cause.

use super::host::Host;
use crate::{
    kernel::{devices::Device, Cause},
    reason::Reason,
};

/// Returns the advice for `cause`. `interface` is the one with the connection's local address.
pub fn for_cause(cause: Cause, host: &Host, interface: Option<&str>) -> String {
    let place = if cause.from_peer {
        "on the peer"
    } else {
        "here"
    };
    match cause.reason {
        Reason::PEER_NOT_SMC => {
            "on the peer, start the program with `smcctl run`, or run `smcctl enable` and restart it"
                .into()
        }
        Reason::NO_DEVICE
        | Reason::NO_ISM_DEVICE
        | Reason::NO_RDMA_DEVICE
        | Reason::NO_ISM_V2_DEVICE
        | Reason::CONFIGURATION => {
            // A server can't tell whose device is missing, so ours are looked at first.
            let serves = |port: &Device| port.is_active && is_on(port, interface);
            if host.rdma_ports().any(serves) {
                "on the peer, `smcctl doctor` shows which device is missing".into()
            } else {
                for_devices(host, interface)
            }
        }
        Reason::NO_COMMON_EID | Reason::DIFFERENT_SUBNET | Reason::NO_SYSTEM_EID => for_eids(host),
        Reason::LINK_TIMEOUT | Reason::ADD_LINK_TIMEOUT => {
            "let RoCE (UDP port 4791) pass both hosts and the network, as with \
             `iptables -I INPUT -p udp --dport 4791 -j ACCEPT`"
                .into()
        }
        Reason::NO_ROUTE | Reason::ROUTE_MISMATCH | Reason::LINK_NOT_READY => {
            "give each RDMA port a route to the other; `ip route get ADDRESS` shows it".into()
        }
        Reason::MEMORY | Reason::REGISTRATION => format!(
            "{place}, free memory or raise the program's memory.max, or ask for smaller buffers \
             with `sysctl net.smc.rmem=16384`"
        ),
        Reason::MEMORY_LIMIT => format!(
            "{place}, raise the sysctl net.smc.max_memory; net.smc.used_memory shows what is taken"
        ),
        Reason::TOO_MANY_DMBS => {
            format!("{place}, close connections; `smcctl ss --transport smc-d` shows who has them")
        }
        Reason::LINK_GROUP_LIMIT => {
            "close connections, or for SMC-R set `net.smc.smcr_max_conns_per_lgr=255` on both hosts".into()
        }
        Reason::IPSEC => {
            format!("SMC would bypass IPsec; {place}, `ip xfrm policy` shows what covers the socket")
        }
        Reason::OPTION_UNSUPPORTED => {
            format!(
                "{place}, turn off the program's TCP Fast Open, kernel TLS, TCP signatures, pacing, \
                 timestamps or socket filter, or keep the socket out of sockmaps"
            )
        }
        Reason::OTHER_PATH => format!(
            "SMC-R would bypass a tunnel; otherwise, {place}, put a RoCE port on the interface that \
             `ip route get ADDRESS` shows"
        ),
        Reason::OPTION_MIRRORED => {
            "connect to the server itself, if a proxy is in between; this peer doesn't speak SMC".into()
        }
        Reason::PEER_FAILED => format!(
            "{place}, fix the earlier failure that `smcctl stats` or the kernel log shows, often \
             a block on UDP port 4791; a link is tried again within 40 seconds"
        ),
        Reason::EXCLUDED => format!(
            "{place}, `smcctl exclude` lists the exclusions, and `smcctl exclude remove` ends one"
        ),
        Reason::UNLOADING => format!("{place}, wait until `smcctl unload` has ended"),
        Reason::ROCE_VERSION => for_eids(host),
        Reason::PORT_NOT_ENABLED => format!("{place}, run `smcctl enable PORT`"),
        Reason::SIMULTANEOUS_OPEN => "have one end listen".into(),
        Reason::TOO_MANY_HANDSHAKES => {
            "look for slow or silent clients, or set `net.smc.limit_smc_hs=0`".into()
        }
        Reason::OUT_OF_SYNC => "connect again, which makes a new link group".into(),
        Reason::PEER_DECLINED => "`smcctl doctor HOST:PORT` shows the peer's own reason".into(),
        Reason::CLC_MALFORMED | Reason::CLC_TIMEOUT => {
            "look for a proxy that passes on TCP's SMC option without speaking SMC".into()
        }
        _ => format!("see {} in smc_rs's troubleshooting.md", cause.reason.code()),
    }
}

fn is_on(port: &Device, interface: Option<&str>) -> bool {
    interface.is_none() || port.interface.as_deref() == interface
}

pub fn for_devices(host: &Host, interface: Option<&str>) -> String {
    if !host.subsystems.has_infiniband {
        return "boot a kernel with CONFIG_INFINIBAND".into();
    }
    if let Some(port) = host.rdma_ports().find(|port| is_on(port, interface)) {
        return for_port(port);
    }
    let interface = interface.unwrap_or("INTERFACE");
    format!(
        "load the RoCE adapter's driver, or try soft-RoCE, which is slower than TCP: \
         `rdma link add rxe_{interface} type rxe netdev {interface}`"
    )
}

pub fn for_port(port: &Device) -> String {
    if port.unusable.is_some() {
        return format!("use another RoCE adapter than {}", port.name);
    }
    let interface = port.interface.as_deref().unwrap_or("INTERFACE");
    format!("check the cable, and run `ip link set {interface} up`")
}

pub fn for_eids(host: &Host) -> String {
    match host.eids.first() {
        Some(eid) => format!("on the peer, run `smcctl ueid add {eid}`"),
        None => "on both hosts, run `smcctl ueid add MY-NETWORK`".into(),
    }
}
