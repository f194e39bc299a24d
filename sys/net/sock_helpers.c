// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about messages, sockets, socks and network namespaces. */

/* Messages */
bool rs_msg_wants_inq(struct sock *sk, struct msghdr *msg) { return tcp_sk(sk)->recvmsg_inq | msg->msg_get_inq; }
void rs_msg_set_inq(struct msghdr *msg, int inq) { msg->msg_inq = inq; }
bool rs_msg_needs_ubuf(struct sock *sk, struct msghdr *msg) { return !msg->msg_ubuf && sock_flag(sk, SOCK_ZEROCOPY); }
void rs_iov_iter_kvec_source(struct msghdr *msg, struct kvec *vec) { iov_iter_kvec(&msg->msg_iter, ITER_SOURCE, vec, 1, vec->iov_len); }
/* The page vector of a message that has one, from its present position on. */
const struct bio_vec *rs_iov_iter_bvec(const struct iov_iter *iter, size_t *skip, unsigned long *count)
{
	*skip = iter->iov_offset;
	*count = iov_iter_is_bvec(iter) ? iter->nr_segs : 0;
	return iter->bvec;
}
const size_t RS_BVEC_SIZE = sizeof(struct bio_vec);
/* The address after skip bytes, if references can be taken on it, and how much follows in the entry and in its folio. */
void *rs_bvec_address(const struct bio_vec *vec, u32 skip, u32 *in_entry, u32 *in_folio)
{
	size_t offset = (size_t)vec->bv_offset + skip;
	struct page *page = vec->bv_page + offset / PAGE_SIZE;
	struct folio *folio;

	*in_entry = vec->bv_len - skip;
	if (!*in_entry || !sendpage_ok(page))
		return NULL;
	folio = page_folio(page);
	*in_folio = min_t(size_t, U32_MAX, folio_size(folio) - folio_page_idx(folio, page) * PAGE_SIZE - offset % PAGE_SIZE);
	return page_address(page) + offset % PAGE_SIZE;
}
ssize_t rs_add_to_pipe(struct pipe_inode_info *pipe, void *p, u32 len)
{
	rs_folio_get(p);
	return add_to_pipe(pipe, &(struct pipe_buffer){ .page = virt_to_page(p), .offset = offset_in_page(p), .len = len, .ops = &nosteal_pipe_buf_ops });
}
int rs_sock_cmsg_send(struct sock *sk, struct msghdr *msg) { return msg->msg_controllen ? sock_cmsg_send(sk, msg, &(struct sockcm_cookie){}) : 0; }
void rs_msgzc_clear_zerocopy(struct ubuf_info *notice) { uarg_to_msgzc(notice)->zerocopy = 0; }
void rs_net_zcopy_put(struct ubuf_info *notice) { net_zcopy_put(notice); }
void rs_net_zcopy_put_abort(struct ubuf_info *notice) { net_zcopy_put_abort(notice, true); }
int rs_copy_from_sockptr(void *to, sockptr_t from, size_t len) { return copy_from_sockptr(to, from, len); }

/* struct socket */
const u32 RS_SIOCINQ = SIOCINQ;
const u32 RS_SIOCOUTQ = SIOCOUTQ;
bool rs_socket_is_nonblocking(struct socket *socket) { return socket->file->f_flags & O_NONBLOCK; }
void rs_socket_allow_zerocopy(struct socket *socket) { set_bit(SOCK_SUPPORT_ZC, &socket->flags); }
/* Whether one entry follows `first` on the socket's wait queue, and an epoll instance has the socket. */
bool rs_socket_is_only_in_epoll(struct socket *socket, struct wait_queue_entry *first)
{
#ifdef CONFIG_EPOLL
	return READ_ONCE(first->entry.next) == READ_ONCE(socket->wq.wait.head.prev) && socket->file && READ_ONCE(socket->file->f_ep);
#else
	return false;
#endif
}
struct wait_queue_head *rs_socket_waiters(struct socket *socket) { return &socket->wq.wait; }
void rs_sock_poll_wait(struct file *file, struct socket *socket, poll_table *table) { sock_poll_wait(file, socket, table); }

