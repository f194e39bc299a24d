// SPDX-License-Identifier: GPL-2.0

//! `sock_diag` for `AF_SMC`.

use super::{
    blank,
    net::{Net, Sock},
    netlink::{Envelope, Replies},
    raw,
};
use core::marker::PhantomData;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

pub trait Sockets {
    /// Adds a few more sockets, from `position` on, and moves it. Adding none ends the dump.
    fn continue_dump(request: &Request<'_>, position: &mut usize, replies: &mut Replies) -> Result;
}

/// # Invariants
///
/// The dump is in progress for `'a`.
pub struct Request<'a> {
    dump: *mut raw::netlink_callback,
    call: PhantomData<&'a ()>,
}

impl Request<'_> {
    pub fn net(&self) -> &Net {
        // SAFETY: The caller's socket keeps its namespace for as long as the dump lasts.
        unsafe { Net::from_raw(raw::rs_dump_net(self.dump)) }
    }

    /// What follows the netlink header.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: A dump keeps its request, which nobody changes.
        unsafe {
            let header = raw::rs_dump_request(self.dump);
            core::slice::from_raw_parts(
                raw::rs_nlmsg_data(header).cast(),
                raw::rs_nlmsg_len(header),
            )
        }
    }

    /// The sock's owner, as the caller's user namespace knows it.
    pub fn user_of(&self, sock: &Sock) -> u32 {
        // SAFETY: The invariant.
        unsafe { raw::rs_dump_user_of(self.dump, sock.as_raw()) }
    }
}

struct Dump {
    replies: Replies,
    position: usize,
}

struct Statics(Opaque<raw::sock_diag_handler>);

// SAFETY: Written only by `Registration::new`, before anything can read it.
unsafe impl Sync for Statics {}

static HANDLER: Statics = Statics(Opaque::zeroed());

pub struct Registration(());

impl Registration {
    /// Called once, when the module loads.
    pub fn new<S: Sockets>(module: &'static ThisModule) -> Result<Self> {
        // SAFETY: The static is unused so far, and outlasts the registration.
        unsafe {
            HANDLER.0.get().write(raw::sock_diag_handler {
                owner: module.as_ptr().cast(),
                family: raw::AF_SMC as u8,
                dump: Some(requested::<S>),
                ..blank()
            });
            to_result(raw::sock_diag_register(HANDLER.0.get()))?;
        }
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: The handler is registered.
        unsafe { raw::sock_diag_unregister(HANDLER.0.get()) };
        // A request looks at the handler under RCU before it pins the module.
        super::compat::synchronize_rcu();
    }
}

/// # Safety
///
/// `header` is a request in `skb`.
unsafe extern "C" fn requested<S: Sockets>(
    skb: *mut raw::sk_buff,
    header: *mut raw::nlmsghdr,
) -> c_int {
    // SAFETY: The caller's promise. The dump pins the module, and copies `control`.
    unsafe {
        // There is no request for one socket; the C module acknowledges it and says nothing.
        if u32::from((*header).nlmsg_flags) & raw::NLM_F_DUMP == 0 {
            return 0;
        }
        let mut control = raw::netlink_dump_control {
            start: Some(start_dump),
            dump: Some(continue_dump::<S>),
            done: Some(end_dump),
            module: (*HANDLER.0.get()).owner,
            ..blank()
        };
        raw::rs_start_diag_dump(skb, header, &mut control)
    }
}

/// # Safety
///
/// `dump` is new. If this succeeds, `end_dump` follows.
unsafe extern "C" fn start_dump(dump: *mut raw::netlink_callback) -> c_int {
    from_result(|| {
        let (replies, position) = (Replies::new([0; 4]), 0);
        let state = KBox::new(Dump { replies, position }, GFP_KERNEL)?;
        // SAFETY: The dump's state is ours to use.
        unsafe { *raw::rs_dump_state(dump) = KBox::into_raw(state).cast() };
        Ok(0)
    })
}

/// # Safety
///
/// `start_dump` has succeeded for `dump`, and `skb` is its next buffer.
unsafe extern "C" fn continue_dump<S: Sockets>(
    skb: *mut raw::sk_buff,
    dump: *mut raw::netlink_callback,
) -> c_int {
    let call = PhantomData;
    // SAFETY: The state is the box that `start_dump` left, and calls on one dump don't overlap.
    from_result(|| unsafe {
        let Dump { replies, position } = &mut *(*raw::rs_dump_state(dump)).cast::<Dump>();
        loop {
            replies.send(skb, Envelope::of_dump(dump))?;
            S::continue_dump(&Request { dump, call }, position, replies)?;
            if replies.are_sent() {
                return Ok(0);
            }
        }
    })
}

/// # Safety
///
/// `start_dump` has succeeded for `dump`, which is over.
unsafe extern "C" fn end_dump(dump: *mut raw::netlink_callback) -> c_int {
    // SAFETY: The state is the box that `start_dump` left, and nothing uses it again.
    drop(unsafe { KBox::from_raw((*raw::rs_dump_state(dump)).cast::<Dump>()) });
    0
}
