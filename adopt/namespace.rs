// SPDX-License-Identifier: GPL-2.0

//! A network namespace's lists of what gets SMC and what doesn't: the sysctls `adopt_ports`,
//! `exclude_ports` and `exclude_peers` in `net.smc`.

mod file;
mod peers;
mod ports;
mod syntax;
mod text;

use self::file::{File, Setting};
use super::ProbeUse;
use crate::{
    core::{host::Prefix, Namespace},
    sys::{
        net::{Key, KeyStorage, Net, PerNet},
        probe::PortList,
        ArcCell, TextSysctl,
    },
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// A list of ports that isn't empty, and so needs the probes.
struct Enabled {
    ports: Arc<PortList>,
    _probes: ProbeUse,
}

/// One namespace's enabled ports, and its sysctls.
#[pin_data]
pub struct Adoption {
    enabled: ArcCell<Enabled>,
    /// The sysctls hold a reference on this structure, and `retire` breaks that cycle.
    #[pin]
    sysctls: Mutex<Option<Sysctls>>,
}

struct Sysctls {
    _adopt_ports: TextSysctl<File<EnabledPorts>>,
    _exclude_ports: TextSysctl<File<ExcludedPorts>>,
    _exclude_peers: TextSysctl<File<ExcludedPeers>>,
}

impl Adoption {
    /// Returns whether `port` is enabled. Callable from any context.
    pub fn covers(&self, port: u16) -> bool {
        self.enabled
            .get()
            .is_some_and(|enabled| enabled.ports.contains(port))
    }
}

impl PerNet for Adoption {
    const KEY: Key<Self> = {
        static STORAGE: KeyStorage<Adoption> = KeyStorage::new();
        Key::new(&STORAGE)
    };

    fn new(net: &Net) -> Result<Arc<Self>> {
        let adoption = pin_init!(Self {
            enabled: ArcCell::empty(),
            sysctls <- new_mutex!(None),
        });
        let adoption = Arc::pin_init(adoption, GFP_KERNEL)?;
        // A namespace that was being destroyed when the module was loaded has no files.
        if let Some(core) = net.get::<Namespace>() {
            let sysctls = Sysctls {
                _adopt_ports: File::register(net, c"adopt_ports", EnabledPorts(adoption.clone()))?,
                _exclude_ports: File::register(net, c"exclude_ports", ExcludedPorts(core.clone()))?,
                _exclude_peers: File::register(net, c"exclude_peers", ExcludedPeers(core))?,
            };
            *adoption.sysctls.lock() = Some(sysctls);
        }
        Ok(adoption)
    }

    fn retire(this: &Arc<Self>) {
        *this.sysctls.lock() = None;
        this.enabled.replace(None);
    }
}

struct EnabledPorts(Arc<Adoption>);

impl Setting for EnabledPorts {
    type List = PortList;

    fn get(&self) -> Option<Arc<PortList>> {
        self.0.enabled.peek(|enabled| Some(enabled.ports.clone()))
    }

    fn set(&self, ports: Option<Arc<PortList>>) -> Result {
        let enabled = match ports {
            Some(ports) => {
                let _probes = ProbeUse::new()?;
                Some(Arc::new(Enabled { ports, _probes }, GFP_KERNEL_ACCOUNT)?)
            }
            None => None,
        };
        self.0.enabled.replace(enabled);
        Ok(())
    }
}

struct ExcludedPorts(Arc<Namespace>);

impl Setting for ExcludedPorts {
    type List = PortList;

    fn get(&self) -> Option<Arc<PortList>> {
        self.0.exclusions.ports.get()
    }

    fn set(&self, ports: Option<Arc<PortList>>) -> Result {
        self.0.exclusions.ports.replace(ports);
        Ok(())
    }
}

struct ExcludedPeers(Arc<Namespace>);

impl Setting for ExcludedPeers {
    type List = KVec<Prefix>;

    fn get(&self) -> Option<Arc<Self::List>> {
        self.0.exclusions.peers.get()
    }

    fn set(&self, peers: Option<Arc<Self::List>>) -> Result {
        self.0.exclusions.peers.replace(peers);
        Ok(())
    }
}