/* struct sock */
void rs_sock_hold(struct sock *sk) { sock_hold(sk); }
void rs_sock_put(struct sock *sk) { sock_put(sk); }
void rs_lock_sock(struct sock *sk) { lock_sock(sk); }
void rs_sock_graft(struct sock *sk, struct socket *socket) { sock_graft(sk, socket); }
void rs_callbacks_read_lock(const struct sock *sk) { read_lock_bh(&((struct sock *)sk)->sk_callback_lock); }
void rs_callbacks_read_unlock(const struct sock *sk) { read_unlock_bh(&((struct sock *)sk)->sk_callback_lock); }
void rs_callbacks_write_lock(struct sock *sk) { write_lock_bh(&sk->sk_callback_lock); }
void rs_callbacks_write_unlock(struct sock *sk) { write_unlock_bh(&sk->sk_callback_lock); }
void rs_sock_set_user_data(struct sock *sk, uintptr_t data) { smp_store_release(&sk->sk_user_data, (void *)data); }
const uintptr_t RS_USER_DATA_NOCOPY = SK_USER_DATA_NOCOPY;
const uintptr_t RS_USER_DATA_FLAGS = ~SK_USER_DATA_PTRMASK;
struct socket *rs_sock_socket(struct sock *sk) { return READ_ONCE(sk->sk_socket); }
void rs_sock_set_proto(struct sock *sk, struct proto *proto) { WRITE_ONCE(sk->sk_prot, proto); }
struct proto **rs_sock_creator(struct sock *sk) { return &sk->sk_prot_creator; }
void rs_sock_set_protocol(struct sock *sk, u16 protocol) { sk->sk_protocol = protocol; }
struct net *rs_sock_net(struct sock *sk) { return sock_net(sk); }
u64 rs_sock_net_cookie(struct sock *sk) { return sock_net(sk)->net_cookie; }
int rs_sock_error(struct sock *sk) { return sock_error(sk); }
void rs_sock_set_error(struct sock *sk, int error) { WRITE_ONCE(sk->sk_err, error); }
void rs_sock_add_shutdown(struct sock *sk, u8 how) { WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | how); }
bool rs_sock_has_ipsec(struct sock *sk)
{
	bool has = false;
#ifdef CONFIG_XFRM
	struct dst_entry *dst;

	rcu_read_lock();
	dst = rcu_dereference(sk->sk_dst_cache);
	has = rcu_access_pointer(sk->sk_policy[0]) || rcu_access_pointer(sk->sk_policy[1]) || (dst && dst->xfrm);
	rcu_read_unlock();
#endif
#if IS_ENABLED(CONFIG_INET_PSP)
	has |= !!rcu_access_pointer(sk->psp_assoc);
#endif
	return has;
}
bool rs_sock_urgent_inline(struct sock *sk) { return sock_flag(sk, SOCK_URGINLINE); }
bool rs_sock_lingers(struct sock *sk) { return sock_flag(sk, SOCK_LINGER); }
long rs_sock_linger_time(struct sock *sk) { return READ_ONCE(sk->sk_lingertime); }
void rs_sock_set_linger(struct sock *sk, bool on) { WRITE_ONCE(sk->sk_lingertime, 0); sock_valbool_flag(sk, SOCK_LINGER, on); }
void rs_sock_set_low_water(struct sock *sk, int bytes) { WRITE_ONCE(sk->sk_rcvlowat, bytes); }
void rs_sk_peek_offset_fwd(struct sock *sk, int bytes) { sk_peek_offset_fwd(sk, bytes); }
u32 *rs_sock_timestamp_flags(struct sock *sk) { return &sk->sk_tsflags; }
void rs_wake_up_sync_key(struct socket_wq *wq, u32 events) { __wake_up_sync_key(&wq->wait, TASK_NORMAL, poll_to_key((__force __poll_t)events)); }
void rs_wake_up_all(struct socket_wq *wq) { wake_up_all(&wq->wait); }
void rs_sock_wake_async(struct socket_wq *wq, int how, int band) { sock_wake_async(wq, how, band); }
void rs_sock_want_space_signal(struct sock *sk)
{
	struct socket_wq *wq;

	if (!sock_flag(sk, SOCK_FASYNC))
		return;
	rcu_read_lock();
	wq = rcu_dereference(sk->sk_wq);
	if (wq)
		set_bit(SOCKWQ_ASYNC_NOSPACE, &wq->flags);
	rcu_read_unlock();
}
void rs_sock_local_address(struct sock *sk, struct in6_addr *address)
{
	if (sk->sk_family == AF_INET6)
		*address = sk->sk_v6_rcv_saddr;
	else
		ipv6_addr_set_v4mapped(sk->sk_rcv_saddr, address);
}
void rs_sock_peer_address(struct sock *sk, struct in6_addr *address)
{
	if (sk->sk_family == AF_INET6)
		*address = sk->sk_v6_daddr;
	else
		ipv6_addr_set_v4mapped(sk->sk_daddr, address);
}
u16 rs_sock_local_port(struct sock *sk) { return ntohs(READ_ONCE(inet_sk(sk)->inet_sport)); }
u16 rs_sock_peer_port(struct sock *sk) { return ntohs(READ_ONCE(sk->sk_dport)); }
u32 rs_sock_bound_interface(struct sock *sk) { return READ_ONCE(sk->sk_bound_dev_if); }
u64 rs_sock_i_ino(struct sock *sk) { return sock_i_ino(sk); }
u32 rs_sock_busy_poll_time(struct sock *sk)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	return READ_ONCE(sk->sk_ll_usec);
#else
	return 0;
