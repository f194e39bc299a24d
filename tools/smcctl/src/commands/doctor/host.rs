// SPDX-License-Identifier: GPL-2.0

//! The checks of a loaded module that need no peer.

use super::{remedy, Finding, Verdict};
use crate::{
    commands::enable,
    error::Result,
    kernel::{
        adoption,
        devices::{self, Device},
        eids,
        exclusions::{self, Exclusions},
        stats,
        system::{self, Subsystems},
        Cause, Transport,
    },
    ports::Ports,
};

pub struct Host {
    pub devices: Vec<Device>,
    pub eids: Vec<String>,
    pub subsystems: Subsystems,
    pub ports: Ports,
    pub exclusions: Exclusions,
}

impl Host {
    pub fn read() -> Result<Self> {
        Ok(Self {
            devices: devices::list()?,
            eids: eids::list()?,
            subsystems: system::subsystems()?,
            ports: adoption::ports()?,
            exclusions: exclusions::read()?,
        })
    }

    pub fn rdma_ports(&self) -> impl Iterator<Item = &Device> {
        self.devices
            .iter()
            .filter(|one| one.transport == Transport::SmcR)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        if !self.subsystems.has_dibs {
            let text = "it has no DIBS, so SMC-D has only the local device, and no ISM hardware";
            findings.push(Verdict::Note.on("kernel", text));
        }
        if !self.subsystems.has_infiniband {
            let text =
                "it has no InfiniBand, so there is no SMC-R, and other hosts are reached by TCP";
            findings.push(
                Verdict::Note
                    .on("kernel", text)
                    .fixed_by(remedy::for_devices(self, None)),
            );
        }
        findings.extend(self.devices.iter().map(device));
        findings.extend(self.soft_roce());
        let has_rdma = self.rdma_ports().next().is_some();
        let works = |device: &Device| device.is_active && device.unusable.is_none();
        if !self.devices.iter().any(works) {
            let text = "no SMC-D device or RDMA port is active, so every connection is TCP";
            let fix = remedy::for_devices(self, None);
            findings.push(Verdict::Problem.on("devices", text).fixed_by(fix));
        } else if !has_rdma && self.subsystems.has_infiniband {
            let text = "there is no RDMA device, so connections to other hosts are TCP";
            let fix = remedy::for_devices(self, None);
            findings.push(Verdict::Note.on("devices", text).fixed_by(fix));
        }
        findings.push(match (self.eids.is_empty(), has_rdma) {
            (false, _) => Verdict::Ok.on("eids", format!("user EIDs: {}", self.eids.join(", "))),
            (true, false) => Verdict::Ok.on("eids", "local connections need no user EID"),
            (true, true) => Verdict::Note
                .on(
                    "eids",
                    "with no user EID, SMC-R has only version 1, which stays in one subnet",
                )
                .fixed_by(remedy::for_eids(self)),
        });
        findings.push(Verdict::Ok.on("sockets", enable::describe(&self.ports)));
        findings
    }

    fn soft_roce(&self) -> Option<Finding> {
        let ports = self.rdma_ports();
        let slow = ports.filter(|port| port.is_active && port.is_soft_roce());
        let names: Vec<_> = slow.map(|port| port.name.as_str()).collect();
        if names.is_empty() {
            return None;
        }
        let text = format!("soft-RoCE ({}) is slower than TCP", names.join(", "));
        let fix = "use a RoCE adapter for real work; soft-RoCE is only for trying SMC-R out";
        Some(Verdict::Note.on("devices", text).fixed_by(fix))
    }

    /// Returns a note for each reason that has kept connections on TCP so far.
    pub fn fallbacks(&self) -> Result<Vec<Finding>> {
        let stats = stats::read()?;
        let real = stats.fallbacks.iter().map(|one| ("fallbacks", one));
        let plain = stats.plain_peers.iter().map(|one| ("peers", one));
        let findings = real.chain(plain).map(|(check, fallback)| {
            let cause = Cause {
                reason: fallback.reason,
                from_peer: false,
            };
            let text = format!("{} so far as {}: {cause}", fallback.count, fallback.role);
            Finding {
                cause: Some(cause),
                fix: Some(remedy::for_cause(cause, self, None)),
                ..Verdict::Note.on(check, text)
            }
        });
        Ok(findings.collect())
    }
}

fn device(device: &Device) -> Finding {
    let mut text = format!("{} on {}", device.transport.name(), device.name);
    text.extend(device.port.map(|port| format!("/{port}")));
    text.extend(device.interface.iter().map(|name| format!(" ({name})")));
    let problem = match device.unusable {
        Some(unusable) => format!("is not used: {}", unusable.text),
        None if device.is_active => return Verdict::Ok.on("devices", text),
        None => "is down".into(),
    };
    let finding = Verdict::Note.on("devices", format!("{text} {problem}"));
    finding.fixed_by(remedy::for_port(device))
}
