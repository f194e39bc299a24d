// SPDX-License-Identifier: GPL-2.0

//! The option's place in a packet.

use crate::{
    clc::tcp_option::{self, Presence, MAX_OPTIONS, PADDED},
    sys::raw,
};

/// # Safety
///
/// `skb` has a whole TCP header in its linear part, at its transport offset.
pub(super) unsafe fn presence(skb: *const raw::sk_buff) -> Presence {
    let mut options = [0; MAX_OPTIONS];
    // SAFETY: The header is there, and its four bits of length keep the options within `options`.
    let len = unsafe { raw::rs_skb_copy_tcp_options(skb, options.as_mut_ptr()) };
    tcp_option::find(options.get(..len).unwrap_or_default())
}

/// A SYN or SYN-ACK on its way out that lacks the option, and could have it.
///
/// # Invariants
///
/// The packet is ours to change, and ends with a TCP header that has room for the option.
pub(super) struct Segment(*mut raw::sk_buff);

impl Segment {
    /// Some packets pass the hook twice, as in a VRF or a tunnel, and give `None` the second time.
    ///
    /// # Safety
    ///
    /// `skb` is at `LOCAL_OUT`, and stays the caller's while the result lives.
    pub(super) unsafe fn new(skb: *mut raw::sk_buff) -> Option<Self> {
        // SAFETY: A packet has its IP header there. The first check finds the TCP header whole.
        let fits = unsafe { raw::rs_skb_is_bare_syn(skb) && presence(skb) == Presence::Fits };
        fits.then_some(Self(skb))
    }

    /// Appends the option if there is the memory, and if `is_wanted`, which is told so, agrees.
    /// Returns whether the segment is now as `is_wanted` said.
    pub(super) fn append_if(self, is_wanted: impl FnOnce(bool) -> bool) -> bool {
        // SAFETY: The packet is ours to change.
        let has_memory = unsafe { raw::rs_skb_own_tail(self.0, PADDED.len() as u32) };
        if !is_wanted(has_memory) {
            return true;
        }
        if has_memory {
            // SAFETY: The header and the buffer both have the room, and no clone shares them.
            unsafe { raw::rs_skb_add_tcp_option(self.0, PADDED.as_ptr(), PADDED.len() as u32) };
        }
        has_memory
    }
}
