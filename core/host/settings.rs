// SPDX-License-Identifier: GPL-2.0

//! The values of a namespace's sysctls.

use super::Namespace;
use crate::{
    budget,
    clc::Options,
    ib::{BufferType, GroupSettings},
    sys::{net::Sock, Atomic},
};
use kernel::sync::atomic::Relaxed;

/// The initial window of a connection on the local device, unless a size has been chosen. A window
/// costs no memory, and a wide one needs fewer cursor updates.
pub const LOCAL_WINDOW: u32 = 512 << 10;

/// A namespace's sysctls. Each field has the name of its file in `/proc/sys/net/smc`.
pub struct Tunables {
    pub autocorking_size: Atomic<u32>,
    pub ece_mask: Atomic<u32>,
    pub limit_smc_hs: Atomic<bool>,
    /// This is zero until it is set.
    pub rmem: Atomic<u32>,
    /// This is zero until it is set.
    pub wmem: Atomic<u32>,
    pub smcr_buf_type: Atomic<u32>,
    pub smcr_max_conns_per_lgr: Atomic<u32>,
    pub smcr_max_links_per_lgr: Atomic<u32>,
    pub smcr_max_recv_wr: Atomic<u32>,
    pub smcr_max_send_wr: Atomic<u32>,
    pub smcr_queue_pairs: Atomic<u32>,
    pub smcr_testlink_time: Atomic<u32>,
    pub smcr_traffic_class: Atomic<u32>,
}

/// A snapshot of a namespace's sysctls.
#[derive(Clone, Copy)]
pub struct Settings {
    pub autocorking_size: u32,
    pub ece_mask: u32,
    /// If this is set, it takes the place of `tcp_rmem`.
    pub rmem: Option<u32>,
    /// If this is set, it takes the place of `tcp_wmem`.
    pub wmem: Option<u32>,
    /// The most connections in an SMC-R link group.
    pub max_connections: u8,
    /// The most links in an SMC-R link group.
    pub max_links: u8,
    /// If this is set, RoCE packets have it instead of their socket's.
    pub traffic_class: Option<u8>,
    /// What a new SMC-R link group is created with.
    pub group: GroupSettings,
}

impl Tunables {
    /// Returns the defaults.
    pub const fn new() -> Self {
        Self {
            autocorking_size: Atomic::new(64 << 10),
            ece_mask: Atomic::new(0xffff),
            limit_smc_hs: Atomic::new(false),
            rmem: Atomic::new(0),
            wmem: Atomic::new(0),
            smcr_buf_type: Atomic::new(0),
            smcr_max_conns_per_lgr: Atomic::new(255),
            smcr_max_links_per_lgr: Atomic::new(2),
            smcr_max_recv_wr: Atomic::new(256),
            smcr_max_send_wr: Atomic::new(256),
            smcr_queue_pairs: Atomic::new(0),
            smcr_testlink_time: Atomic::new(10),
            smcr_traffic_class: Atomic::new(0),
        }
    }

    /// Takes a snapshot. A concurrent write may be seen in some fields and not in others.
    #[inline]
    pub fn read(&self) -> Settings {
        let byte = |value: &Atomic<u32>| u8::try_from(value.load(Relaxed)).unwrap_or(u8::MAX);
        let if_set = |value: &Atomic<u32>| Some(value.load(Relaxed)).filter(|&it| it != 0);
        Settings {
            autocorking_size: self.autocorking_size.load(Relaxed),
            ece_mask: self.ece_mask.load(Relaxed),
            rmem: if_set(&self.rmem),
            wmem: if_set(&self.wmem),
            max_connections: byte(&self.smcr_max_conns_per_lgr),
            max_links: byte(&self.smcr_max_links_per_lgr),
            traffic_class: Some(byte(&self.smcr_traffic_class)).filter(|&it| it != 0),
            group: self.read_group_settings(),
        }
    }

    fn read_group_settings(&self) -> GroupSettings {
        let test_link_ms = self.smcr_testlink_time.load(Relaxed).saturating_mul(1000);
        GroupSettings {
            buffer_type: match self.smcr_buf_type.load(Relaxed) {
                0 => BufferType::Contiguous,
                1 => BufferType::Scattered,
                _ => BufferType::Either,
            },
            max_receive_requests: self.smcr_max_recv_wr.load(Relaxed),
            max_send_requests: self.smcr_max_send_wr.load(Relaxed),
            queue_pairs: self.smcr_queue_pairs.load(Relaxed),
            test_link_ms: (test_link_ms != 0).then_some(test_link_ms),
        }
    }
}

impl Settings {
    /// Returns the settings of the sock's namespace, or the defaults if that is being destroyed.
    pub fn of(sock: &Sock) -> Self {
        let settings = sock.net().peek(|it: &Namespace| it.tunables.read());
        settings.unwrap_or_else(|| Tunables::new().read())
    }

    /// Returns the extensions that may be used. The wire has room for only the mask's low 16 bits.
    pub fn options(&self) -> Options {
        Options(self.ece_mask as u16)
    }

    /// Returns the window that takes the place of the ring's size on the local device.
    pub fn local_window(&self, sock: &Sock) -> u32 {
        if self.fixes_ring(sock) {
            self.ring_bytes(sock)
        } else {
            LOCAL_WINDOW.min(sock.largest_receive_buffer())
        }
    }

    /// Returns whether the program or the administrator has chosen the size of the sock's ring.
    pub fn fixes_ring(&self, sock: &Sock) -> bool {
        sock.receive_buffer_is_set() || self.rmem.is_some()
    }

    /// Returns how large a ring the sock should get. As in TCP, half of its buffer is for data.
    pub fn ring_bytes(&self, sock: &Sock) -> u32 {
        let ours = self.rmem.filter(|_| !sock.receive_buffer_is_set());
        budget::ring_bytes(ours.unwrap_or(sock.receive_buffer() / 2))
    }
}
