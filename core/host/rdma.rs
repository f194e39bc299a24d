// SPDX-License-Identifier: GPL-2.0

//! Connects `ib` to the registry. It answers the link groups' questions, and passes them the
//! kernel's events: RDMA devices, memory pressure and IPsec policies.

use super::{ports, Registry};
use crate::{
    clc::Reason,
    core::log_end,
    ib::{self, Group, GroupKey, Port},
    sys::{self, ib::Device, net::PolicyEvents, Work, WorkItem},
    wire::Gid,
};
use kernel::{prelude::*, sync::Arc};

/// Stands for the published registry. The link groups can't hold the registry, which holds them.
pub(super) struct RdmaHost;

impl ib::Host for RdmaHost {
    fn alternate_port(&self, key: &GroupKey, port: &Port, preferred: Option<Gid>) -> Option<Port> {
        let registry = Registry::get()?;
        ports::alternate(&registry, &key.path, port, key.version, preferred)
    }

    fn log_failure(&self, reason: Reason) {
        log_end("a link group", reason);
    }

    fn remove_group(&self, group: &Arc<Group>) {
        if let Some(registry) = Registry::get() {
            registry.rdma.remove(group);
        }
    }
}

impl sys::ib::Client for RdmaHost {
    fn added(device: Arc<Device>) -> Result {
        let registry = Registry::get().ok_or(ENODEV)?;
        // The device must have its PNET IDs before a handshake can find it.
        registry.pnet.rdma_added(&device);
        let devices = &registry.rdma.devices;
        devices.edit(|devices| Ok(devices.push(device, GFP_KERNEL)?))?;
        Self::changed();
        Ok(())
    }

    fn changed() {
        if let Some(registry) = Registry::get() {
            registry.rdma.check_ports();
        }
    }

    fn renamed() {
        if let Some(registry) = Registry::get() {
            registry.pnet.device_renamed();
        }
    }

    fn removed() {
        if let Some(registry) = Registry::get() {
            let _ = registry.rdma.devices.edit(|devices| {
                devices.retain(|device| !device.is_removed());
                Ok(())
            });
        }
        Self::changed();
    }

    fn unregistering() {
        if let Some(registry) = Registry::get() {
            registry.rdma.terminate_all();
        }
    }
}

/// The cache is the RMBs that are kept for later connections.
impl sys::Cache for RdmaHost {
    fn cached_pages() -> usize {
        ib::cached_pages()
    }

    fn release(pages: usize) -> usize {
        Registry::get().map_or(0, |registry| registry.rdma.evict_cached(pages))
    }
}

impl PolicyEvents for RdmaHost {
    fn policies_changed() {
        if let Some(registry) = Registry::get() {
            registry.policy_work.queue();
        }
    }
}

/// Tells the link groups that an IPsec policy has changed. The event itself arrives in a context
/// that can't take the mutex of their list.
#[pin_data]
pub(super) struct PolicyWork {
    #[pin]
    work: Work<Self>,
}

impl PolicyWork {
    pub(super) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { work <- Work::new() }), GFP_KERNEL)
    }
}

impl WorkItem for PolicyWork {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(_: &Arc<Self>) {
        if let Some(registry) = Registry::get() {
            registry.rdma.check_policies();
        }
    }
}
