// SPDX-License-Identifier: GPL-2.0

//! Gives programs' sockets TCP's own operations again, so that the module can be unloaded.

use super::{attachment::Attachment, calls, registration, Sock, Socket};
use crate::{
    sys::{self, compat, raw, Atomic, ModuleUse},
    wire::Instant,
};
use core::{
    mem::ManuallyDrop,
    ptr::{self, NonNull},
};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// How many sockets one walk of all descriptor tables finds.
const BATCH: usize = 32;

/// The time until which no socket is adopted, or zero.
static PAUSED_UNTIL: Atomic<u64> = Atomic::new(0);
/// Whether any socket has been given back since the module was loaded.
static HAS_GIVEN_BACK: Atomic<bool> = Atomic::new(false);

/// Adopts no socket before `until`. When this returns, every probe and every segment that is being
/// handled has seen the pause. Sleeps.
pub fn pause_until(until: Instant) {
    sys::might_sleep();
    let was_paused = is_paused();
    PAUSED_UNTIL.store(until.0, Relaxed);
    if !was_paused {
        compat::synchronize_rcu();
    }
}

/// Returns whether the module is about to be unloaded, and so takes on nothing new.
#[inline]
pub fn is_paused() -> bool {
    let until = PAUSED_UNTIL.load(Relaxed);
    until != 0 && sys::now().0 < until
}

/// Waits for an `accept` that had its own reference to the module, and has just dropped it. Sleeps.
pub(super) fn wait_for_last_calls() {
    while HAS_GIVEN_BACK.load(Relaxed) && !calls::have_ended() {}
}

/// A reference to a socket's file, which keeps the socket from being released.
struct File(NonNull<raw::file>);

impl File {
    fn socket(&self) -> *mut raw::socket {
        // SAFETY: The reference keeps the file valid.
        unsafe { raw::sock_from_file(self.0.as_ptr()) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { raw::fput(self.0.as_ptr()) };
    }
}

/// # Safety
///
/// `socket` is valid during the call.
unsafe extern "C" fn lacks_state(socket: *mut raw::socket) -> bool {
    // SAFETY: The socket is valid, and the kernel writes this aligned pointer whole.
    let ops = unsafe { (&raw const (*socket).ops).read_volatile() };
    // SAFETY: The socket is valid.
    registration::are_tcp_variants(ops) && unsafe { Attachment::of_socket(socket) }.is_null()
}

/// Gives a state to each open socket that has our operations but has yet to be used. Sleeps.
pub fn attach_unused_sockets() -> Result {
    sys::might_sleep();
    loop {
        let mut found = [ptr::null_mut(); BATCH];
        // SAFETY: `found` has room for `BATCH` files, and the test doesn't sleep.
        let count =
            unsafe { raw::rs_find_socket_files(Some(lacks_state), found.as_mut_ptr(), BATCH) };
        for file in found
            .map(|file| NonNull::new(file).map(File))
            .iter()
            .flatten()
        {
            // SAFETY: The file keeps the socket, which has had our operations.
            unsafe { registration::create_state(file.socket()) }?;
        }
        if count < BATCH {
            return Ok(());
        }
    }
}

/// The states of the sockets that have been given back. Calls that began earlier may still use
/// them, so they are kept, and the module with them. Unless [`finish`](Self::finish) succeeds, both
/// are leaked.
///
/// # Invariants
///
/// Each attachment has been unset, and belongs to this structure.
pub struct GivenBack {
    attachments: KVVec<*mut Attachment>,
    module: ManuallyDrop<ModuleUse>,
}

// SAFETY: An attachment is not tied to a thread, and its state is `Send`.
unsafe impl Send for GivenBack {}

impl GivenBack {
    pub fn new(module: ModuleUse) -> Self {
        Self {
            attachments: KVVec::new(),
            module: ManuallyDrop::new(module),
        }
    }

    /// Gives the socket of `sock` the operations below ours, and restarts the calls that sleep in
    /// ours. `prepare` runs just before. Fails with `ENOENT` if no program has the socket. Sleeps.
    pub fn add(&mut self, sock: &Sock, prepare: impl FnOnce()) -> Result {
        self.attachments.reserve(1, GFP_KERNEL)?;
        // SAFETY: A socket is freed a grace period after its sock has left it.
        let file = sock.with_holder(|socket| unsafe { raw::rs_socket_get_file(socket) });
        let file = file.and_then(NonNull::new).map(File).ok_or(ENOENT)?;
        prepare();
        HAS_GIVEN_BACK.store(true, Relaxed);
        // SAFETY: The file keeps the socket from being released. The result is freed only in
        // `finish`, when no call can use it any more.
        let attachment = unsafe { Attachment::unset(sock, file.socket(), restore_ops) };
        // The room was reserved above, so this can't fail.
        let _ = self
            .attachments
            .push_within_capacity(attachment.ok_or(ENOENT)?);
        // SAFETY: The socket held a reference for our operations, and `self` holds another.
        unsafe { raw::rs_module_put() };
        sock.wake_all(0);
        Ok(())
    }

    /// Frees the states and lets the module go, if no call is in our operations. Sleeps.
    pub fn finish(self) -> Result<(), Self> {
        if !calls::have_ended() {
            return Err(self);
        }
        for &attachment in &self.attachments {
            // SAFETY: By the invariant it is unset and ours, and all calls have ended.
            unsafe { Attachment::free(attachment) };
        }
        drop(ManuallyDrop::into_inner(self.module));
        Ok(())
    }
}

/// Returns false if the socket is in the middle of a change of its operations.
fn restore_ops(socket: &Socket) -> bool {
    if !socket.has_our_ops() {
        return false;
    }
    // SAFETY: The lower operations are those that the socket would have without us.
    unsafe { socket.set_ops(socket.lower()) };
    true
}

impl Sock {
    /// Returns the inode number of the sock's network namespace.
    pub fn namespace_inode(&self) -> u32 {
        // SAFETY: The helper reads one field of the namespace, which the sock keeps.
        unsafe { raw::rs_sock_net_inode(self.as_raw()) }
    }
}
