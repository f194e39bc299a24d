// SPDX-License-Identifier: GPL-2.0

//! Counts and logs what goes wrong in an RDMA device.

use super::Domain;
use crate::sys::{may_log, raw, Atomic};
use kernel::{prelude::*, sync::atomic::Relaxed};

/// A device's faults since it was added.
pub struct Faults {
    /// The work requests that have completed with an error, other than by being flushed.
    pub completions: Atomic<u64>,
    /// The events that have reported an error in a queue pair or its completion queue.
    pub events: Atomic<u64>,
    /// The DMA mappings that were refused.
    pub mappings: Atomic<u64>,
}

impl Faults {
    pub(super) fn new() -> Self {
        Self {
            completions: Atomic::new(0),
            events: Atomic::new(0),
            mappings: Atomic::new(0),
        }
    }
}

/// Returns `text` for a log.
///
/// # Safety
///
/// `text` is a C string that lives for `'a`.
unsafe fn printable<'a>(text: *const c_char) -> &'a str {
    // SAFETY: The caller passes a string that ends in a zero and lives long enough.
    let text = unsafe { CStr::from_char_ptr(text) };
    text.to_str().unwrap_or("?")
}

impl Domain {
    /// Logs a fault with the device's name. This can be called from any context.
    fn log(&self, fault: kernel::fmt::Arguments<'_>) {
        if may_log() {
            // SAFETY: By the type invariant, the device is valid.
            let name = unsafe { super::read_name(self.dev) };
            let name = CStr::from_bytes_until_nul(&name).map(CStr::to_str);
            let name = name.ok().and_then(Result::ok).unwrap_or("?");
            pr_warn!("{}: {}\n", name, fault);
        }
    }

    /// Logs that the device has refused to do `what`. Shortages and a device's removal aren't logged.
    #[cold]
    pub fn log_refusal(&self, what: &str, error: Error) {
        if ![ENOMEM, ENODEV, EAGAIN, E2BIG].contains(&error) {
            self.log(fmt!("could not {}: error {}", what, error.to_errno()));
        }
    }

    /// Counts and logs a failed completion. After the first, the others are only flushed.
    #[cold]
    pub(super) fn report_completion(&self, completion: &raw::ib_wc, is_receive: bool) {
        if completion.status == raw::IB_WC_WR_FLUSH_ERR {
            return;
        }
        self.device.faults.completions.add(1, Relaxed);
        // SAFETY: The call takes any status, and returns a static string.
        let text = unsafe { printable(raw::ib_wc_status_msg(completion.status)) };
        self.log(fmt!(
            "a {} failed: {} (status {}, vendor error {:#x})",
            if is_receive { "receive" } else { "send" },
            text,
            completion.status,
            completion.vendor_err
        ));
    }

    /// Counts and logs an event that reports an error. Returns whether the queue pair has to be
    /// given up now.
    pub(super) fn report_event(&self, event: raw::ib_event_type) -> bool {
        let is_fatal = matches!(
            event,
            raw::IB_EVENT_CQ_ERR | raw::IB_EVENT_QP_FATAL | raw::IB_EVENT_PATH_MIG_ERR
        );
        // After the peer's bad request the queue pair sends a NAK, and then flushes its receives.
        // Stopping it earlier could leave the peer without that answer.
        let is_error = is_fatal
            || matches!(
                event,
                raw::IB_EVENT_QP_REQ_ERR | raw::IB_EVENT_QP_ACCESS_ERR
            );
        if is_error {
            self.device.faults.events.add(1, Relaxed);
            // SAFETY: The call takes any event, and returns a static string.
            let text = unsafe { printable(raw::ib_event_msg(event)) };
            self.log(fmt!("a queue pair failed: {} (event {})", text, event));
        }
        is_fatal
    }
}
