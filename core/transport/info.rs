// SPDX-License-Identifier: GPL-2.0

//! What a listing of sockets shows of a connection's transport.

use crate::{ib::Group, ism, llc::LinkId, sys::DeviceName};
use kernel::sync::Arc;

pub enum TransportInfo {
    Ism(ism::ConnectionInfo),
    Local {
        /// Our token. The peer's differs from it in the lowest bit.
        token: u64,
    },
    Rdma {
        group: Arc<Group>,
        /// The link that the connection sends on.
        link: LinkId,
        /// Our alert token.
        token: u32,
    },
}

impl TransportInfo {
    /// The name of the RDMA device that the connection sends through, if there is one.
    pub fn device_name(&self) -> Option<DeviceName> {
        match self {
            Self::Ism(_) | Self::Local { .. } => None,
            Self::Rdma { group, link, .. } => group.device_name(*link),
        }
    }
}
