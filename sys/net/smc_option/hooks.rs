// SPDX-License-Identifier: GPL-2.0

//! Keeps the netfilter hooks only in the namespaces that use SMC, since every packet passes them.

use crate::sys::{
    self,
    compat::full_barrier,
    net::{Key, KeyStorage, Net, PerNet, Sock},
    raw, Atomic, Work, WorkItem,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Full, Relaxed, Release},
        new_mutex, Arc, Mutex,
    },
};

/// The hooks stay for one to two of these periods after their last user has gone, so that a run of
/// short connections doesn't patch the kernel's code for each.
const LINGER_MS: u32 = 5000;

/// One namespace's netfilter hooks, and the count of their users.
///
/// # Invariants
///
/// While the mutex is free, `registered` says whether the namespace has the hooks.
#[pin_data]
pub(super) struct Hooks {
    /// The namespace, or `None` once it or the module is going away.
    #[pin]
    net: Mutex<Option<LiveNet>>,
    registered: Atomic<bool>,
    users: Atomic<i32>,
    /// Whether a user has gone since the work item last ran.
    was_used: Atomic<bool>,
    #[pin]
    work: Work<Self>,
}

/// A pointer to a namespace, without a reference.
///
/// # Invariants
///
/// The namespace has not been freed. `retire` comes before that, and drops this.
struct LiveNet(*mut raw::net);

// SAFETY: Any thread may change a namespace's hooks.
unsafe impl Send for LiveNet {}

impl Hooks {
    fn register(&self) -> Result {
        let net = self.net.lock();
        if !self.registered.load(Relaxed) {
            // SAFETY: The namespace is live, and doesn't have the hooks.
            to_result(unsafe { raw::rs_nf_register_net_hooks(net.as_ref().ok_or(ENODEV)?.0) })?;
            self.registered.store(true, Release);
        }
        Ok(())
    }

    fn review_later(self: &Arc<Self>) {
        self.queue_at(sys::now().after(LINGER_MS));
    }
}

impl WorkItem for Hooks {
    fn work(&self) -> &Work<Self> {
        &self.work
    }

    fn run(this: &Arc<Self>) {
        let net = this.net.lock();
        let Some(net) = net.as_ref().filter(|_| this.registered.load(Relaxed)) else {
            return;
        };
        if this.was_used.xchg(false, Relaxed) {
            return this.review_later();
        }
        // A new user increments `users` and then reads `registered`. With this barrier, either it
        // sees the flag clear or we see its count.
        this.registered.store(false, Relaxed);
        full_barrier();
        if this.users.load(Relaxed) == 0 {
            // SAFETY: The namespace is live, and has the hooks.
            unsafe { raw::rs_nf_unregister_net_hooks(net.0) };
        } else {
            this.registered.store(true, Release);
        }
    }
}

impl PerNet for Hooks {
    const KEY: Key<Self> = {
        static STORAGE: KeyStorage<Hooks> = KeyStorage::new();
        Key::new(&STORAGE)
    };

    fn new(net: &Net) -> Result<Arc<Self>> {
        let hooks = pin_init!(Self {
            net <- new_mutex!(Some(LiveNet(net.as_raw()))),
            registered: Atomic::new(false),
            users: Atomic::new(0),
            was_used: Atomic::new(false),
            work <- Work::new(),
        });
        Arc::pin_init(hooks, GFP_KERNEL_ACCOUNT)
    }

    fn retire(this: &Arc<Self>) {
        let mut net = this.net.lock();
        if let Some(net) = net.take().filter(|_| this.registered.xchg(false, Relaxed)) {
            // SAFETY: The namespace is live, and has the hooks.
            unsafe { raw::rs_nf_unregister_net_hooks(net.0) };
        }
        this.cancel_timer();
    }
}

/// While one of these exists, the socks of its namespace can send the SMC option. Dropping it
/// sleeps.
pub struct HookUse(Option<Arc<Hooks>>);

impl HookUse {
    /// Registers the hooks in the sock's namespace, unless they are there already. Sleeps.
    pub fn new(sock: &Sock) -> Result<Self> {
        sys::might_sleep();
        if !super::is_ours() {
            return Ok(Self(None));
        }
        let hooks = sock.net().get::<Hooks>().ok_or(ENODEV)?;
        hooks.users.fetch_add(1, Full);
        let counted = Self(Some(hooks));
        if let Some(hooks) = counted.0.as_ref().filter(|it| !it.registered.load(Acquire)) {
            hooks.register()?;
        }
        Ok(counted)
    }
}

impl Drop for HookUse {
    fn drop(&mut self) {
        sys::might_sleep();
        if let Some(hooks) = &self.0 {
            hooks.was_used.store(true, Relaxed);
            if hooks.users.fetch_sub(1, Full) == 1 {
                // A kernel socket can outlast its namespace, and no timer may outlast the module.
                let net = hooks.net.lock();
                if net.is_some() {
                    hooks.review_later();
                }
            }
        }
    }
}
