// SPDX-License-Identifier: GPL-2.0

//! The values of a namespace's sysctls.

use super::Namespace;
use crate::{
    budget,
    clc::Options,
    sys::{net::Sock, Pages},
};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const DEFAULT_BUFFER: u32 = 64 << 10;
/// It costs no memory, and a wide one needs fewer cursor updates.
const LOCAL_WINDOW: u32 = 512 << 10;

/// Each is named as its file is.
pub struct Tunables {
    pub autocorking_size: Atomic<u32>,
    pub ece_mask: Atomic<u32>,
    pub limit_smc_hs: Atomic<bool>,
    pub rmem: Atomic<u32>,
    pub wmem: Atomic<u32>,
    pub smcr_buf_type: Atomic<u32>,
    pub smcr_max_conns_per_lgr: Atomic<u32>,
    pub smcr_max_links_per_lgr: Atomic<u32>,
    pub smcr_max_recv_wr: Atomic<u32>,
    pub smcr_max_send_wr: Atomic<u32>,
    pub smcr_testlink_time: Atomic<u32>,
}

/// How SMC-R's rings lie in physical memory, by the sysctl's number.
#[derive(Clone, Copy)]
pub enum BufferType {
    Contiguous = 0,
    Scattered = 1,
    /// Scattered where there is no block that is large enough.
    Either = 2,
}

impl BufferType {
    /// For a new connection, and so only within the budget.
    pub fn allocate(self, len: u32) -> Result<Pages> {
        budget::admits_charged(len).then_some(()).ok_or(ENOMEM)?;
        match self {
            Self::Contiguous => Pages::zeroed(len),
            Self::Scattered => Pages::scattered(len),
            Self::Either => Pages::zeroed(len).or_else(|_| Pages::scattered(len)),
        }
    }
}

/// The values at one moment.
#[derive(Clone, Copy)]
pub struct Settings {
    pub autocorking_size: u32,
    pub ece_mask: u32,
    pub rmem: u32,
    pub wmem: u32,
    pub buffer_type: BufferType,
    pub max_connections: u8,
    pub max_links: u8,
    pub max_receive_requests: u32,
    pub max_send_requests: u32,
    /// How long a link may be silent before it is tested, if ever.
    pub test_link_ms: Option<u32>,
}

impl Tunables {
    pub const fn new() -> Self {
        Self {
            autocorking_size: Atomic::new(64 << 10),
            ece_mask: Atomic::new(0xffff),
            limit_smc_hs: Atomic::new(false),
            rmem: Atomic::new(DEFAULT_BUFFER),
            wmem: Atomic::new(DEFAULT_BUFFER),
            smcr_buf_type: Atomic::new(0),
            smcr_max_conns_per_lgr: Atomic::new(255),
            smcr_max_links_per_lgr: Atomic::new(2),
            smcr_max_recv_wr: Atomic::new(256),
            smcr_max_send_wr: Atomic::new(256),
            smcr_testlink_time: Atomic::new(10),
        }
    }

    pub fn read(&self) -> Settings {
        let byte = |value: &Atomic<u32>| u8::try_from(value.load(Relaxed)).unwrap_or(u8::MAX);
        let test_link_ms = self.smcr_testlink_time.load(Relaxed).saturating_mul(1000);
        Settings {
            autocorking_size: self.autocorking_size.load(Relaxed),
            ece_mask: self.ece_mask.load(Relaxed),
            rmem: self.rmem.load(Relaxed),
            wmem: self.wmem.load(Relaxed),
            buffer_type: match self.smcr_buf_type.load(Relaxed) {
                0 => BufferType::Contiguous,
                1 => BufferType::Scattered,
                _ => BufferType::Either,
            },
            max_connections: byte(&self.smcr_max_conns_per_lgr),
            max_links: byte(&self.smcr_max_links_per_lgr),
            max_receive_requests: self.smcr_max_recv_wr.load(Relaxed),
            max_send_requests: self.smcr_max_send_wr.load(Relaxed),
            test_link_ms: (test_link_ms != 0).then_some(test_link_ms),
        }
    }
}

impl Settings {
    /// Those of the sock's namespace, or the defaults if that is on its way out.
    pub fn of(sock: &Sock) -> Self {
        match sock.net().get::<Namespace>() {
            Some(namespace) => namespace.tunables.read(),
            None => Tunables::new().read(),
        }
    }

    /// The limit of a send queue whose program has set none, unless it is to grow as TCP's would.
    pub fn fixed_send_buffer(&self) -> Option<u32> {
        Some(self.wmem).filter(|&bytes| bytes != DEFAULT_BUFFER)
    }

    /// The extensions that may be used. The wire has room for the low bits alone.
    pub fn options(&self) -> Options {
        Options(self.ece_mask as u16)
    }

    /// What stands for the ring's size on the local device.
    pub fn local_window(&self, sock: &Sock) -> u32 {
        if self.fixes_ring(sock) {
            self.ring_bytes(sock)
        } else {
            budget::ring_bytes(LOCAL_WINDOW)
        }
    }

    /// Whether the program or the administrator has chosen the size of the sock's ring.
    pub fn fixes_ring(&self, sock: &Sock) -> bool {
        sock.receive_buffer_is_set() || self.rmem != DEFAULT_BUFFER
    }

    /// How large a ring the sock should get. As in TCP, half of `SO_RCVBUF` is for data.
    pub fn ring_bytes(&self, sock: &Sock) -> u32 {
        budget::ring_bytes(if sock.receive_buffer_is_set() {
            sock.receive_buffer() / 2
        } else {
            self.rmem
        })
    }
}
