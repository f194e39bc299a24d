// SPDX-License-Identifier: GPL-2.0

//! The sizes of a sock's buffers, and the user and memory cgroup that they belong to.

use crate::sys::{net::Sock, raw};

/// A memory cgroup's identity. It holds no reference, so it can only be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cgroup(usize);

impl Cgroup {
    pub fn id(self) -> u64 {
        self.0 as u64
    }
}

impl Sock {
    /// Returns the cgroup that `charged` charges.
    #[inline]
    pub fn cgroup(&self) -> Cgroup {
        // SAFETY: The sock is valid while it is borrowed, and the helper only reads a field.
        Cgroup(unsafe { raw::rs_sock_cgroup(self.as_raw()) }.addr())
    }

    /// Whether the sock's cgroup, or an ancestor, has a limit below the host's memory.
    #[inline]
    pub fn cgroup_is_limited(&self) -> bool {
        // SAFETY: A sock keeps its cgroup alive, and a cgroup its ancestors.
        unsafe { raw::rs_sock_cgroup_is_limited(self.as_raw()) }
    }

    /// Returns the ID of the user who owns the sock.
    pub fn owner(&self) -> u32 {
        // SAFETY: The sock is valid while it is borrowed, and the helper only reads a field.
        unsafe { raw::rs_sk_uid(self.as_raw()) }
    }

    /// Returns how far TCP would let the send buffer grow.
    #[inline]
    pub fn largest_send_buffer(&self) -> u32 {
        if self.send_buffer_is_set() {
            return self.send_buffer();
        }
        // SAFETY: The sock keeps its namespace's memory, where the helper reads a sysctl.
        unsafe { raw::rs_tcp_wmem_max(self.as_raw()) }
    }

    /// Returns how far TCP would let the receive buffer grow.
    #[inline]
    pub fn largest_receive_buffer(&self) -> u32 {
        // SAFETY: The sock keeps its namespace's memory, where the helper reads a sysctl.
        let grows = unsafe { raw::rs_tcp_moderates_rcvbuf(self.as_raw()) };
        if self.receive_buffer_is_set() || !grows {
            return self.receive_buffer();
        }
        // SAFETY: The sock keeps its namespace's memory, where the helper reads a sysctl.
        unsafe { raw::rs_tcp_rmem_max(self.as_raw()) }.max(self.receive_buffer())
    }

    /// Raises the size to `bytes`, unless it is larger already or the program has set it.
    #[inline]
    pub fn raise_send_buffer(&self, bytes: u32) {
        let bytes = i32::try_from(bytes).unwrap_or(i32::MAX);
        // SAFETY: The sock is valid while it is borrowed, and the helper changes the field
        // atomically.
        unsafe { raw::rs_sock_raise_send_buffer(self.as_raw(), bytes) };
    }

    /// Raises the size to `bytes`, unless it is larger already or the program has set it.
    #[inline]
    pub fn raise_receive_buffer(&self, bytes: u32) {
        let bytes = i32::try_from(bytes).unwrap_or(i32::MAX);
        // SAFETY: The sock is valid while it is borrowed, and the helper changes the field
        // atomically.
        unsafe { raw::rs_sock_raise_receive_buffer(self.as_raw(), bytes) };
    }
}
