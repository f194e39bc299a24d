// SPDX-License-Identifier: GPL-2.0
// generate-abi makes this file from the headers. Do not edit it.

pub const AF_SMC: u32 = 43;
pub const SOL_SMC: u32 = 286;
pub const SMCR_GENL_FAMILY_NAME: &::core::ffi::CStr = c"SMC_PNETID";
pub const SMCR_GENL_FAMILY_VERSION: u32 = 1;
pub const SMC_GENL_FAMILY_NAME: &::core::ffi::CStr = c"SMC_GEN_NETLINK";
pub const SMC_GENL_FAMILY_VERSION: u32 = 1;
pub const SMC_PCI_ID_STR_LEN: u32 = 16;
pub const SMC_MAX_HOSTNAME_LEN: u32 = 32;
pub const SMC_MAX_UEID: u32 = 4;
pub const SMC_MAX_EID_LEN: u32 = 32;
pub const SMC_LIMIT_HS: u32 = 1;
pub const SOCK_DIAG_BY_FAMILY: u32 = 20;
pub const SMC_RS_ADOPT: u32 = 257;
pub const SMC_RS_RETURN: u32 = 258;
pub const SMC_RS_INFO: u32 = 256;
pub const SMC_RS_VENDOR_ID: u32 = 152147;
pub const SMC_RS_ECE_KEY_NOTICES: u32 = 1;
pub const SMC_RS_ECE_URGENT_ECHO: u32 = 2;
pub const SMC_RS_ECE_BUNDLES: u32 = 4;
pub const SMC_RS_ECE_RETURN: u32 = 8;
pub const SMC_RS_ECE_ELASTIC_RINGS: u32 = 256;
pub const SMC_RS_ECE_LARGE_RINGS: u32 = 512;
pub const SMC_RS_MODE_SMCR: u32 = 0;
pub const SMC_RS_MODE_TCP: u32 = 1;
pub const SMC_RS_MODE_SMCD: u32 = 2;
pub const SMC_RS_REASON_CLC_MALFORMED: u32 = 2130771968;
pub const SMC_RS_REASON_CLC_TIMEOUT: u32 = 2130837504;
pub const SMC_RS_REASON_TCP_CLOSED: u32 = 2130903040;
pub const SMC_RS_REASON_BAD_CURSOR: u32 = 2130968576;
pub const SMC_RS_REASON_LINK_LOST: u32 = 2131034112;
pub const SMC_RS_REASON_FAILOVER: u32 = 2131165184;
pub const SMC_RS_REASON_BAD_MARKER: u32 = 2131361792;
pub const SMC_RS_REASON_PORT_NOT_ENABLED: u32 = 2131099648;
pub const SMC_RS_REASON_TOO_MANY_HANDSHAKES: u32 = 2131230720;
pub const SMC_RS_REASON_OPTION_MIRRORED: u32 = 2131296256;
pub const SMC_RS_REASON_MEMORY_LIMIT: u32 = 2131755008;
pub const SMC_RS_REASON_LINK_GROUP_LIMIT: u32 = 2131820544;
pub const SMC_RS_REASON_OTHER_PATH: u32 = 2131886080;
pub const SMC_RS_REASON_PEER_FAILED: u32 = 2131951616;
pub const SMC_RS_REASON_SIMULTANEOUS_OPEN: u32 = 2132017152;
pub const SMC_RS_REASON_EXCLUDED: u32 = 2132082688;
pub const SMC_RS_REASON_UNLOADING: u32 = 2132148224;
pub const SMC_RS_REASON_ROCE_VERSION: u32 = 2132213760;
pub const SMC_RS_REASON_RETURN_DRAINED: u32 = 2132803584;
pub const SMC_RS_REASON_RETURN_OPTION: u32 = 2132869120;
pub const SMC_RS_REASON_RETURN_BY_PEER: u32 = 2132934656;
pub const SMC_RS_REASON_RETURN_LINK_LOST: u32 = 2133000192;
pub const SMC_RS_REASON_RETURN_IPSEC: u32 = 2133065728;
pub const SMC_RS_DIAG_EXT: u32 = 128;
pub const SMC_RS_DIAG_STREAM: u32 = 256;
pub const SMC_RS_GEN_MEMORY: u32 = 256;
pub const SMC_RS_NLA_MEMORY_IN_USE: u32 = 1;
pub const SMC_RS_NLA_MEMORY_CACHED: u32 = 2;
pub const SMC_RS_NLA_MEMORY_LIMIT: u32 = 3;
pub const SMC_RS_GEN_OPEN: u32 = 257;
pub const SMC_RS_NLA_OPEN_SMCR: u32 = 1;
pub const SMC_RS_NLA_OPEN_SMCD: u32 = 2;
pub const SMC_RS_GEN_RETURNED: u32 = 258;
pub const SMC_RS_GEN_ABORTED: u32 = 259;
pub const SMC_RS_NLA_ENDED_REASON: u32 = 1;
pub const SMC_RS_NLA_ENDED_COUNT: u32 = 2;
pub const SMC_RS_NLA_SYS_KERNEL: u32 = 256;
pub const SMC_RS_KERNEL_INFINIBAND: u32 = 1;
pub const SMC_RS_KERNEL_DIBS: u32 = 2;
pub const SMC_RS_KERNEL_SMC_OPTION: u32 = 4;
pub const SMC_RS_NLA_FBACK_COUNT: u32 = 256;
pub const SMC_RS_NLA_LGR_ECE: u32 = 256;
pub const SMC_RS_NLA_ALL_DEVICES: u32 = 2;
pub const SMC_RS_NLA_DEV_NAME: u32 = 256;
pub const SMC_RS_NLA_DEV_GID: u32 = 257;
pub const SMC_RS_NLA_DEV_UNUSABLE: u32 = 258;
pub const SMC_RS_NLA_DEV_FAILED_COMPLETIONS: u32 = 259;
pub const SMC_RS_NLA_DEV_QUEUE_PAIR_EVENTS: u32 = 260;
pub const SMC_RS_NLA_DEV_FAILED_MAPPINGS: u32 = 261;
pub const SMC_RS_UNUSABLE_NOT_ROCE: u32 = 1;
pub const SMC_RS_UNUSABLE_NO_QUEUE_PAIRS: u32 = 2;
pub const SMC_RS_UNUSABLE_NO_FAST_REGISTRATION: u32 = 3;
pub const SMC_RS_UNUSABLE_PAGE_SIZE: u32 = 4;
pub const SMC_RS_UNUSABLE_SHORT_QUEUES: u32 = 5;
pub const SMC_RS_NETLINK_DRAIN: u32 = 128;
pub const SMC_RS_NETLINK_UNLOAD: u32 = 129;
pub const SMC_RS_NLA_DRAIN_BEGIN: u32 = 1;
pub const SMC_RS_NLA_DRAIN_PORTS: u32 = 2;
pub const SMC_RS_NLA_PENDING_CAUSE: u32 = 1;
pub const SMC_RS_NLA_PENDING_INODE: u32 = 2;
pub const SMC_RS_NLA_PENDING_NETNS: u32 = 3;
pub const SMC_RS_NLA_PENDING_ADDRESS: u32 = 4;
pub const SMC_RS_NLA_PENDING_PORT: u32 = 5;
pub const SMC_RS_NLA_PENDING_PEER_ADDRESS: u32 = 6;
pub const SMC_RS_NLA_PENDING_PEER_PORT: u32 = 7;
pub const SMC_RS_NLA_DRAIN_BEGUN: u32 = 8;
pub const SMC_RS_PENDING_PEER_CANNOT: u32 = 1;
pub const SMC_RS_PENDING_NO_FILE: u32 = 2;
pub const SMC_RS_PENDING_RETURNING: u32 = 3;
pub const SMC_RS_PENDING_HANDSHAKE: u32 = 4;
pub const SMC_RS_PENDING_NOT_ACCEPTED: u32 = 5;
pub const SMC_RS_PENDING_IN_CALL: u32 = 6;
pub type __u8 = ::core::ffi::c_uchar;
pub type __u16 = ::core::ffi::c_ushort;
pub type __u32 = ::core::ffi::c_uint;
pub type __u64 = ::core::ffi::c_ulonglong;
pub type __be16 = __u16;
pub type __be32 = __u32;
pub const IPPROTO_IP: _bindgen_ty_4 = 0;
pub const IPPROTO_ICMP: _bindgen_ty_4 = 1;
pub const IPPROTO_IGMP: _bindgen_ty_4 = 2;
pub const IPPROTO_IPIP: _bindgen_ty_4 = 4;
pub const IPPROTO_TCP: _bindgen_ty_4 = 6;
pub const IPPROTO_EGP: _bindgen_ty_4 = 8;
pub const IPPROTO_PUP: _bindgen_ty_4 = 12;
pub const IPPROTO_UDP: _bindgen_ty_4 = 17;
pub const IPPROTO_IDP: _bindgen_ty_4 = 22;
pub const IPPROTO_TP: _bindgen_ty_4 = 29;
pub const IPPROTO_DCCP: _bindgen_ty_4 = 33;
pub const IPPROTO_IPV6: _bindgen_ty_4 = 41;
pub const IPPROTO_RSVP: _bindgen_ty_4 = 46;
pub const IPPROTO_GRE: _bindgen_ty_4 = 47;
pub const IPPROTO_ESP: _bindgen_ty_4 = 50;
pub const IPPROTO_AH: _bindgen_ty_4 = 51;
pub const IPPROTO_MTP: _bindgen_ty_4 = 92;
pub const IPPROTO_BEETPH: _bindgen_ty_4 = 94;
pub const IPPROTO_ENCAP: _bindgen_ty_4 = 98;
pub const IPPROTO_PIM: _bindgen_ty_4 = 103;
pub const IPPROTO_COMP: _bindgen_ty_4 = 108;
pub const IPPROTO_L2TP: _bindgen_ty_4 = 115;
pub const IPPROTO_SCTP: _bindgen_ty_4 = 132;
pub const IPPROTO_UDPLITE: _bindgen_ty_4 = 136;
pub const IPPROTO_MPLS: _bindgen_ty_4 = 137;
pub const IPPROTO_ETHERNET: _bindgen_ty_4 = 143;
pub const IPPROTO_RAW: _bindgen_ty_4 = 255;
pub const IPPROTO_SMC: _bindgen_ty_4 = 256;
pub const IPPROTO_MPTCP: _bindgen_ty_4 = 262;
pub const IPPROTO_MAX: _bindgen_ty_4 = 263;
pub type _bindgen_ty_4 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct inet_diag_sockid {
    pub idiag_sport: __be16,
    pub idiag_dport: __be16,
    pub idiag_src: [__be32; 4usize],
    pub idiag_dst: [__be32; 4usize],
    pub idiag_if: __u32,
    pub idiag_cookie: [__u32; 2usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct inet_diag_req_v2 {
    pub sdiag_family: __u8,
    pub sdiag_protocol: __u8,
    pub idiag_ext: __u8,
    pub pad: __u8,
    pub idiag_states: __u32,
    pub id: inet_diag_sockid,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct inet_diag_msg {
    pub idiag_family: __u8,
    pub idiag_state: __u8,
    pub idiag_timer: __u8,
    pub idiag_retrans: __u8,
    pub id: inet_diag_sockid,
    pub idiag_expires: __u32,
    pub idiag_rqueue: __u32,
    pub idiag_wqueue: __u32,
    pub idiag_uid: __u32,
    pub idiag_inode: __u32,
}
pub const SMC_PNETID_UNSPEC: _bindgen_ty_9 = 0;
pub const SMC_PNETID_NAME: _bindgen_ty_9 = 1;
pub const SMC_PNETID_ETHNAME: _bindgen_ty_9 = 2;
pub const SMC_PNETID_IBNAME: _bindgen_ty_9 = 3;
pub const SMC_PNETID_IBPORT: _bindgen_ty_9 = 4;
pub const __SMC_PNETID_MAX: _bindgen_ty_9 = 5;
pub const SMC_PNETID_MAX: _bindgen_ty_9 = 4;
pub type _bindgen_ty_9 = ::core::ffi::c_uint;
pub const SMC_PNETID_GET: _bindgen_ty_10 = 1;
pub const SMC_PNETID_ADD: _bindgen_ty_10 = 2;
pub const SMC_PNETID_DEL: _bindgen_ty_10 = 3;
pub const SMC_PNETID_FLUSH: _bindgen_ty_10 = 4;
pub type _bindgen_ty_10 = ::core::ffi::c_uint;
pub const SMC_NETLINK_GET_SYS_INFO: _bindgen_ty_11 = 1;
pub const SMC_NETLINK_GET_LGR_SMCR: _bindgen_ty_11 = 2;
pub const SMC_NETLINK_GET_LINK_SMCR: _bindgen_ty_11 = 3;
pub const SMC_NETLINK_GET_LGR_SMCD: _bindgen_ty_11 = 4;
pub const SMC_NETLINK_GET_DEV_SMCD: _bindgen_ty_11 = 5;
pub const SMC_NETLINK_GET_DEV_SMCR: _bindgen_ty_11 = 6;
pub const SMC_NETLINK_GET_STATS: _bindgen_ty_11 = 7;
pub const SMC_NETLINK_GET_FBACK_STATS: _bindgen_ty_11 = 8;
pub const SMC_NETLINK_DUMP_UEID: _bindgen_ty_11 = 9;
pub const SMC_NETLINK_ADD_UEID: _bindgen_ty_11 = 10;
pub const SMC_NETLINK_REMOVE_UEID: _bindgen_ty_11 = 11;
pub const SMC_NETLINK_FLUSH_UEID: _bindgen_ty_11 = 12;
pub const SMC_NETLINK_DUMP_SEID: _bindgen_ty_11 = 13;
pub const SMC_NETLINK_ENABLE_SEID: _bindgen_ty_11 = 14;
pub const SMC_NETLINK_DISABLE_SEID: _bindgen_ty_11 = 15;
pub const SMC_NETLINK_DUMP_HS_LIMITATION: _bindgen_ty_11 = 16;
pub const SMC_NETLINK_ENABLE_HS_LIMITATION: _bindgen_ty_11 = 17;
pub const SMC_NETLINK_DISABLE_HS_LIMITATION: _bindgen_ty_11 = 18;
pub type _bindgen_ty_11 = ::core::ffi::c_uint;
pub const SMC_GEN_UNSPEC: _bindgen_ty_12 = 0;
pub const SMC_GEN_SYS_INFO: _bindgen_ty_12 = 1;
pub const SMC_GEN_LGR_SMCR: _bindgen_ty_12 = 2;
pub const SMC_GEN_LINK_SMCR: _bindgen_ty_12 = 3;
pub const SMC_GEN_LGR_SMCD: _bindgen_ty_12 = 4;
pub const SMC_GEN_DEV_SMCD: _bindgen_ty_12 = 5;
pub const SMC_GEN_DEV_SMCR: _bindgen_ty_12 = 6;
pub const SMC_GEN_STATS: _bindgen_ty_12 = 7;
pub const SMC_GEN_FBACK_STATS: _bindgen_ty_12 = 8;
pub const __SMC_GEN_MAX: _bindgen_ty_12 = 9;
pub const SMC_GEN_MAX: _bindgen_ty_12 = 8;
pub type _bindgen_ty_12 = ::core::ffi::c_uint;
pub const SMC_NLA_SYS_UNSPEC: _bindgen_ty_13 = 0;
pub const SMC_NLA_SYS_VER: _bindgen_ty_13 = 1;
pub const SMC_NLA_SYS_REL: _bindgen_ty_13 = 2;
pub const SMC_NLA_SYS_IS_ISM_V2: _bindgen_ty_13 = 3;
pub const SMC_NLA_SYS_LOCAL_HOST: _bindgen_ty_13 = 4;
pub const SMC_NLA_SYS_SEID: _bindgen_ty_13 = 5;
pub const SMC_NLA_SYS_IS_SMCR_V2: _bindgen_ty_13 = 6;
pub const __SMC_NLA_SYS_MAX: _bindgen_ty_13 = 7;
pub const SMC_NLA_SYS_MAX: _bindgen_ty_13 = 6;
pub type _bindgen_ty_13 = ::core::ffi::c_uint;
pub const SMC_NLA_LGR_V2_VER: _bindgen_ty_14 = 0;
pub const SMC_NLA_LGR_V2_REL: _bindgen_ty_14 = 1;
pub const SMC_NLA_LGR_V2_OS: _bindgen_ty_14 = 2;
pub const SMC_NLA_LGR_V2_NEG_EID: _bindgen_ty_14 = 3;
pub const SMC_NLA_LGR_V2_PEER_HOST: _bindgen_ty_14 = 4;
pub const __SMC_NLA_LGR_V2_MAX: _bindgen_ty_14 = 5;
pub const SMC_NLA_LGR_V2_MAX: _bindgen_ty_14 = 4;
pub type _bindgen_ty_14 = ::core::ffi::c_uint;
pub const SMC_NLA_LGR_R_V2_UNSPEC: _bindgen_ty_15 = 0;
pub const SMC_NLA_LGR_R_V2_DIRECT: _bindgen_ty_15 = 1;
pub const SMC_NLA_LGR_R_V2_MAX_CONNS: _bindgen_ty_15 = 2;
pub const SMC_NLA_LGR_R_V2_MAX_LINKS: _bindgen_ty_15 = 3;
pub const __SMC_NLA_LGR_R_V2_MAX: _bindgen_ty_15 = 4;
pub const SMC_NLA_LGR_R_V2_MAX: _bindgen_ty_15 = 3;
pub type _bindgen_ty_15 = ::core::ffi::c_uint;
pub const SMC_NLA_LGR_R_UNSPEC: _bindgen_ty_16 = 0;
pub const SMC_NLA_LGR_R_ID: _bindgen_ty_16 = 1;
pub const SMC_NLA_LGR_R_ROLE: _bindgen_ty_16 = 2;
pub const SMC_NLA_LGR_R_TYPE: _bindgen_ty_16 = 3;
pub const SMC_NLA_LGR_R_PNETID: _bindgen_ty_16 = 4;
pub const SMC_NLA_LGR_R_VLAN_ID: _bindgen_ty_16 = 5;
pub const SMC_NLA_LGR_R_CONNS_NUM: _bindgen_ty_16 = 6;
pub const SMC_NLA_LGR_R_V2_COMMON: _bindgen_ty_16 = 7;
pub const SMC_NLA_LGR_R_V2: _bindgen_ty_16 = 8;
pub const SMC_NLA_LGR_R_NET_COOKIE: _bindgen_ty_16 = 9;
pub const SMC_NLA_LGR_R_PAD: _bindgen_ty_16 = 10;
pub const SMC_NLA_LGR_R_BUF_TYPE: _bindgen_ty_16 = 11;
pub const SMC_NLA_LGR_R_SNDBUF_ALLOC: _bindgen_ty_16 = 12;
pub const SMC_NLA_LGR_R_RMB_ALLOC: _bindgen_ty_16 = 13;
pub const __SMC_NLA_LGR_R_MAX: _bindgen_ty_16 = 14;
pub const SMC_NLA_LGR_R_MAX: _bindgen_ty_16 = 13;
pub type _bindgen_ty_16 = ::core::ffi::c_uint;
pub const SMC_NLA_LINK_UNSPEC: _bindgen_ty_17 = 0;
pub const SMC_NLA_LINK_ID: _bindgen_ty_17 = 1;
pub const SMC_NLA_LINK_IB_DEV: _bindgen_ty_17 = 2;
pub const SMC_NLA_LINK_IB_PORT: _bindgen_ty_17 = 3;
pub const SMC_NLA_LINK_GID: _bindgen_ty_17 = 4;
pub const SMC_NLA_LINK_PEER_GID: _bindgen_ty_17 = 5;
pub const SMC_NLA_LINK_CONN_CNT: _bindgen_ty_17 = 6;
pub const SMC_NLA_LINK_NET_DEV: _bindgen_ty_17 = 7;
pub const SMC_NLA_LINK_UID: _bindgen_ty_17 = 8;
pub const SMC_NLA_LINK_PEER_UID: _bindgen_ty_17 = 9;
pub const SMC_NLA_LINK_STATE: _bindgen_ty_17 = 10;
pub const __SMC_NLA_LINK_MAX: _bindgen_ty_17 = 11;
pub const SMC_NLA_LINK_MAX: _bindgen_ty_17 = 10;
pub type _bindgen_ty_17 = ::core::ffi::c_uint;
pub const SMC_NLA_LGR_D_UNSPEC: _bindgen_ty_18 = 0;
pub const SMC_NLA_LGR_D_ID: _bindgen_ty_18 = 1;
pub const SMC_NLA_LGR_D_GID: _bindgen_ty_18 = 2;
pub const SMC_NLA_LGR_D_PEER_GID: _bindgen_ty_18 = 3;
pub const SMC_NLA_LGR_D_VLAN_ID: _bindgen_ty_18 = 4;
pub const SMC_NLA_LGR_D_CONNS_NUM: _bindgen_ty_18 = 5;
pub const SMC_NLA_LGR_D_PNETID: _bindgen_ty_18 = 6;
pub const SMC_NLA_LGR_D_CHID: _bindgen_ty_18 = 7;
pub const SMC_NLA_LGR_D_PAD: _bindgen_ty_18 = 8;
pub const SMC_NLA_LGR_D_V2_COMMON: _bindgen_ty_18 = 9;
pub const SMC_NLA_LGR_D_EXT_GID: _bindgen_ty_18 = 10;
pub const SMC_NLA_LGR_D_PEER_EXT_GID: _bindgen_ty_18 = 11;
pub const SMC_NLA_LGR_D_SNDBUF_ALLOC: _bindgen_ty_18 = 12;
pub const SMC_NLA_LGR_D_DMB_ALLOC: _bindgen_ty_18 = 13;
pub const __SMC_NLA_LGR_D_MAX: _bindgen_ty_18 = 14;
pub const SMC_NLA_LGR_D_MAX: _bindgen_ty_18 = 13;
pub type _bindgen_ty_18 = ::core::ffi::c_uint;
pub const SMC_NLA_DEV_PORT_UNSPEC: _bindgen_ty_19 = 0;
pub const SMC_NLA_DEV_PORT_PNET_USR: _bindgen_ty_19 = 1;
pub const SMC_NLA_DEV_PORT_PNETID: _bindgen_ty_19 = 2;
pub const SMC_NLA_DEV_PORT_NETDEV: _bindgen_ty_19 = 3;
pub const SMC_NLA_DEV_PORT_STATE: _bindgen_ty_19 = 4;
pub const SMC_NLA_DEV_PORT_VALID: _bindgen_ty_19 = 5;
pub const SMC_NLA_DEV_PORT_LNK_CNT: _bindgen_ty_19 = 6;
pub const __SMC_NLA_DEV_PORT_MAX: _bindgen_ty_19 = 7;
pub const SMC_NLA_DEV_PORT_MAX: _bindgen_ty_19 = 6;
pub type _bindgen_ty_19 = ::core::ffi::c_uint;
pub const SMC_NLA_DEV_UNSPEC: _bindgen_ty_20 = 0;
pub const SMC_NLA_DEV_USE_CNT: _bindgen_ty_20 = 1;
pub const SMC_NLA_DEV_IS_CRIT: _bindgen_ty_20 = 2;
pub const SMC_NLA_DEV_PCI_FID: _bindgen_ty_20 = 3;
pub const SMC_NLA_DEV_PCI_CHID: _bindgen_ty_20 = 4;
pub const SMC_NLA_DEV_PCI_VENDOR: _bindgen_ty_20 = 5;
pub const SMC_NLA_DEV_PCI_DEVICE: _bindgen_ty_20 = 6;
pub const SMC_NLA_DEV_PCI_ID: _bindgen_ty_20 = 7;
pub const SMC_NLA_DEV_PORT: _bindgen_ty_20 = 8;
pub const SMC_NLA_DEV_PORT2: _bindgen_ty_20 = 9;
pub const SMC_NLA_DEV_IB_NAME: _bindgen_ty_20 = 10;
pub const __SMC_NLA_DEV_MAX: _bindgen_ty_20 = 11;
pub const SMC_NLA_DEV_MAX: _bindgen_ty_20 = 10;
pub type _bindgen_ty_20 = ::core::ffi::c_uint;
pub const SMC_NLA_STATS_PLOAD_PAD: _bindgen_ty_21 = 0;
pub const SMC_NLA_STATS_PLOAD_8K: _bindgen_ty_21 = 1;
pub const SMC_NLA_STATS_PLOAD_16K: _bindgen_ty_21 = 2;
pub const SMC_NLA_STATS_PLOAD_32K: _bindgen_ty_21 = 3;
pub const SMC_NLA_STATS_PLOAD_64K: _bindgen_ty_21 = 4;
pub const SMC_NLA_STATS_PLOAD_128K: _bindgen_ty_21 = 5;
pub const SMC_NLA_STATS_PLOAD_256K: _bindgen_ty_21 = 6;
pub const SMC_NLA_STATS_PLOAD_512K: _bindgen_ty_21 = 7;
pub const SMC_NLA_STATS_PLOAD_1024K: _bindgen_ty_21 = 8;
pub const SMC_NLA_STATS_PLOAD_G_1024K: _bindgen_ty_21 = 9;
pub const __SMC_NLA_STATS_PLOAD_MAX: _bindgen_ty_21 = 10;
pub const SMC_NLA_STATS_PLOAD_MAX: _bindgen_ty_21 = 9;
pub type _bindgen_ty_21 = ::core::ffi::c_uint;
pub const SMC_NLA_STATS_RMB_PAD: _bindgen_ty_22 = 0;
pub const SMC_NLA_STATS_RMB_SIZE_SM_PEER_CNT: _bindgen_ty_22 = 1;
pub const SMC_NLA_STATS_RMB_SIZE_SM_CNT: _bindgen_ty_22 = 2;
pub const SMC_NLA_STATS_RMB_FULL_PEER_CNT: _bindgen_ty_22 = 3;
pub const SMC_NLA_STATS_RMB_FULL_CNT: _bindgen_ty_22 = 4;
pub const SMC_NLA_STATS_RMB_REUSE_CNT: _bindgen_ty_22 = 5;
pub const SMC_NLA_STATS_RMB_ALLOC_CNT: _bindgen_ty_22 = 6;
pub const SMC_NLA_STATS_RMB_DGRADE_CNT: _bindgen_ty_22 = 7;
pub const __SMC_NLA_STATS_RMB_MAX: _bindgen_ty_22 = 8;
pub const SMC_NLA_STATS_RMB_MAX: _bindgen_ty_22 = 7;
pub type _bindgen_ty_22 = ::core::ffi::c_uint;
pub const SMC_NLA_STATS_T_PAD: _bindgen_ty_23 = 0;
pub const SMC_NLA_STATS_T_TX_RMB_SIZE: _bindgen_ty_23 = 1;
pub const SMC_NLA_STATS_T_RX_RMB_SIZE: _bindgen_ty_23 = 2;
pub const SMC_NLA_STATS_T_TXPLOAD_SIZE: _bindgen_ty_23 = 3;
pub const SMC_NLA_STATS_T_RXPLOAD_SIZE: _bindgen_ty_23 = 4;
pub const SMC_NLA_STATS_T_TX_RMB_STATS: _bindgen_ty_23 = 5;
pub const SMC_NLA_STATS_T_RX_RMB_STATS: _bindgen_ty_23 = 6;
pub const SMC_NLA_STATS_T_CLNT_V1_SUCC: _bindgen_ty_23 = 7;
pub const SMC_NLA_STATS_T_CLNT_V2_SUCC: _bindgen_ty_23 = 8;
pub const SMC_NLA_STATS_T_SRV_V1_SUCC: _bindgen_ty_23 = 9;
pub const SMC_NLA_STATS_T_SRV_V2_SUCC: _bindgen_ty_23 = 10;
pub const SMC_NLA_STATS_T_SENDPAGE_CNT: _bindgen_ty_23 = 11;
pub const SMC_NLA_STATS_T_SPLICE_CNT: _bindgen_ty_23 = 12;
pub const SMC_NLA_STATS_T_CORK_CNT: _bindgen_ty_23 = 13;
pub const SMC_NLA_STATS_T_NDLY_CNT: _bindgen_ty_23 = 14;
pub const SMC_NLA_STATS_T_URG_DATA_CNT: _bindgen_ty_23 = 15;
pub const SMC_NLA_STATS_T_RX_BYTES: _bindgen_ty_23 = 16;
pub const SMC_NLA_STATS_T_TX_BYTES: _bindgen_ty_23 = 17;
pub const SMC_NLA_STATS_T_RX_CNT: _bindgen_ty_23 = 18;
pub const SMC_NLA_STATS_T_TX_CNT: _bindgen_ty_23 = 19;
pub const SMC_NLA_STATS_T_RX_RMB_USAGE: _bindgen_ty_23 = 20;
pub const SMC_NLA_STATS_T_TX_RMB_USAGE: _bindgen_ty_23 = 21;
pub const __SMC_NLA_STATS_T_MAX: _bindgen_ty_23 = 22;
pub const SMC_NLA_STATS_T_MAX: _bindgen_ty_23 = 21;
pub type _bindgen_ty_23 = ::core::ffi::c_uint;
pub const SMC_NLA_STATS_PAD: _bindgen_ty_24 = 0;
pub const SMC_NLA_STATS_SMCD_TECH: _bindgen_ty_24 = 1;
pub const SMC_NLA_STATS_SMCR_TECH: _bindgen_ty_24 = 2;
pub const SMC_NLA_STATS_CLNT_HS_ERR_CNT: _bindgen_ty_24 = 3;
pub const SMC_NLA_STATS_SRV_HS_ERR_CNT: _bindgen_ty_24 = 4;
pub const __SMC_NLA_STATS_MAX: _bindgen_ty_24 = 5;
pub const SMC_NLA_STATS_MAX: _bindgen_ty_24 = 4;
pub type _bindgen_ty_24 = ::core::ffi::c_uint;
pub const SMC_NLA_FBACK_STATS_PAD: _bindgen_ty_25 = 0;
pub const SMC_NLA_FBACK_STATS_TYPE: _bindgen_ty_25 = 1;
pub const SMC_NLA_FBACK_STATS_SRV_CNT: _bindgen_ty_25 = 2;
pub const SMC_NLA_FBACK_STATS_CLNT_CNT: _bindgen_ty_25 = 3;
pub const SMC_NLA_FBACK_STATS_RSN_CODE: _bindgen_ty_25 = 4;
pub const SMC_NLA_FBACK_STATS_RSN_CNT: _bindgen_ty_25 = 5;
pub const __SMC_NLA_FBACK_STATS_MAX: _bindgen_ty_25 = 6;
pub const SMC_NLA_FBACK_STATS_MAX: _bindgen_ty_25 = 5;
pub type _bindgen_ty_25 = ::core::ffi::c_uint;
pub const SMC_NLA_EID_TABLE_UNSPEC: _bindgen_ty_26 = 0;
pub const SMC_NLA_EID_TABLE_ENTRY: _bindgen_ty_26 = 1;
pub const __SMC_NLA_EID_TABLE_MAX: _bindgen_ty_26 = 2;
pub const SMC_NLA_EID_TABLE_MAX: _bindgen_ty_26 = 1;
pub type _bindgen_ty_26 = ::core::ffi::c_uint;
pub const SMC_NLA_SEID_UNSPEC: _bindgen_ty_27 = 0;
pub const SMC_NLA_SEID_ENTRY: _bindgen_ty_27 = 1;
pub const SMC_NLA_SEID_ENABLED: _bindgen_ty_27 = 2;
pub const __SMC_NLA_SEID_TABLE_MAX: _bindgen_ty_27 = 3;
pub const SMC_NLA_SEID_TABLE_MAX: _bindgen_ty_27 = 2;
pub type _bindgen_ty_27 = ::core::ffi::c_uint;
pub const SMC_NLA_HS_LIMITATION_UNSPEC: _bindgen_ty_28 = 0;
pub const SMC_NLA_HS_LIMITATION_ENABLED: _bindgen_ty_28 = 1;
pub const __SMC_NLA_HS_LIMITATION_MAX: _bindgen_ty_28 = 2;
pub const SMC_NLA_HS_LIMITATION_MAX: _bindgen_ty_28 = 1;
pub type _bindgen_ty_28 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_req {
    pub diag_family: __u8,
    pub pad: [__u8; 2usize],
    pub diag_ext: __u8,
    pub id: inet_diag_sockid,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_msg {
    pub diag_family: __u8,
    pub diag_state: __u8,
    pub __bindgen_anon_1: smc_diag_msg__bindgen_ty_1,
    pub diag_shutdown: __u8,
    pub id: inet_diag_sockid,
    pub diag_uid: __u32,
    pub diag_inode: __u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union smc_diag_msg__bindgen_ty_1 {
    pub diag_mode: __u8,
    pub diag_fallback: __u8,
}
pub const SMC_DIAG_MODE_SMCR: _bindgen_ty_31 = 0;
pub const SMC_DIAG_MODE_FALLBACK_TCP: _bindgen_ty_31 = 1;
pub const SMC_DIAG_MODE_SMCD: _bindgen_ty_31 = 2;
pub type _bindgen_ty_31 = ::core::ffi::c_uint;
pub const SMC_DIAG_NONE: _bindgen_ty_32 = 0;
pub const SMC_DIAG_CONNINFO: _bindgen_ty_32 = 1;
pub const SMC_DIAG_LGRINFO: _bindgen_ty_32 = 2;
pub const SMC_DIAG_SHUTDOWN: _bindgen_ty_32 = 3;
pub const SMC_DIAG_DMBINFO: _bindgen_ty_32 = 4;
pub const SMC_DIAG_FALLBACK: _bindgen_ty_32 = 5;
pub const __SMC_DIAG_MAX: _bindgen_ty_32 = 6;
pub type _bindgen_ty_32 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_cursor {
    pub reserved: __u16,
    pub wrap: __u16,
    pub count: __u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_conninfo {
    pub token: __u32,
    pub sndbuf_size: __u32,
    pub rmbe_size: __u32,
    pub peer_rmbe_size: __u32,
    pub rx_prod: smc_diag_cursor,
    pub rx_cons: smc_diag_cursor,
    pub tx_prod: smc_diag_cursor,
    pub tx_cons: smc_diag_cursor,
    pub rx_prod_flags: __u8,
    pub rx_conn_state_flags: __u8,
    pub tx_prod_flags: __u8,
    pub tx_conn_state_flags: __u8,
    pub tx_prep: smc_diag_cursor,
    pub tx_sent: smc_diag_cursor,
    pub tx_fin: smc_diag_cursor,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_linkinfo {
    pub link_id: __u8,
    pub ibname: [__u8; 64usize],
    pub ibport: __u8,
    pub gid: [__u8; 40usize],
    pub peer_gid: [__u8; 40usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_lgrinfo {
    pub lnk: [smc_diag_linkinfo; 1usize],
    pub role: __u8,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_diag_fallback {
    pub reason: __u32,
    pub peer_diagnosis: __u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_rs_info {
    pub mode: __u32,
    pub fallback_reason: __u32,
    pub peer_diagnosis: __u32,
    pub vendor_id: __u32,
    pub attr_mod: __u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct smc_rs_diag_stream {
    pub bytes_sent: __u64,
    pub bytes_received: __u64,
    pub unread: __u32,
    pub unsent: __u32,
    pub vendor_id: __u32,
    pub attr_mod: __u32,
    pub family: __u32,
    pub reserved: __u32,
}
