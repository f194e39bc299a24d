// SPDX-License-Identifier: GPL-2.0
/*
 * The part of ../helpers.c that tells fields.rs where a field is. Each structure here has only that
 * field, at its offset in the kernel's.
 */

#define FIELD(name, type, outer, member)                                               \
	struct rs_field_##name { char before[offsetof(struct outer, member)]; type value; }; \
	static_assert(sizeof(type) == sizeof_field(struct outer, member));             \
	static_assert(offsetof(struct rs_field_##name, value) == offsetof(struct outer, member))

FIELD(family, u16, sock, sk_family);
FIELD(protocol, u16, sock, sk_protocol);
FIELD(state, s8, sock, sk_state);
FIELD(error, int, sock, sk_err);
FIELD(error_queue_length, u32, sock, sk_error_queue.qlen);
FIELD(low_water, int, sock, sk_rcvlowat);
FIELD(peek_offset, int, sock, sk_peek_off);
FIELD(send_buffer, int, sock, sk_sndbuf);
FIELD(receive_buffer, int, sock, sk_rcvbuf);
FIELD(user_locks, u8, sock, sk_userlocks);
FIELD(send_timeout, long, sock, sk_sndtimeo);
FIELD(receive_timeout, long, sock, sk_rcvtimeo);
FIELD(backlog, u32, sock, sk_max_ack_backlog);
FIELD(queue_length, u32, sock, sk_ack_backlog);
FIELD(wait_queue, struct socket_wq *, sock, sk_wq);
FIELD(proto, struct proto *, sock, sk_prot);
FIELD(user_data, uintptr_t, sock, sk_user_data);
FIELD(user_timeout, u32, inet_connection_sock, icsk_user_timeout);
FIELD(family_ops, const struct inet_connection_sock_af_ops *, inet_connection_sock, icsk_af_ops);
const u8 RS_SNDBUF_LOCK = SOCK_SNDBUF_LOCK;
const u8 RS_RCVBUF_LOCK = SOCK_RCVBUF_LOCK;

static_assert(offsetof(struct socket_alloc, socket) == 0);
FIELD(inode_private, void *, socket_alloc, vfs_inode.i_private);
FIELD(first_waiter, uintptr_t, socket_wq, wait.head.next);
FIELD(last_waiter, uintptr_t, socket_wq, wait.head.prev);
FIELD(signals, uintptr_t, socket_wq, fasync_list);

FIELD(flags, unsigned int, msghdr, msg_flags);
FIELD(iter, struct iov_iter, msghdr, msg_iter);
FIELD(data_left, size_t, msghdr, msg_iter.count);
FIELD(control_length, size_t, msghdr, msg_controllen);
