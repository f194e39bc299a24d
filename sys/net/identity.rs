// SPDX-License-Identifier: GPL-2.0

//! What a listing of sockets shows of a TCP sock.

use super::Sock;
use crate::sys::raw;
use core::net::SocketAddrV6;

pub struct Identity {
    /// IPv4 addresses come mapped.
    pub local: SocketAddrV6,
    pub peer: SocketAddrV6,
    /// The index of the interface that it is bound to, or 0.
    pub interface: u32,
    pub cookie: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Without the unsent.
    pub sent: u64,
    /// With the unread.
    pub received: u64,
    pub unsent: u32,
    pub unread: u32,
}

impl Sock {
    /// Names the sock to user space, as `SO_COOKIE` does.
    pub fn cookie(&self) -> u64 {
        let mut halves = [0u32; 2];
        // SAFETY: Takes any sock, and writes two words.
        unsafe { raw::sock_diag_save_cookie(self.as_raw(), halves.as_mut_ptr()) };
        let [low, high] = halves.map(u64::from);
        (high << 32) | low
    }

    pub fn identity(&self) -> Identity {
        let sk = self.as_raw();
        // SAFETY: Each only reads fields.
        unsafe {
            Identity {
                local: SocketAddrV6::new(self.local_address(), raw::rs_sock_local_port(sk), 0, 0),
                peer: SocketAddrV6::new(self.peer_address(), raw::rs_sock_peer_port(sk), 0, 0),
                interface: raw::rs_sock_bound_interface(sk),
                cookie: self.cookie(),
                inode: raw::rs_sock_inode(sk),
            }
        }
    }

    /// Whether TCP has stopped reading, and writing.
    pub fn tcp_shutdown(&self) -> (bool, bool) {
        // SAFETY: Reads one field.
        let how = unsafe { raw::rs_sock_shutdown(self.as_raw()) };
        (how & 1 != 0, how & 2 != 0)
    }

    /// The data on the TCP connection. Sleeps.
    pub fn tcp_traffic(&self) -> Traffic {
        let sk = self.as_raw();
        // SAFETY: Each only reads fields, under the sock's lock.
        self.locked(|| unsafe {
            Traffic {
                sent: raw::rs_tcp_bytes_sent(sk),
                received: raw::rs_tcp_bytes_received(sk),
                unsent: raw::rs_tcp_unsent(sk),
                unread: raw::rs_tcp_unread(sk),
            }
        })
    }
}