#endif
}
/* This avoids sk_data_ready, whose replacements may need the sock's lock. */
void rs_sock_data_ready(struct sock *sk)
{
	struct socket_wq *wq;

	rcu_read_lock();
	wq = rcu_dereference(sk->sk_wq);
	if (skwq_has_sleeper(wq))
		wake_up_interruptible_sync_poll(&wq->wait, EPOLLIN | EPOLLRDNORM);
	rcu_read_unlock();
}
void rs_sock_gen_put(struct sock *sk) { sock_gen_put(sk); }
u8 rs_sock_shutdown(struct sock *sk) { return READ_ONCE(sk->sk_shutdown); }

/* struct tcp_sock */
u64 rs_tcp_bytes_sent(struct sock *sk) { return tcp_sk(sk)->bytes_sent - tcp_sk(sk)->bytes_retrans; }
u64 rs_tcp_bytes_received(struct sock *sk) { return tcp_sk(sk)->bytes_received - (tcp_sk(sk)->bytes_received && sock_flag(sk, SOCK_DONE)); }
u32 rs_tcp_unsent(struct sock *sk) { return sk->sk_state == TCP_CLOSE ? 0 : tcp_sk(sk)->write_seq - tcp_sk(sk)->snd_nxt; }
u32 rs_tcp_inq(struct sock *sk) { return max(tcp_inq(sk), 0); }
bool rs_tcp_is_own_peer(struct sock *sk) { return sk->sk_dport == inet_sk(sk)->inet_sport && (sk->sk_family == AF_INET6 ? ipv6_addr_equal(&sk->sk_v6_daddr, &sk->sk_v6_rcv_saddr) : sk->sk_daddr == sk->sk_rcv_saddr); }
struct sock *rs_inet_lookup_established_reverse(struct sock *sk)
{
	__be16 from = inet_sk(sk)->inet_sport;
	u16 to = ntohs(sk->sk_dport);

	if (sk->sk_family == AF_INET6 && !ipv6_addr_v4mapped(&sk->sk_v6_daddr))
		return __inet6_lookup_established(sock_net(sk), &sk->sk_v6_rcv_saddr, from, &sk->sk_v6_daddr, to, 0, 0);
	return __inet_lookup_established(sock_net(sk), sk->sk_rcv_saddr, from, sk->sk_daddr, to, 0, 0);
}
bool rs_tcp_expects_from(struct sock *sk, struct sock *other) { return READ_ONCE(tcp_sk(sk)->rcv_nxt) == READ_ONCE(tcp_sk(other)->snd_nxt); }
u8 rs_sock_traffic_class(struct sock *sk)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6 && !ipv6_addr_v4mapped(&sk->sk_v6_daddr))
		return READ_ONCE(inet6_sk(sk)->tclass);
