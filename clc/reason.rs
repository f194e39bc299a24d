// SPDX-License-Identifier: GPL-2.0

//! The reasons why a connection doesn't use SMC, or has stopped using it.
//!
//! smcctl includes this file, and shows the texts to users.

/// A Decline's diagnosis code (RFC 7609, appendix A.2.5).
///
/// The values are those of Linux's C module. A peer may send any other value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason(pub u32);

macro_rules! reasons {
    ($($name:ident = $code:literal: $text:literal,)*) => {
        impl Reason {
            $(#[doc = $text] pub const $name: Reason = Reason($code);)*

            /// Returns the reason in words, for a log.
            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                    _ => "unknown reason",
                }
            }
        }
    };
}

reasons! {
    NONE = 0: "no reason",
    MEMORY = 0x0101_0000: "out of memory",
    LINK_TIMEOUT = 0x0201_0000: "the link was not confirmed in time",
    ADD_LINK_TIMEOUT = 0x0202_0000: "a second link was not added in time",
    CONFIGURATION = 0x0300_0000: "the host is not set up for SMC",
    PEER_NOT_SMC = 0x0301_0000: "the peer does not offer SMC",
    IPSEC = 0x0302_0000: "an IPsec policy covers the socket",
    NO_DEVICE = 0x0303_0000: "no ISM or RDMA device",
    NO_ISM_DEVICE = 0x0303_0001: "no ISM device reaches the peer",
    NO_RDMA_DEVICE = 0x0303_0002: "no RDMA device reaches the peer",
    ISM_LACKS_V2 = 0x0303_0003: "the ISM device cannot do version 2",
    NO_V2_EXTENSION = 0x0303_0004: "the Proposal lacks its version 2 part",
    NO_ISM_EXTENSION = 0x0303_0005: "the Proposal lacks its SMC-D version 2 part",
    NO_SYSTEM_EID = 0x0303_0006: "the Proposal lacks a system EID",
    NO_ISM_V2_DEVICE = 0x0303_0007: "no ISM device shares a fabric with the peer",
    NO_COMMON_EID = 0x0303_0008: "the hosts have no EID in common",
    RELEASE = 0x0303_0009: "the hosts disagree on the release",
    MAX_CONNECTIONS = 0x0303_000a: "the hosts disagree on connections per link group",
    MAX_LINKS = 0x0303_000b: "the hosts disagree on links per link group",
    TYPE_MISMATCH = 0x0304_0000: "the peer chose a transport that was not offered",
    EYE_CATCHER = 0x0305_0000: "the peer's buffers start with an eye catcher",
    OPTION_UNSUPPORTED = 0x0306_0000: "a socket option needs plain TCP",
    DIFFERENT_SUBNET = 0x0307_0000: "the hosts are in different subnets",
    VLAN_UNKNOWN = 0x0308_0000: "the interface's VLAN is unknown",
    VLAN_REFUSED = 0x0309_0000: "the ISM device refused the VLAN",
    NO_ACTIVE_LINK = 0x030a_0000: "the link group has no working link",
    UNKNOWN_LINK = 0x030b_0000: "the server named an unknown link",
    VERSION_MISMATCH = 0x030c_0000: "the hosts disagree on the version",
    TOO_MANY_DMBS = 0x030d_0000: "the ISM device has no buffer left",
    NO_ROUTE = 0x030e_0000: "no route to the peer's RDMA port",
    ROUTE_MISMATCH = 0x030f_0000: "the hosts disagree on whether a router is between them",
    OUT_OF_SYNC = 0x0400_0000: "only one host knows the link group",
    PEER_DECLINED = 0x0500_0000: "the peer declined",
    INTERNAL = 0x0999_0000: "internal error",
    BAD_TOKEN = 0x0999_0001: "the peer's buffer cannot be addressed",
    LINK_NOT_READY = 0x0999_0002: "the queue pair could not be connected",
    REGISTRATION = 0x0999_0003: "a buffer could not be registered",

    // The codes from here on are this module's own. These end a connection, so no Decline carries
    // them.
    CLC_MALFORMED = 0x7f01_0000: "malformed or unexpected handshake message",
    CLC_TIMEOUT = 0x7f02_0000: "the handshake timed out",
    TCP_CLOSED = 0x7f03_0000: "the TCP connection ended",
    BAD_CURSOR = 0x7f04_0000: "the peer sent a cursor out of range",
    LINK_LOST = 0x7f05_0000: "the link was lost",
    FAILOVER = 0x7f07_0000: "bytes were lost as the connection moved to another link",
    BAD_MARKER = 0x7f0a_0000: "the peer did not continue its stream on TCP where it had stopped",

    // These say why a SYN offered no SMC.
    PORT_NOT_ENABLED = 0x7f06_0000: "the port is not among those enabled",
    TOO_MANY_HANDSHAKES = 0x7f08_0000: "the listener has too many handshakes pending",
    OPTION_MIRRORED = 0x7f09_0000: "the peer echoes TCP options that it does not know",

    // A Decline carries these.
    MEMORY_LIMIT = 0x7f10_0000: "the host's buffers have reached their limit",
    LINK_GROUP_LIMIT = 0x7f11_0000: "too many link groups, with this peer or in all",
    OTHER_PATH = 0x7f12_0000: "RDMA would not take the path of TCP's packets",
    PEER_FAILED = 0x7f13_0000: "SMC with this peer has failed a short while ago",
    SIMULTANEOUS_OPEN = 0x7f14_0000: "both ends connected at once, so neither is the server",
    EXCLUDED = 0x7f15_0000: "the port or the peer is excluded",
    UNLOADING = 0x7f16_0000: "the module is about to be unloaded",
    ROCE_VERSION = 0x7f17_0000: "the two adapters have no version of RoCE in common",

    // These say why a connection has returned to TCP.
    RETURN_DRAINED = 0x7f20_0000: "returned to TCP by an administrator",
    RETURN_OPTION = 0x7f21_0000: "returned to TCP for a socket option",
    RETURN_BY_PEER = 0x7f22_0000: "returned to TCP by the peer",
    RETURN_LINK_LOST = 0x7f23_0000: "returned to TCP when the link was lost",
    RETURN_IPSEC = 0x7f24_0000: "returned to TCP for a new IPsec policy",
}
