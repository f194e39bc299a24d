// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about sharing a TCP sock with the rest of the kernel. */

#include <linux/skmsg.h>
#include <net/sock_reuseport.h>

void rs_socket_set_flag(struct socket *socket, u32 flag) { set_bit(flag, &socket->flags); }
void rs_sock_set_socket(struct sock *sk, struct socket *socket) { WRITE_ONCE(sk->sk_socket, socket); }
/* Unlike sock_graft, this leaves the sock as TCP's unaccepted children are: without a socket. */
void rs_sock_lend_wait_queue(struct sock *sk, struct socket *socket)
{
	write_lock_bh(&sk->sk_callback_lock);
	rcu_assign_pointer(sk->sk_wq, &socket->wq);
	socket->sk = sk;
	sk_set_socket(sk, NULL);
	write_unlock_bh(&sk->sk_callback_lock);
}
bool rs_try_module_get(void) { return try_module_get(THIS_MODULE); }
void rs_module_put(void) { module_put(THIS_MODULE); }
bool rs_sock_is_kern(struct sock *sk) { return sk->sk_kern_sock; }
bool rs_sock_reuses_port(struct sock *sk) { return sk->sk_reuseport; }
u16 rs_sock_bound_port(struct sock *sk) { return READ_ONCE(inet_sk(sk)->inet_num); }
/* This lock covers the tables that are filled at their first use, which may be in a probe. */
static DEFINE_RAW_SPINLOCK(rs_tables_lock);
unsigned long rs_lock_tables(void) { unsigned long flags; raw_spin_lock_irqsave(&rs_tables_lock, flags); return flags; }
void rs_unlock_tables(unsigned long flags) { raw_spin_unlock_irqrestore(&rs_tables_lock, flags); }

/* Options that act on TCP's segments */
bool rs_tcp_has_segment_option(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);
	bool is_signed = false;

#ifdef CONFIG_TCP_MD5SIG
	is_signed |= !!rcu_access_pointer(tp->md5sig_info);
#endif
#ifdef CONFIG_TCP_AO
	is_signed |= !!rcu_access_pointer(tp->ao_info);
#endif
	return is_signed || tp->repair || tp->fastopen_connect || tp->tcp_tx_delay ||
	       READ_ONCE(sk->sk_max_pacing_rate) != ~0UL || rcu_access_pointer(sk->sk_filter) ||
	       READ_ONCE(sk->sk_tsflags) || sock_flag(sk, SOCK_RCVTSTAMP);
}

/* Sockmaps. Their worker sends through sk_socket, and holds this mutex while it does. */
#ifdef CONFIG_NET_SOCK_MSG
void *rs_sock_pause_redirects(struct sock *sk)
{
	struct sk_psock *psock = sk_psock_get(sk);

	if (psock)
		mutex_lock(&psock->work_mutex);
	return psock;
}
void rs_sock_resume_redirects(struct sock *sk, void *paused)
{
	struct sk_psock *psock = paused;

	if (psock) {
		mutex_unlock(&psock->work_mutex);
		sk_psock_put(sk, psock);
	}
}
#else
void *rs_sock_pause_redirects(struct sock *sk) { return NULL; }
void rs_sock_resume_redirects(struct sock *sk, void *paused) { }
#endif
void rs_sock_call_data_ready(struct sock *sk) { READ_ONCE(sk->sk_data_ready)(sk); }

/* The handshake's bytes. The caller of rs_tcp_peek holds the sock's lock. */
size_t rs_tcp_peek(struct sock *sk, u8 *to, size_t len)
{
	struct sk_buff *skb;
	size_t copied = 0;

	skb_queue_walk(&sk->sk_receive_queue, skb) {
		u32 start = TCP_SKB_CB(skb)->seq + !!(TCP_SKB_CB(skb)->tcp_flags & TCPHDR_SYN);
		u32 offset = tcp_sk(sk)->copied_seq + copied - start;
		u32 part = offset < skb->len ? min_t(size_t, skb->len - offset, len - copied) : 0;

		if (copied == len || (part && skb_copy_bits(skb, offset, to + copied, part)))
			break;
		copied += part;
	}
	return copied;
}
/* Nagle's algorithm waits for the last short segment, unless that counts as acknowledged. */
void rs_tcp_forget_short_segment(struct sock *sk) { tcp_sk(sk)->snd_sml = tcp_sk(sk)->snd_una; }
bool rs_inet_csk_ack_scheduled(struct sock *sk) { return inet_csk_ack_scheduled(sk); }
void rs_tcp_send_ack(struct sock *sk) { __tcp_send_ack(sk, tcp_sk(sk)->rcv_nxt, 0); }
/* Whether the peer's last acknowledgement had a sequence number beyond what has arrived. */
bool rs_tcp_misses_data(struct sock *sk) { return after(READ_ONCE(tcp_sk(sk)->snd_wl1), READ_ONCE(tcp_sk(sk)->rcv_nxt)); }