#endif
	return READ_ONCE(inet_sk(sk)->tos);
}
u8 rs_tcp_nagle(struct sock *sk) { return tcp_sk(sk)->nonagle; }
void rs_tcp_set_nagle(struct sock *sk, u8 flags) { tcp_sk(sk)->nonagle = flags; }
void rs_tcp_set_repair(struct sock *sk, bool on) { tcp_sk(sk)->repair = on; }
bool rs_tcp_reports_inq(struct sock *sk) { return tcp_sk(sk)->recvmsg_inq; }
bool rs_tcp_has_carried_data(struct sock *sk) { return data_race(tcp_sk(sk)->data_segs_in | tcp_sk(sk)->data_segs_out); }
bool rs_tcp_has_data(struct sock *sk) { return data_race(tcp_inq(sk)) > 0; }
bool rs_tcp_is_acknowledged(struct sock *sk) { return tcp_sk(sk)->snd_una == tcp_sk(sk)->write_seq; }
/* A probe is an acknowledgement with a sequence number that the peer has already had. */
void rs_tcp_send_probe(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);

	if (!((1 << sk->sk_state) & (TCPF_ESTABLISHED | TCPF_CLOSE_WAIT | TCPF_FIN_WAIT2)) || tp->snd_una != tp->write_seq)
		return;
	WRITE_ONCE(inet_csk(sk)->icsk_probes_out, inet_csk(sk)->icsk_probes_out ?: 1);
	WRITE_ONCE(tp->snd_nxt, tp->snd_una - 1);
	__tcp_send_ack(sk, tp->rcv_nxt, 0);
	WRITE_ONCE(tp->snd_nxt, tp->snd_una);
}
bool rs_tcp_has_unanswered_probe(struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_probes_out); }
void rs_tcp_send_reset(struct sock *sk) { __tcp_send_ack(sk, tcp_sk(sk)->rcv_nxt, TCPHDR_RST); }
/* These run without the sock's lock, so two threads that send at once may lose a count. */
#define ADD_ONCE(field, bytes) WRITE_ONCE(field, READ_ONCE(field) + (bytes))
void rs_tcp_count_sent(struct sock *sk, size_t bytes)
{
	struct tcp_sock *tp = tcp_sk(sk);
	u32 now = tcp_jiffies32;

	ADD_ONCE(tp->bytes_sent, bytes);
	ADD_ONCE(tp->bytes_acked, bytes);
	WRITE_ONCE(tp->lsndtime, now);
	WRITE_ONCE(tp->rcv_tstamp, now);
}
void rs_tcp_count_received(struct sock *sk, size_t bytes) { ADD_ONCE(tcp_sk(sk)->bytes_received, bytes); WRITE_ONCE(inet_csk(sk)->icsk_ack.lrcvtime, tcp_jiffies32); }
u32 rs_tcp_notsent_lowat(struct sock *sk) { return tcp_notsent_lowat(tcp_sk(sk)); }
u8 rs_tcp_defer_accept(struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_accept_queue.rskq_defer_accept); }
/* The table may have just been filled in, and setsockopt calls through it without the sock's lock. */
void rs_tcp_set_family_ops(struct sock *sk, const struct inet_connection_sock_af_ops *ops) { smp_store_release(&inet_csk(sk)->icsk_af_ops, ops); }
void rs_tcp_count_overflow(const struct sock *sk) { NET_INC_STATS(sock_net(sk), LINUX_MIB_LISTENOVERFLOWS); tcp_listendrop(sk); }

/* Network namespaces */
u64 rs_net_cookie(struct net *net) { return net->net_cookie; }
bool rs_check_net(struct net *net) { return check_net(net); }
void *rs_net_generic(struct net *net, unsigned int id) { return net_generic(net, id); }
