// SPDX-License-Identifier: GPL-2.0

//! `sock_diag` for `AF_SMC`.

use crate::sys::{
    compat, might_sleep,
    net::{Net, Sock},
    netlink::{drop_dump_state, dump_state, set_dump_state, Envelope, Replies},
    raw,
    sync::claim::StaticCell,
};
use core::marker::PhantomData;
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};
use pin_init::zeroed;

/// The source of the sockets that a dump lists.
pub trait Sockets {
    /// Adds a few more sockets, from `position` on, and advances it. Adding none ends the dump.
    fn continue_dump(request: &Request<'_>, position: &mut usize, replies: &mut Replies) -> Result;
}

/// The request that a dump answers.
///
/// # Invariants
///
/// The dump is in progress for `'a`.
pub struct Request<'a> {
    dump: *mut raw::netlink_callback,
    call: PhantomData<&'a ()>,
}

impl Request<'_> {
    /// Returns the caller's network namespace.
    pub fn net(&self) -> &Net {
        // SAFETY: By the invariant, the dump is in progress.
        let net = unsafe { raw::rs_dump_net(self.dump) };
        // SAFETY: The caller's socket keeps its namespace for as long as the dump lasts.
        unsafe { Net::from_raw(net) }
    }

    /// Returns the bytes that follow the netlink header.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: By the invariant, the dump is in progress.
        let header = unsafe { raw::rs_dump_request(self.dump) };
        // SAFETY: A dump keeps its request, and both helpers only read that header.
        let (data, len) = unsafe { (raw::rs_nlmsg_data(header), raw::rs_nlmsg_len(header)) };
        // SAFETY: Netlink has checked the request's length, and nobody changes the request.
        unsafe { core::slice::from_raw_parts(data.cast(), len) }
    }

    /// Returns the sock's owner, as an ID in the caller's user namespace.
    pub fn user_of(&self, sock: &Sock) -> u32 {
        // SAFETY: By the invariant the dump is in progress, and the sock is valid while borrowed.
        unsafe { raw::rs_dump_sk_uid(self.dump, sock.as_raw()) }
    }
}

/// What a dump keeps between its callbacks.
struct Dump {
    replies: Replies,
    position: usize,
}

static HANDLER: StaticCell<raw::sock_diag_handler> = StaticCell::new();

/// The registered `sock_diag` handler. Dropping it sleeps.
pub struct Registration(());

impl Registration {
    /// A second call gives `EBUSY`.
    pub fn new<S: Sockets>(module: &'static ThisModule) -> Result<Self> {
        let handler = HANDLER.claim()?;
        let value = raw::sock_diag_handler {
            owner: module.as_ptr().cast(),
            family: raw::AF_SMC as u8,
            dump: Some(handle_request::<S>),
            ..zeroed()
        };
        // SAFETY: The claim makes the static ours alone.
        unsafe { handler.write(value) };
        // SAFETY: The handler is filled in, and a static outlasts the registration.
        to_result(unsafe { raw::sock_diag_register(handler) })?;
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: `new` has registered the handler.
        unsafe { raw::sock_diag_unregister(HANDLER.get()) };
        // A request looks at the handler under RCU before it pins the module.
        compat::synchronize_rcu();
    }
}

/// # Safety
///
/// `header` is a request in `skb`.
unsafe extern "C" fn handle_request<S: Sockets>(
    skb: *mut raw::sk_buff,
    header: *mut raw::nlmsghdr,
) -> c_int {
    // SAFETY: `skb` keeps the request during this call.
    let flags = unsafe { (*header).nlmsg_flags };
    // A request for one socket gets only an acknowledgement, as it does from the C module.
    if u32::from(flags) & raw::NLM_F_DUMP == 0 {
        return 0;
    }
    let mut control = raw::netlink_dump_control {
        start: Some(start_dump),
        dump: Some(continue_dump::<S>),
        done: Some(drop_dump_state::<Dump>),
        // SAFETY: The handler was filled in before it was registered, and never changes.
        module: unsafe { (*HANDLER.get()).owner },
        ..zeroed()
    };
    // SAFETY: `header` is a request in `skb`. The dump pins the module, and copies `control`.
    unsafe { raw::rs_netlink_dump_start(skb, header, &mut control) }
}

/// # Safety
///
/// `dump` is new. If this succeeds, `drop_dump_state` follows.
unsafe extern "C" fn start_dump(dump: *mut raw::netlink_callback) -> c_int {
    let state = Dump {
        replies: Replies::new([0; 4]),
        position: 0,
    };
    // SAFETY: This is the dump's `start` callback.
    from_result(|| unsafe { set_dump_state(dump, state) }.map(|()| 0))
}

/// # Safety
///
/// `start_dump` has succeeded for `dump`, and `skb` is its next buffer.
unsafe extern "C" fn continue_dump<S: Sockets>(
    skb: *mut raw::sk_buff,
    dump: *mut raw::netlink_callback,
) -> c_int {
    // SAFETY: `start_dump` has set a `Dump`, and the reference ends with this callback.
    let Dump { replies, position } = unsafe { dump_state(dump) };
    // SAFETY: The dump is in progress during its callback.
    let envelope = unsafe { Envelope::of_dump(dump) };
    let request = Request {
        dump,
        call: PhantomData,
    };
    from_result(|| loop {
        // SAFETY: Netlink gives `skb` to this callback to fill.
        unsafe { replies.send(skb, envelope) }?;
        S::continue_dump(&request, position, replies)?;
        if replies.are_sent() {
            return Ok(0);
        }
    })
}
