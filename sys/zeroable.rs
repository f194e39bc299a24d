// SPDX-License-Identifier: GPL-2.0

//! The C structures that `pin_init::zeroed` may make.
//!
//! They are listed, because a derived `Zeroable` would depend on how each version of bindgen
//! spells bit fields and opaque types, and so on the user's tools and kernel configuration.

use super::raw;
use pin_init::Zeroable;

macro_rules! impl_zeroable {
    ($($name:ident)*) => {$(
        // SAFETY: bindgen builds a C structure from integers, `bool`, raw pointers and optional
        // function pointers, since we ask for no Rust enums. Zero is valid for each of those.
        unsafe impl Zeroable for raw::$name {}
    )*};
}

// Sockets and network namespaces.
impl_zeroable! {
    inet_protosw msghdr notifier_block pernet_operations proto_accept_arg read_descriptor_t rs_hop
    tcp_info tcp_zerocopy_receive wait_queue_entry
}

// Netlink and sysctls.
impl_zeroable! {
    ctl_table genl_family genl_ops netlink_dump_control nla_policy sock_diag_handler
}

// RDMA and DIBS devices.
impl_zeroable! {
    dibs_dmb ib_cq_init_attr ib_port_attr ib_qp_attr ib_qp_init_attr ib_rdma_wr ib_recv_wr
    ib_reg_wr ib_send_wr ib_sge ib_wc scatterlist
}