/* A listener's accept queue */
static struct request_sock_queue *accept_queue(struct sock *sk) { return &inet_csk(sk)->icsk_accept_queue; }
typedef bool (*rs_child_test_t)(struct sock *);
unsigned long rs_lock_accept_queue(struct sock *sk) { unsigned long flags; spin_lock_irqsave(&accept_queue(sk)->rskq_lock, flags); return flags; }
void rs_unlock_accept_queue(struct sock *sk, unsigned long flags) { spin_unlock_irqrestore(&accept_queue(sk)->rskq_lock, flags); }
bool rs_reqsk_queue_empty(struct sock *sk) { return reqsk_queue_empty(accept_queue(sk)); }
bool rs_inet_csk_reqsk_queue_len(struct sock *sk) { return inet_csk_reqsk_queue_len(sk); }
/* The next three need the queue's lock. */
struct sock *rs_accept_queue_first(struct sock *sk) { return accept_queue(sk)->rskq_accept_head ? accept_queue(sk)->rskq_accept_head->sk : NULL; }
void rs_accept_queue_add_to_length(struct sock *sk, u32 count) { WRITE_ONCE(sk->sk_ack_backlog, sk->sk_ack_backlog + count); }
/* Moves the first child that passes the test to the front. Returns how many it has passed, or -1. */
int rs_accept_queue_promote(struct sock *sk, rs_child_test_t test)
{
	struct request_sock_queue *queue = accept_queue(sk);
	struct request_sock *before = NULL, *found = queue->rskq_accept_head;
	int passed = 0;

	for (; found && !test(found->sk); passed++) {
		before = found;
		found = found->dl_next;
	}
	if (found && before) {
		before->dl_next = found->dl_next;
		if (queue->rskq_accept_tail == found)
			queue->rskq_accept_tail = before;
		found->dl_next = queue->rskq_accept_head;
		WRITE_ONCE(queue->rskq_accept_head, found);
	}
	return found ? passed : -1;
}
void rs_skb_source(const struct sk_buff *skb, struct in6_addr *address)
{
	if (ip_hdr(skb)->version == 4)
		ipv6_addr_set_v4mapped(ip_hdr(skb)->saddr, address);
	else
		*address = ipv6_hdr(skb)->saddr;
}

/* Listeners that share a port; the walks need RCU. */
struct sock *rs_nth_listener_beside(struct sock *like, u32 n)
{
	struct net *net = sock_net(like);
	u16 port = inet_sk(like)->inet_num;
	u32 hash = like->sk_family == AF_INET6 ? ipv6_portaddr_hash(net, &like->sk_v6_rcv_saddr, port) :
						 ipv4_portaddr_hash(net, like->sk_rcv_saddr, port);
	struct hlist_nulls_node *node;
	struct sock *sk;

	sk_nulls_for_each_rcu(sk, node, &inet_lhash2_bucket(net->ipv4.tcp_death_row.hashinfo, hash)->nulls_head)
		if (net_eq(sock_net(sk), net) && sk->sk_num == port && sk->sk_state == TCP_LISTEN && !n--)
			return sk;
	return NULL;
}
struct sock *rs_reuseport_nth_sock(struct sock *sk, u32 n)
{
	struct sock_reuseport *group = rcu_dereference(sk->sk_reuseport_cb);

	if (!group || n >= READ_ONCE(group->num_socks))
		return NULL;
	smp_rmb();
	return READ_ONCE(group->socks[n]);
}
bool rs_reuseport_migrates(struct sock *sk)
{
	struct sock_reuseport *group = rcu_dereference(sk->sk_reuseport_cb);
	struct bpf_prog *program = group ? rcu_dereference(group->prog) : NULL;

	return group && (READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_migrate_req) ||
			 (program && program->expected_attach_type == BPF_SK_REUSEPORT_SELECT_OR_MIGRATE));
}
bool rs_sock_try_hold(struct sock *sk) { return refcount_inc_not_zero(&sk->sk_refcnt); }
struct sock *rs_reuseport_migrate_sock(struct sock *sk, struct sock *child)
{
	struct sock *target;

	local_bh_disable();
	target = reuseport_migrate_sock(sk, child, NULL);
	local_bh_enable();
	if (target)
		NET_INC_STATS(sock_net(sk), LINUX_MIB_TCPMIGRATEREQSUCCESS);
	return target;
}
