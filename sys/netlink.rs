// SPDX-License-Identifier: GPL-2.0

//! Netlink replies. They are written to memory first, so that a handler never has to deal with a
//! full buffer, and a dump shows one moment however many reads it takes.

pub mod diag;
pub mod genl;

use super::{invariant, raw};
use kernel::prelude::*;
use zerocopy::Immutable;

const ALIGNMENT: usize = 4;
/// `NLA_F_NESTED`.
const NESTED: u32 = 1 << 15;

/// The payloads of messages that have yet to be sent.
pub struct Replies {
    /// Each payload, after its length in four bytes.
    bytes: KVVec<u8>,
    /// The offset in `bytes` of the first payload that has not been sent.
    sent: usize,
    /// The generic netlink header that `add` begins a payload with.
    header: [u8; 4],
}

/// A payload that is being written.
pub struct Message<'a>(&'a mut KVVec<u8>);

/// What the headers of a request's replies have in common.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) port: u32,
    pub(super) sequence: u32,
    pub(super) kind: u16,
    pub(super) flags: u32,
}

impl Replies {
    pub(super) fn new(header: [u8; 4]) -> Self {
        Self {
            bytes: KVVec::new(),
            sent: 0,
            header,
        }
    }

    /// Adds a generic netlink message, with the attributes that `write` gives it.
    pub fn add(&mut self, write: impl FnOnce(&mut Message<'_>) -> Result) -> Result {
        let [command, ..] = self.header;
        self.add_as(command.into(), write)
    }

    /// Adds a generic netlink message under `command`, in place of the request's command.
    pub fn add_as(
        &mut self,
        command: u32,
        write: impl FnOnce(&mut Message<'_>) -> Result,
    ) -> Result {
        let [_, version, ..] = self.header;
        self.add_after(&[u8::try_from(command)?, version, 0, 0], write)
    }

    /// Adds a message whose attributes follow `header`.
    pub fn add_after(
        &mut self,
        header: &[u8],
        write: impl FnOnce(&mut Message<'_>) -> Result,
    ) -> Result {
        let start = self.bytes.len();
        let mut message = Message(&mut self.bytes);
        let fill = || {
            message.append(&[0; 4])?;
            message.append(header)?;
            write(&mut message)?;
            let len = invariant::sub(message.len_since(start), 4);
            message.patch(start, u32::try_from(len)?.as_bytes())
        };
        fill().inspect_err(|_| self.bytes.truncate(start))
    }

    pub(super) fn are_sent(&self) -> bool {
        self.bytes.is_empty()
    }

    fn next(&self) -> Option<&[u8]> {
        let (len, rest) = self.bytes.get(self.sent..)?.split_first_chunk()?;
        rest.get(..u32::from_ne_bytes(*len) as usize)
    }

    /// Moves messages to `skb`. `EMSGSIZE` means that some are left.
    ///
    /// # Safety
    ///
    /// `skb` is a netlink buffer that the caller may add to.
    pub(super) unsafe fn send(&mut self, skb: *mut raw::sk_buff, to: Envelope) -> Result {
        while let Some(payload) = self.next() {
            // SAFETY: `skb` is a netlink buffer that our caller may add to.
            unsafe { to.put(skb, payload) }?;
            self.sent = invariant::add(self.sent, invariant::add(payload.len(), 4));
        }
        self.bytes.clear();
        self.sent = 0;
        Ok(())
    }
}

/// Gives `state` to a dump, until `drop_dump_state`.
///
/// # Safety
///
/// `dump` is in its `start` callback.
unsafe fn set_dump_state<T>(dump: *mut raw::netlink_callback, state: T) -> Result {
    let state = KBox::into_raw(KBox::new(state, GFP_KERNEL)?);
    // SAFETY: A dump's context is for its callbacks to use, and has room for a pointer.
    unsafe { *raw::rs_dump_state(dump) = state.cast() };
    Ok(())
}

/// # Safety
///
/// `set_dump_state::<T>` has succeeded for `dump`, and the result is used only during the current
/// callback.
unsafe fn dump_state<'a, T>(dump: *mut raw::netlink_callback) -> &'a mut T {
    // SAFETY: The dump is in progress, so its context is readable.
    let state = unsafe { *raw::rs_dump_state(dump) };
    // SAFETY: The context holds a boxed `T`, and the callbacks of one dump don't overlap.
    unsafe { &mut *state.cast() }
}

/// The `done` callback of a dump.
///
/// # Safety
///
/// `set_dump_state::<T>` has succeeded for `dump`, which is over.
unsafe extern "C" fn drop_dump_state<T>(dump: *mut raw::netlink_callback) -> c_int {
    // SAFETY: The dump's context is readable during its last callback.
    let state = unsafe { *raw::rs_dump_state(dump) };
    // SAFETY: The context holds a boxed `T`, which nothing uses again.
    drop(unsafe { KBox::from_raw(state.cast::<T>()) });
    0
}

impl Envelope {
    /// # Safety
    ///
    /// `dump` is in progress.
    pub(super) unsafe fn of_dump(dump: *mut raw::netlink_callback) -> Self {
        // SAFETY: A dump that is in progress keeps its request.
        let request = unsafe { *raw::rs_dump_request(dump) };
        Self {
            // SAFETY: A dump that is in progress keeps the buffer that its request came in.
            port: unsafe { raw::rs_dump_port(dump) },
            sequence: request.nlmsg_seq,
            kind: request.nlmsg_type,
            flags: raw::NLM_F_MULTI,
        }
    }

    /// Adds one message to `skb`, or fails with `EMSGSIZE`.
    ///
    /// # Safety
    ///
    /// `skb` is a netlink buffer that the caller may add to.
    pub(super) unsafe fn put(self, skb: *mut raw::sk_buff, payload: &[u8]) -> Result {
        let len = payload.len().try_into()?;
        let flags = self.flags.try_into()?;
        // SAFETY: `skb` is a netlink buffer that our caller may add to, and the helper checks its
        // room.
        let to = unsafe { raw::rs_nlmsg_put(skb, self.port, self.sequence, self.kind, len, flags) };
        if to.is_null() {
            return Err(EMSGSIZE);
        }
        // SAFETY: The new message has room for `len` bytes, and `payload` is not in `skb`.
        unsafe { core::ptr::copy_nonoverlapping(payload.as_ptr(), to.cast(), payload.len()) };
        Ok(())
    }
}

impl Message<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result {
        Ok(self.0.extend_from_slice(bytes, GFP_KERNEL_ACCOUNT)?)
    }

    fn len_since(&self, start: usize) -> usize {
        invariant::sub(self.0.len(), start)
    }

    fn patch(&mut self, start: usize, bytes: &[u8]) -> Result {
        let place = self.0.get_mut(start..start.saturating_add(bytes.len()));
        place.ok_or(EINVAL)?.copy_from_slice(bytes);
        Ok(())
    }

    fn attribute(&mut self, number: u32, write: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = self.0.len();
        self.append([0, u16::try_from(number)?].as_bytes())?;
        write(self)?;
        let len = self.len_since(start);
        self.patch(start, u16::try_from(len)?.as_bytes())?;
        let padding = len.wrapping_neg() % ALIGNMENT;
        Ok(self.0.extend_with(padding, 0, GFP_KERNEL_ACCOUNT)?)
    }

    /// Adds an attribute that holds `bytes`.
    pub fn bytes(&mut self, attribute: u32, bytes: &[u8]) -> Result {
        self.attribute(attribute, |this| this.append(bytes))
    }

    /// Adds a number or a structure, in the host's byte order.
    pub fn put(&mut self, attribute: u32, value: impl IntoBytes + Immutable) -> Result {
        self.bytes(attribute, value.as_bytes())
    }

    /// Adds an `NLA_UINT`, which has four bytes unless the value needs eight.
    pub fn uint(&mut self, attribute: u32, value: u64) -> Result {
        match u32::try_from(value) {
            Ok(short) => self.put(attribute, short),
            Err(_) => self.put(attribute, value),
        }
    }

    /// Adds `text` up to its first NUL, and then a NUL.
    pub fn text(&mut self, attribute: u32, text: &[u8]) -> Result {
        self.attribute(attribute, |this| {
            this.append(super::until_nul(text))?;
            this.append(&[0])
        })
    }

    /// Adds a nested attribute, with the attributes that `write` gives it.
    pub fn nest(&mut self, attribute: u32, write: impl FnOnce(&mut Self) -> Result) -> Result {
        self.attribute(attribute | NESTED, write)
    }
}
