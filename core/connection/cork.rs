// SPDX-License-Identifier: GPL-2.0

//! The reasons for which a few written bytes wait for more.

use crate::{core::transport::Transport, wire::Instant};

/// How long `TCP_CORK` and `MSG_MORE` hold bytes back, as on TCP.
pub const CORK_MS: u32 = 200;

#[derive(Default)]
pub struct Cork {
    /// When `TCP_CORK` or `MSG_MORE` stops holding the bytes.
    pub until: Option<Instant>,
    /// The rest of the current call's bytes are about to follow.
    pub is_mid_call: bool,
    /// The socket is being closed or shut down, so nothing may wait.
    pub is_disabled: bool,
    /// The value of `net.smc.autocorking_size`.
    pub autocorking_size: u32,
    /// Fewer bytes than `autocorking_size` wait.
    may_autocork: bool,
}

impl Cork {
    /// Whether the program has said, or shown, that more bytes will follow.
    #[inline]
    pub fn is_explicit(&self) -> bool {
        self.is_mid_call || self.until.is_some()
    }

    /// Whether bytes may wait. Autocorking holds small writes only behind a message in flight,
    /// whose completion will send them.
    #[inline]
    pub fn may_hold(&self, transport: &Transport) -> bool {
        let autocorks = || self.may_autocork && transport.has_message_in_flight();
        (self.is_explicit() || autocorks()) && !self.is_disabled
    }

    /// Notes that the peer has yet to be told of `unannounced` bytes.
    #[inline]
    pub fn note_unannounced(&mut self, unannounced: u32) {
        self.may_autocork = unannounced < self.autocorking_size;
    }
}
