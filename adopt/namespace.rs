// SPDX-License-Identifier: GPL-2.0

//! A network namespace's enabled ports: the sysctl `net.smc.adopt_ports`.

use super::Demand;
use crate::sys::{
    net::{Key, Net, PerNet},
    probe::{PortList, PortSetting, PortSysctl},
    ArcCell,
};
use kernel::{
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

struct Enabled {
    ports: PortList,
    _demand: Demand,
}

#[pin_data]
pub struct Adoption {
    enabled: ArcCell<Enabled>,
    /// It refers back to this, until `retire`.
    #[pin]
    sysctl: Mutex<Option<PortSysctl<Self>>>,
}

impl Adoption {
    pub fn is_enabled(&self) -> bool {
        self.enabled.get().is_some()
    }

    pub fn covers(&self, port: u16) -> bool {
        self.enabled
            .get()
            .is_some_and(|enabled| enabled.ports.contains(port))
    }
}

impl PortSetting for Adoption {
    fn get(&self) -> Result<PortList> {
        self.enabled
            .get()
            .map_or_else(PortList::empty, |enabled| enabled.ports.copy())
    }

    fn set(&self, ports: PortList) -> Result {
        let enabled = if ports.is_empty() {
            None
        } else {
            let _demand = Demand::new()?;
            Some(Arc::new(Enabled { ports, _demand }, GFP_KERNEL_ACCOUNT)?)
        };
        self.enabled.replace(enabled);
        Ok(())
    }
}

impl PerNet for Adoption {
    fn key() -> &'static Key<Self> {
        static KEY: Key<Adoption> = Key::new();
        &KEY
    }

    fn new(net: &Net) -> Result<Arc<Self>> {
        let adoption = pin_init!(Self {
            enabled: ArcCell::empty(),
            sysctl <- new_mutex!(None),
        });
        let adoption = Arc::pin_init(adoption, GFP_KERNEL)?;
        let sysctl = PortSysctl::new(net, c"net/smc", c"adopt_ports", adoption.clone())?;
        *adoption.sysctl.lock() = Some(sysctl);
        Ok(adoption)
    }

    fn retire(this: &Arc<Self>) {
        *this.sysctl.lock() = None;
        this.enabled.replace(None);
    }
}
