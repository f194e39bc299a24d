// SPDX-License-Identifier: GPL-2.0

//! The way that a connection's bytes take, for an administrator to look at.

use super::{
    group::Group,
    transport::{Inlet, Outlet, Transport},
};
use crate::{ism, llc::LinkId, sys::DeviceName};
use kernel::sync::Arc;

pub enum Way {
    Ism(ism::ConnectionInfo),
    /// The peer's token differs in its lowest bit.
    Local {
        token: u64,
    },
    Rdma {
        group: Arc<Group>,
        /// The one that it sends on.
        link: LinkId,
        token: u32,
    },
}

impl Way {
    /// Takes no lock.
    pub(super) fn of(transport: &Transport) -> Option<Self> {
        match (&transport.inlet, transport.outlet.as_ref()?) {
            (Inlet::Dibs(channel), Outlet::Dibs(outlet)) => {
                Some(Self::Ism(channel.info(Some(outlet))))
            }
            (&Inlet::Local { token }, _) => Some(Self::Local { token }),
            (Inlet::Rdma(inlet), Outlet::Rdma(outlet)) => Some(Self::Rdma {
                group: inlet.lease.seat.group.clone(),
                link: outlet.link,
                token: inlet.lease.room.token,
            }),
            _ => None,
        }
    }

    /// That of an RDMA device.
    pub fn device_name(&self) -> Option<DeviceName> {
        match self {
            Self::Ism(_) | Self::Local { .. } => None,
            Self::Rdma { group, link, .. } => group.link(*link).port()?.device.name().ok(),
        }
    }
}
