// SPDX-License-Identifier: GPL-2.0

//! Keeps the netfilter hooks only in the namespaces that use SMC, since every packet passes them.

use crate::sys::{
    self,
    compat::full_barrier,
    net::{Key, Net, PerNet, Sock},
    raw, Job, Worker,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed, Release},
        new_mutex, Arc, Mutex,
    },
};

/// The hooks outlast their last user by one to two of these, so that a run of short connections
/// doesn't patch the kernel's code for each.
const LINGER_MS: u32 = 5000;

/// # Invariants
///
/// While the mutex is free, `registered` says whether the namespace has the hooks.
#[pin_data]
pub(super) struct Hooks {
    /// `None` once the namespace or the module is going.
    #[pin]
    net: Mutex<Option<LiveNet>>,
    registered: Atomic<bool>,
    users: Atomic<i32>,
    was_used: Atomic<bool>,
    #[pin]
    job: Job<Self>,
}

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
            to_result(unsafe { raw::rs_register_net_hooks(net.as_ref().ok_or(ENODEV)?.0) })?;
            self.registered.store(true, Release);
        }
        Ok(())
    }

    fn review_later(self: &Arc<Self>) {
        self.run_at(sys::now().after(LINGER_MS));
    }
}

impl Worker for Hooks {
    fn job(&self) -> &Job<Self> {
        &self.job
    }

    fn run(this: &Arc<Self>) {
        let net = this.net.lock();
        let Some(net) = net.as_ref().filter(|_| this.registered.load(Relaxed)) else {
            return;
        };
        if this.was_used.xchg(false, Relaxed) {
            return this.review_later();
        }
        // A new user counts itself and then reads the flag, so one of us sees the other.
        this.registered.store(false, Relaxed);
        full_barrier();
        if this.users.load(Relaxed) == 0 {
            // SAFETY: The namespace is live, and has the hooks.
            unsafe { raw::rs_unregister_net_hooks(net.0) };
        } else {
            this.registered.store(true, Release);
        }
    }
}

impl PerNet for Hooks {
    fn key() -> &'static Key<Self> {
        static KEY: Key<Hooks> = Key::new();
        &KEY
    }

    fn new(net: &Net) -> Result<Arc<Self>> {
        let hooks = pin_init!(Self {
            net <- new_mutex!(Some(LiveNet(net.as_raw()))),
            registered: Atomic::new(false),
            users: Atomic::new(0),
            was_used: Atomic::new(false),
            job <- Job::new(),
        });
        Arc::pin_init(hooks, GFP_KERNEL_ACCOUNT)
    }

    fn retire(this: &Arc<Self>) {
        let mut net = this.net.lock();
        if let Some(net) = net.take().filter(|_| this.registered.xchg(false, Relaxed)) {
            // SAFETY: The namespace is live, and has the hooks.
            unsafe { raw::rs_unregister_net_hooks(net.0) };
        }
        this.cancel_deadline();
    }
}

/// While one of these exists, the socks of its namespace can send the SMC option. Dropping it
/// sleeps.
pub struct HookUse(Option<Arc<Hooks>>);

impl HookUse {
    /// Sleeps.
    pub fn new(sock: &Sock) -> Result<Self> {
        if !super::is_ours() {
            return Ok(Self(None));
        }
        let hooks = sock.net().get::<Hooks>().ok_or(ENODEV)?;
        hooks.users.fetch_add(1, Full);
        let counted = Self(Some(hooks));
        match &counted.0 {
            Some(hooks) if !hooks.registered.load(Acquire) => hooks.register()?,
            _ => {}
        }
        Ok(counted)
    }
}

impl Drop for HookUse {
    fn drop(&mut self) {
        if let Some(hooks) = &self.0 {
            hooks.was_used.store(true, Relaxed);
            if hooks.users.fetch_sub(1, Full) == 1 {
                // A kernel socket can outlast its namespace, and no timer may outlast the module.
                hooks.net.lock().as_ref().inspect(|_| hooks.review_later());
            }
        }
    }
}
