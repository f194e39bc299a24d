// SPDX-License-Identifier: GPL-2.0

//! What a listing of sockets shows of a TCP sock.

use super::Sock;
use crate::sys::raw;
use core::net::SocketAddrV6;

/// The addresses and numbers that identify a socket.
pub struct Identity {
    /// The local address. Here and in `peer`, an IPv4 address is mapped.
    pub local: SocketAddrV6,
    pub peer: SocketAddrV6,
    /// The index of the interface that the sock is bound to, or 0.
    pub interface: u32,
    pub cookie: u64,
    pub inode: u64,
}

/// The byte counts of a connection.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// The bytes sent, not including `unsent`.
    pub sent: u64,
    /// The bytes received, including `unread`.
    pub received: u64,
    pub unsent: u32,
    pub unread: u32,
}

impl Sock {
    /// Returns the number that identifies the sock to user space, as `SO_COOKIE` does.
    pub fn cookie(&self) -> u64 {
        let mut halves = [0u32; 2];
        // SAFETY: The function takes any sock, and `halves` has room for its two words.
        unsafe { raw::sock_diag_save_cookie(self.as_raw(), halves.as_mut_ptr()) };
        let [low, high] = halves.map(u64::from);
        (high << 32) | low
    }

    pub fn identity(&self) -> Identity {
        let sk = self.as_raw();
        // SAFETY: Each helper only reads fields of an inet sock, and needs no lock from us.
        unsafe {
            Identity {
                local: SocketAddrV6::new(self.local_address(), raw::rs_sock_local_port(sk), 0, 0),
                peer: SocketAddrV6::new(self.peer_address(), raw::rs_sock_peer_port(sk), 0, 0),
                interface: raw::rs_sock_bound_interface(sk),
                cookie: self.cookie(),
                inode: raw::rs_sock_i_ino(sk),
            }
        }
    }

    /// Returns whether TCP has been shut down for reading, and whether for writing.
    pub fn tcp_shutdown(&self) -> (bool, bool) {
        // SAFETY: This reads one field.
        let how = unsafe { raw::rs_sock_shutdown(self.as_raw()) };
        (how & 1 != 0, how & 2 != 0)
    }

    /// Returns the byte counts of the TCP connection. Sleeps.
    pub fn tcp_traffic(&self) -> Traffic {
        let sk = self.as_raw();
        // SAFETY: Each helper only reads fields of a TCP sock, which is locked.
        self.locked(|| unsafe {
            Traffic {
                sent: raw::rs_tcp_bytes_sent(sk),
                received: raw::rs_tcp_bytes_received(sk),
                unsent: raw::rs_tcp_unsent(sk),
                unread: raw::rs_tcp_inq(sk),
            }
        })
    }
}
