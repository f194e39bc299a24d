// SPDX-License-Identifier: GPL-2.0
/* Macros, inline functions and fields that Rust can't reach directly. No decisions are made here. */

#include <asm/ioctls.h>
#include <linux/dibs.h>
#include <linux/if_vlan.h>
#include <linux/inetdevice.h>
#include <linux/interrupt.h>
#include <linux/irq_work.h>
#include <linux/netfilter.h>
#include <linux/pci.h>
#include <linux/sched/clock.h>
#include <linux/sched/mm.h>
#include <linux/sock_diag.h>
#include <linux/splice.h>
#include <linux/utsname.h>
#include <linux/vmalloc.h>
#include <net/addrconf.h>
#include <net/genetlink.h>
#include <net/inet6_hashtables.h>
#include <net/inet_common.h>
#include <net/ip.h>
#include <net/netns/generic.h>
#include <net/protocol.h>
#include <net/tcp.h>
#include <net/transp_v6.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>
#ifdef CONFIG_HAVE_PNETID
#include <asm/pnet.h>
#endif

#include "trace/events.h"

#ifdef RS_INLINE
/* LLVM finds C's and Rust's target options too different to inline across them unasked. */
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/* Locks, time and deferred work */
void rs_spin_lock_bh(spinlock_t *lock) { spin_lock_bh(lock); }
bool rs_spin_trylock_bh(spinlock_t *lock) { return spin_trylock_bh(lock); }
void rs_spin_unlock_bh(spinlock_t *lock) { spin_unlock_bh(lock); }
u64 rs_milliseconds(void) { return div_u64((get_jiffies_64() - INITIAL_JIFFIES) * MSEC_PER_SEC, HZ); }
unsigned long rs_jiffies(void) { return jiffies; }
unsigned long rs_msecs_to_jiffies(u32 ms) { return msecs_to_jiffies(ms); }
void rs_tasklet_schedule(struct tasklet_struct *t) { tasklet_schedule(t); }
struct workqueue_struct *rs_alloc_workqueue(void) { return alloc_workqueue("smc_rs", WQ_PERCPU | WQ_HIGHPRI, 0); }
void rs_init_work(struct work_struct *work, work_func_t run) { INIT_WORK(work, run); }
bool rs_queue_work(struct workqueue_struct *wq, struct work_struct *work) { return queue_work(wq, work); }
void rs_timer_setup(struct timer_list *timer, void (*run)(struct timer_list *)) { timer_setup(timer, run, 0); }
void rs_init_wait(struct wait_queue_entry *entry) { init_wait(entry); }
void rs_init_watch(struct wait_queue_entry *entry, wait_queue_func_t woken) { init_waitqueue_func_entry(entry, woken); }
bool rs_signal_pending(void) { return signal_pending(current); }
void rs_pagefault_disable(void) { pagefault_disable(); }
void rs_pagefault_enable(void) { pagefault_enable(); }
bool rs_exiting(void) { return current->flags & PF_EXITING; }
u64 rs_random_u64(void) { return get_random_u64(); }
bool rs_timers_are_fine(void) { return hrtimer_resolution <= NSEC_PER_USEC; }
void rs_nap(u32 microseconds) { set_current_state(TASK_INTERRUPTIBLE); schedule_hrtimeout(&(ktime_t){ us_to_ktime(microseconds) }, HRTIMER_MODE_REL); }
u64 rs_nanoseconds(void) { return local_clock(); }
bool rs_should_yield(void) { cpu_relax(); return need_resched(); }
const char *rs_host_name(void) { return init_utsname()->nodename; }

/* Per-CPU data. GCC keeps it in an address space of its own, which only an integer may leave. */
static char __percpu *per_cpu_base(void *base) { return (char __percpu __force *)(uintptr_t)base; }
void *rs_alloc_per_cpu(size_t size, size_t align) { return (void *)(__force uintptr_t)__alloc_percpu_gfp(size, align, GFP_KERNEL_ACCOUNT); }
void rs_free_per_cpu(void *base) { free_percpu(per_cpu_base(base)); }
void *rs_on_cpu(void *base, unsigned int cpu) { return cpu_possible(cpu) ? per_cpu_ptr(per_cpu_base(base), cpu) : NULL; }
void *rs_get_this_cpu(void *base) { return get_cpu_ptr(per_cpu_base(base)); }
void rs_put_this_cpu(void) { preempt_enable(); }

/* Tracepoints */
bool rs_traces_fallbacks(void) { return trace_smc_switch_to_fallback_enabled(); }
bool rs_traces_sending(void) { return trace_smc_tx_sendmsg_enabled(); }
bool rs_traces_receiving(void) { return trace_smc_rx_recvmsg_enabled(); }

/* Accounting for memory */
static DEFINE_PER_CPU(long, rs_balance);
long rs_balance_add(long bytes) { return this_cpu_add_return(rs_balance, bytes); }
long rs_balance_take(void) { return this_cpu_xchg(rs_balance, 0); }
long rs_balance_of(unsigned int cpu) { return cpu_possible(cpu) ? READ_ONCE(per_cpu(rs_balance, cpu)) : 0; }
unsigned long rs_ram_pages(void) { return totalram_pages(); }
void *rs_charge_to(void *cgroup) { return set_active_memcg(cgroup); }
#ifdef CONFIG_MEMCG
void *rs_root_cgroup(void) { return root_mem_cgroup; }
/* Where socks have no cgroups, the running task is the best guess. */
void *rs_sock_cgroup(struct sock *sk) { return READ_ONCE(sk->sk_memcg) ?: mem_cgroup_sockets_enabled && cgroup_subsys_on_dfl(memory_cgrp_subsys) ? root_mem_cgroup : NULL; }
unsigned long rs_cgroup_free_pages(void)
{
	struct page_counter *level = current->active_memcg ? &current->active_memcg->memory : NULL;
	long least = LONG_MAX;

	for (; level; level = level->parent)
		least = min_t(long, least, READ_ONCE(level->max) - page_counter_read(level));
	return max(least, 0L);
}
#else
void *rs_root_cgroup(void) { return NULL; }
void *rs_sock_cgroup(struct sock *sk) { return NULL; }
unsigned long rs_cgroup_free_pages(void) { return LONG_MAX; }
#endif
bool rs_could_allocate(size_t len, bool charged)
{
	struct folio *folio = folio_alloc(GFP_NOIO | __GFP_NORETRY | __GFP_NOWARN | (charged ? __GFP_ACCOUNT : 0), get_order(len));

	if (folio)
		folio_put(folio);
	return folio;
}
unsigned int rs_forbid_io(void) { return memalloc_noio_save(); }
void rs_restore_io(unsigned int flags) { memalloc_noio_restore(flags); }
typedef unsigned long (*rs_shrink_t)(struct shrinker *, struct shrink_control *);
void *rs_shrinker_new(rs_shrink_t count, rs_shrink_t scan)
{
	struct shrinker *shrinker = shrinker_alloc(0, "smc_rs");

	if (shrinker) {
		shrinker->count_objects = count;
		shrinker->scan_objects = scan;
		shrinker_register(shrinker);
	}
	return shrinker;
}
void rs_shrinker_free(void *shrinker) { shrinker_free(shrinker); }
unsigned long rs_pages_to_scan(struct shrink_control *request) { return request->nr_to_scan; }

/* Pages. A folio of ours counts its handles in its private word, since others may hold references too. */
static atomic_long_t *handles_of(struct folio *folio) { return (atomic_long_t *)&folio->private; }
void *rs_alloc_pages(unsigned int order, bool zero)
{
	/* Without I/O there is no compaction. Reclaim stays for a cgroup that is full of cached files. */
	gfp_t effort = zero ? GFP_NOIO | __GFP_NORETRY | __GFP_ZERO : order ? GFP_NOWAIT | __GFP_NORETRY : GFP_KERNEL;
	struct folio *folio = folio_alloc(effort | __GFP_ACCOUNT | __GFP_NOWARN, order);

	if (!folio)
		return NULL;
	atomic_long_set(handles_of(folio), 1);
	return folio_address(folio);
}
void rs_add_handle(void *p) { atomic_long_inc(handles_of(virt_to_folio(p))); }
bool rs_drop_handle(void *p) { return atomic_long_dec_and_test(handles_of(virt_to_folio(p))); }
bool rs_is_folio(void *p, size_t len) { return virt_addr_valid(p) && folio_address(virt_to_folio(p)) == p && len <= folio_size(virt_to_folio(p)); }
void *rs_vzalloc(size_t len) { return __vmalloc(len, GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN | __GFP_ZERO); }
void *rs_vmalloc_page(void *p) { return page_address(vmalloc_to_page(p)); }
/* With bottom halves off, vfree leaves the work to a worker. */
void rs_vfree_soon(void *p) { local_bh_disable(); vfree(p); local_bh_enable(); }
void rs_get_pages(void *p) { folio_get(virt_to_folio(p)); }
void rs_put_pages(void *p) { folio_put(virt_to_folio(p)); }

/* Messages */
unsigned int *rs_msg_flags(struct msghdr *msg) { return &msg->msg_flags; }
struct iov_iter *rs_msg_iter(struct msghdr *msg) { return &msg->msg_iter; }
size_t rs_msg_left(struct msghdr *msg) { return msg_data_left(msg); }
bool rs_msg_has_control(struct msghdr *msg) { return msg->msg_controllen; }
bool rs_msg_wants_inq(struct msghdr *msg) { return msg->msg_get_inq; }
void rs_msg_set_inq(struct msghdr *msg, int inq) { msg->msg_inq = inq; }
bool rs_msg_wants_notice(struct sock *sk, struct msghdr *msg) { return !msg->msg_ubuf && sock_flag(sk, SOCK_ZEROCOPY); }
void rs_msg_from_kernel(struct msghdr *msg, struct kvec *vec) { iov_iter_kvec(&msg->msg_iter, ITER_SOURCE, vec, 1, vec->iov_len); }
void rs_msg_to_kernel(struct msghdr *msg, struct kvec *vec) { iov_iter_kvec(&msg->msg_iter, ITER_DEST, vec, 1, vec->iov_len); }
ssize_t rs_pipe_add_page(struct pipe_inode_info *pipe, void *p, u32 len) { rs_get_pages(p); return add_to_pipe(pipe, &(struct pipe_buffer){ .page = virt_to_page(p), .len = len, .ops = &nosteal_pipe_buf_ops }); }
int rs_msg_check_control(struct sock *sk, struct msghdr *msg) { return msg->msg_controllen ? sock_cmsg_send(sk, msg, &(struct sockcm_cookie){}) : 0; }
void rs_notice_mark_copied(struct ubuf_info *notice) { uarg_to_msgzc(notice)->zerocopy = 0; }
void rs_notice_send(struct ubuf_info *notice) { net_zcopy_put(notice); }
void rs_notice_abort(struct ubuf_info *notice) { net_zcopy_put_abort(notice, true); }
int rs_copy_from_sockptr(void *to, sockptr_t from, size_t len) { return copy_from_sockptr(to, from, len); }

/* struct socket */
const u32 RS_SIOCINQ = SIOCINQ;
const u32 RS_SIOCOUTQ = SIOCOUTQ;
bool rs_socket_is_nonblocking(struct socket *socket) { return socket->file->f_flags & O_NONBLOCK; }
void rs_socket_allow_zerocopy(struct socket *socket) { set_bit(SOCK_SUPPORT_ZC, &socket->flags); }
struct wait_queue_head *rs_socket_waiters(struct socket *socket) { return &socket->wq.wait; }
void rs_socket_poll_wait(struct file *file, struct socket *socket, poll_table *table) { sock_poll_wait(file, socket, table); }

/* struct sock */
void rs_sock_hold(struct sock *sk) { sock_hold(sk); }
void rs_sock_put(struct sock *sk) { sock_put(sk); }
void rs_lock_sock(struct sock *sk) { lock_sock(sk); }
void rs_sock_graft(struct sock *sk, struct socket *socket) { sock_graft(sk, socket); }
void rs_callbacks_read_lock(const struct sock *sk) { read_lock_bh(&((struct sock *)sk)->sk_callback_lock); }
void rs_callbacks_read_unlock(const struct sock *sk) { read_unlock_bh(&((struct sock *)sk)->sk_callback_lock); }
void rs_callbacks_write_lock(struct sock *sk) { write_lock_bh(&sk->sk_callback_lock); }
void rs_callbacks_write_unlock(struct sock *sk) { write_unlock_bh(&sk->sk_callback_lock); }
uintptr_t rs_sock_user_data(const struct sock *sk) { return (uintptr_t)READ_ONCE(sk->sk_user_data); }
void rs_sock_set_user_data(struct sock *sk, uintptr_t data) { smp_store_release(&sk->sk_user_data, (void *)data); }
const uintptr_t RS_USER_DATA_NOCOPY = SK_USER_DATA_NOCOPY;
const uintptr_t RS_USER_DATA_FLAGS = ~SK_USER_DATA_PTRMASK;
struct socket *rs_sock_socket(struct sock *sk) { return READ_ONCE(sk->sk_socket); }
struct proto *rs_sock_proto(struct sock *sk) { return READ_ONCE(sk->sk_prot); }
void rs_sock_set_proto(struct sock *sk, struct proto *proto) { WRITE_ONCE(sk->sk_prot, proto); }
struct proto **rs_sock_creator(struct sock *sk) { return &sk->sk_prot_creator; }
void rs_sock_set_protocol(struct sock *sk, u16 protocol) { sk->sk_protocol = protocol; }
bool rs_sock_is_ipv6(const struct sock *sk) { return sk->sk_family == AF_INET6; }
struct net *rs_sock_net(struct sock *sk) { return sock_net(sk); }
u64 rs_sock_net_cookie(struct sock *sk) { return sock_net(sk)->net_cookie; }
u8 rs_sock_state(struct sock *sk) { return inet_sk_state_load(sk); }
int rs_sock_pending_error(struct sock *sk) { return READ_ONCE(sk->sk_err); }
int rs_sock_take_error(struct sock *sk) { return sock_error(sk); }
void rs_sock_set_error(struct sock *sk, int error) { WRITE_ONCE(sk->sk_err, error); }
void rs_sock_add_shutdown(struct sock *sk, u8 how) { WRITE_ONCE(sk->sk_shutdown, sk->sk_shutdown | how); }
bool rs_sock_has_error_queue(struct sock *sk) { return !skb_queue_empty_lockless(&sk->sk_error_queue); }
bool rs_sock_has_ipsec(struct sock *sk)
{
	bool has = false;
#ifdef CONFIG_XFRM
	struct dst_entry *dst = sk_dst_get(sk);

	has = rcu_access_pointer(sk->sk_policy[0]) || rcu_access_pointer(sk->sk_policy[1]) || (dst && dst->xfrm);
	dst_release(dst);
#endif
	return has;
}
bool rs_sock_urgent_inline(struct sock *sk) { return sock_flag(sk, SOCK_URGINLINE); }
bool rs_sock_lingers(struct sock *sk) { return sock_flag(sk, SOCK_LINGER); }
long rs_sock_linger_time(struct sock *sk) { return READ_ONCE(sk->sk_lingertime); }
void rs_sock_set_linger(struct sock *sk, bool on) { WRITE_ONCE(sk->sk_lingertime, 0); sock_valbool_flag(sk, SOCK_LINGER, on); }
long rs_sock_send_timeout(struct sock *sk) { return READ_ONCE(sk->sk_sndtimeo); }
long rs_sock_receive_timeout(struct sock *sk) { return READ_ONCE(sk->sk_rcvtimeo); }
int rs_sock_send_buffer(struct sock *sk) { return READ_ONCE(sk->sk_sndbuf); }
bool rs_sock_send_buffer_is_set(struct sock *sk) { return sk->sk_userlocks & SOCK_SNDBUF_LOCK; }
int rs_sock_receive_buffer(struct sock *sk) { return READ_ONCE(sk->sk_rcvbuf); }
bool rs_sock_receive_buffer_is_set(struct sock *sk) { return sk->sk_userlocks & SOCK_RCVBUF_LOCK; }
int rs_sock_low_water(struct sock *sk) { return READ_ONCE(sk->sk_rcvlowat); }
void rs_sock_set_low_water(struct sock *sk, int bytes) { WRITE_ONCE(sk->sk_rcvlowat, bytes); }
int rs_sock_peek_offset(struct sock *sk) { return READ_ONCE(sk->sk_peek_off); }
void rs_sock_move_peek_offset(struct sock *sk, int bytes) { sk_peek_offset_fwd(sk, bytes); }
u32 *rs_sock_timestamp_flags(struct sock *sk) { return &sk->sk_tsflags; }
u32 rs_sock_backlog(const struct sock *sk) { return READ_ONCE(sk->sk_max_ack_backlog); }
u32 rs_sock_queued_children(const struct sock *sk) { return READ_ONCE(sk->sk_ack_backlog); }
struct socket_wq *rs_sock_wq(struct sock *sk) { return rcu_dereference(sk->sk_wq); }
bool rs_wq_has_one_waiter(struct socket_wq *wq) { return list_is_singular(&wq->wait.head); }
bool rs_wq_has_file(struct socket_wq *wq) { return READ_ONCE(container_of(wq, struct socket, wq)->file); }
bool rs_wq_has_signals(struct socket_wq *wq) { return READ_ONCE(wq->fasync_list); }
void rs_wq_wake(struct socket_wq *wq, u32 events) { __wake_up_sync_key(&wq->wait, TASK_NORMAL, poll_to_key((__force __poll_t)events)); }
void rs_wq_wake_all(struct socket_wq *wq) { wake_up_all(&wq->wait); }
void rs_wq_signal(struct socket_wq *wq, int how, int band) { if (unlikely(READ_ONCE(wq->fasync_list))) sock_wake_async(wq, how, band); }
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
u64 rs_sock_inode(struct sock *sk) { return sock_i_ino(sk); }
u32 rs_sock_busy_poll_time(struct sock *sk)
{
#ifdef CONFIG_NET_RX_BUSY_POLL
	return READ_ONCE(sk->sk_ll_usec);
#else
	return 0;
#endif
}
/* Not through sk_data_ready, whose replacements may need the sock's lock. */
void rs_sock_data_ready(struct sock *sk)
{
	struct socket_wq *wq;

	rcu_read_lock();
	wq = rcu_dereference(sk->sk_wq);
	if (skwq_has_sleeper(wq))
		wake_up_interruptible_sync_poll(&wq->wait, EPOLLIN | EPOLLRDNORM);
	rcu_read_unlock();
}
void rs_any_sock_put(struct sock *sk) { sock_gen_put(sk); }
u8 rs_sock_shutdown(struct sock *sk) { return READ_ONCE(sk->sk_shutdown); }

/* struct tcp_sock */
u64 rs_tcp_bytes_sent(struct sock *sk) { return tcp_sk(sk)->bytes_sent - tcp_sk(sk)->bytes_retrans; }
u64 rs_tcp_bytes_received(struct sock *sk) { return tcp_sk(sk)->bytes_received - (tcp_sk(sk)->bytes_received && sock_flag(sk, SOCK_DONE)); }
u32 rs_tcp_unsent(struct sock *sk) { return sk->sk_state == TCP_CLOSE ? 0 : tcp_sk(sk)->write_seq - tcp_sk(sk)->snd_nxt; }
u32 rs_tcp_unread(struct sock *sk) { return max(tcp_inq(sk), 0); }
bool rs_tcp_is_own_peer(struct sock *sk) { return sk->sk_dport == inet_sk(sk)->inet_sport && (sk->sk_family == AF_INET6 ? ipv6_addr_equal(&sk->sk_v6_daddr, &sk->sk_v6_rcv_saddr) : sk->sk_daddr == sk->sk_rcv_saddr); }
struct sock *rs_tcp_find_reverse(struct sock *sk)
{
	__be16 from = inet_sk(sk)->inet_sport;
	u16 to = ntohs(sk->sk_dport);

	if (sk->sk_family == AF_INET6 && !ipv6_addr_v4mapped(&sk->sk_v6_daddr))
		return __inet6_lookup_established(sock_net(sk), &sk->sk_v6_rcv_saddr, from, &sk->sk_v6_daddr, to, 0, 0);
	return __inet_lookup_established(sock_net(sk), sk->sk_rcv_saddr, from, sk->sk_daddr, to, 0, 0);
}
bool rs_tcp_expects_from(struct sock *sk, struct sock *other) { return READ_ONCE(tcp_sk(sk)->rcv_nxt) == READ_ONCE(tcp_sk(other)->snd_nxt); }
u8 rs_tcp_nagle(struct sock *sk) { return tcp_sk(sk)->nonagle; }
void rs_tcp_set_nagle(struct sock *sk, u8 flags) { tcp_sk(sk)->nonagle = flags; }
void rs_tcp_set_repair(struct sock *sk, bool on) { tcp_sk(sk)->repair = on; }
bool rs_tcp_reports_inq(struct sock *sk) { return tcp_sk(sk)->recvmsg_inq; }
bool rs_tcp_has_data(struct sock *sk) { return data_race(tcp_inq(sk)) > 0; }
bool rs_tcp_is_acknowledged(struct sock *sk) { return tcp_sk(sk)->snd_una == tcp_sk(sk)->write_seq; }
u32 rs_tcp_unsent_low_water(struct sock *sk) { return tcp_notsent_lowat(tcp_sk(sk)); }
u32 rs_tcp_user_timeout(struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_user_timeout); }
u8 rs_tcp_defer_accept(struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_accept_queue.rskq_defer_accept); }
const struct inet_connection_sock_af_ops *rs_tcp_family_ops(struct sock *sk) { return READ_ONCE(inet_csk(sk)->icsk_af_ops); }
void rs_tcp_set_family_ops(struct sock *sk, const struct inet_connection_sock_af_ops *ops) { WRITE_ONCE(inet_csk(sk)->icsk_af_ops, ops); }
void rs_tcp_count_overflow(const struct sock *sk) { NET_INC_STATS(sock_net(sk), LINUX_MIB_LISTENOVERFLOWS); tcp_listendrop(sk); }

/* Network interfaces; the walks need RCU. */
void rs_dev_hold(struct net_device *dev) { dev_hold(dev); }
void rs_dev_put(struct net_device *dev) { dev_put(dev); }
struct net_device *rs_dev_with_ipv4(struct sock *sk, __be32 address) { return __ip_dev_find(sock_net(sk), address, false); }
struct net_device *rs_dev_with_ipv6(struct sock *sk, const struct in6_addr *address) { return ipv6_dev_find(sock_net(sk), address, dev_get_by_index_rcu(sock_net(sk), sk->sk_bound_dev_if)); }
struct net_device *rs_dev_of_route(struct sock *sk) { struct dst_entry *dst = __sk_dst_get(sk); return dst ? dst_dev_rcu(dst) : NULL; }
struct net_device *rs_dev_of_event(void *info) { return netdev_notifier_info_to_dev(info); }
struct net_device *rs_dev_first_lower(struct net_device *dev) { return netdev_next_lower_dev_rcu(dev, &(struct list_head *){ &dev->adj_list.lower }); }
struct net *rs_dev_net(struct net_device *dev) { return dev_net_rcu(dev); }
u32 rs_dev_index(struct net_device *dev) { return READ_ONCE(dev->ifindex); }
const char *rs_dev_name(struct net_device *dev) { return dev->name; }
struct device *rs_dev_parent(struct net_device *dev) { return dev->dev.parent; }
u16 rs_dev_port(struct net_device *dev) { return dev->dev_port; }
u16 rs_dev_vlan(struct net_device *dev) { return is_vlan_dev(dev) ? vlan_dev_vlan_id(dev) : 0; }
bool rs_dev_is_tunnel(struct net_device *dev) { return dev->type != ARPHRD_ETHER && dev->type != ARPHRD_LOOPBACK; }
bool rs_dev_nth_ipv4(struct net_device *dev, u32 n, struct in6_addr *address, u8 *prefix_len)
{
	struct in_device *ipv4 = __in_dev_get_rcu(dev);
	const struct in_ifaddr *entry;

	if (ipv4)
		in_dev_for_each_ifa_rcu(entry, ipv4)
			if (!n--)
				return ipv6_addr_set_v4mapped(entry->ifa_address, address), *prefix_len = entry->ifa_prefixlen, true;
	return false;
}
bool rs_dev_nth_ipv6(struct net_device *dev, u32 n, struct in6_addr *address, u8 *prefix_len)
{
	struct inet6_dev *ipv6 = __in6_dev_get(dev);
	const struct inet6_ifaddr *entry;

	if (ipv6)
		list_for_each_entry_rcu(entry, &ipv6->addr_list, if_list)
			if (!n--)
				return *address = entry->addr, *prefix_len = entry->prefix_len, true;
	return false;
}
struct dst_entry *rs_route(struct net_device *dev, __be32 from, __be32 to) { return ERR_CAST(ip_route_output_key(dev_net(dev), &(struct flowi4){ .saddr = from, .daddr = to, .flowi4_oif = dev->ifindex })); }
bool rs_route_has_gateway(struct dst_entry *route) { return dst_rtable(route)->rt_uses_gateway; }
void rs_route_put(struct dst_entry *route) { dst_release(route); }
bool rs_route_next_hop(struct dst_entry *route, __be32 to, u8 mac[MAX_ADDR_LEN])
{
	struct neighbour *hop = dst_neigh_lookup(route, &to);
	bool known = hop && READ_ONCE(hop->nud_state) & NUD_VALID;

	if (known)
		neigh_ha_snapshot(mac, hop, hop->dev);
	else if (hop)
		neigh_event_send(hop, NULL);
	if (hop)
		neigh_release(hop);
	return known;
}
const size_t RS_MAX_ADDR_LEN = MAX_ADDR_LEN;

/* Network namespaces */
struct net *rs_current_net(void) { return current->nsproxy ? current->nsproxy->net_ns : NULL; }
u64 rs_net_cookie(struct net *net) { return net->net_cookie; }
bool rs_net_is_alive(struct net *net) { return check_net(net); }
void *rs_net_slot(struct net *net, unsigned int id) { return net_generic(net, id); }

/* Bus devices */
const char *rs_device_name(struct device *dev) { return dev_name(dev); }
struct device *rs_rdma_parent(struct ib_device *dev) { return dev->dev.parent; }
struct device *rs_ism_device(struct dibs_dev *dev) { return &dev->dev; }
struct device *rs_ism_parent(struct dibs_dev *dev) { return dev->dev.parent; }
bool rs_device_is_pci(struct device *dev) { return dev_is_pci(dev); }
u16 rs_pci_vendor(struct device *dev) { return to_pci_dev(dev)->vendor; }
u16 rs_pci_device(struct device *dev) { return to_pci_dev(dev)->device; }
#if defined(CONFIG_S390) && defined(CONFIG_PCI)
u32 rs_pci_function(struct device *dev) { return to_zpci_dev(dev)->fid; }
u16 rs_pci_channel(struct device *dev) { return to_zpci_dev(dev)->pchid; }
#else
u32 rs_pci_function(struct device *dev) { return 0; }
u16 rs_pci_channel(struct device *dev) { return 0; }
#endif
bool rs_firmware_pnet_id(struct device *dev, u16 port, u8 id[16])
{
#ifdef CONFIG_HAVE_PNETID
	return !pnet_id_by_dev_port(dev, port, id);
#else
	return false;
#endif
}

/* Netlink */
struct sk_buff *rs_nlmsg_new(void) { return nlmsg_new(NLMSG_DEFAULT_SIZE, GFP_KERNEL); }
void rs_nlmsg_free(struct sk_buff *skb) { nlmsg_free(skb); }
bool rs_nlmsg_is_empty(struct sk_buff *skb) { return !skb->len; }
void *rs_nlmsg_put(struct sk_buff *skb, u32 port, u32 sequence, u16 type, int len, u16 flags) { struct nlmsghdr *header = nlmsg_put(skb, port, sequence, type, len, flags); return header ? nlmsg_data(header) : NULL; }
const void *rs_nlmsg_data(const struct nlmsghdr *header) { return nlmsg_data(header); }
size_t rs_nlmsg_len(const struct nlmsghdr *header) { return nlmsg_len(header); }
const void *rs_nla_data(struct nlattr *attribute) { return nla_data(attribute); }
u16 rs_nla_len(struct nlattr *attribute) { return nla_len(attribute); }
const struct nlmsghdr *rs_dump_request(struct netlink_callback *dump) { return dump->nlh; }
u32 rs_dump_port(struct netlink_callback *dump) { return NETLINK_CB(dump->skb).portid; }
struct net *rs_dump_net(struct netlink_callback *dump) { return sock_net(dump->skb->sk); }
u32 rs_dump_user_of(struct netlink_callback *dump, struct sock *sk) { return from_kuid_munged(sk_user_ns(NETLINK_CB(dump->skb).sk), sk_uid(sk)); }
int rs_start_diag_dump(struct sk_buff *skb, struct nlmsghdr *header, struct netlink_dump_control *control) { return netlink_dump_start(sock_net(skb->sk)->diag_nlsk, skb, header, control); }
void **rs_dump_state(struct netlink_callback *dump) { return (void **)dump->ctx; }
const struct genl_info *rs_genl_info_of(struct netlink_callback *dump) { return genl_info_dump(dump); }
const struct nlmsghdr *rs_genl_request(const struct genl_info *info) { return info->nlhdr; }
u32 rs_genl_port(const struct genl_info *info) { return info->snd_portid; }
struct net *rs_genl_net(const struct genl_info *info) { return genl_info_net(info); }
u8 rs_genl_command(const struct genl_info *info) { return info->genlhdr->cmd; }
struct nlattr *rs_genl_attribute(const struct genl_info *info, u32 type) { return info->attrs ? info->attrs[type] : NULL; }
void rs_genl_explain(const struct genl_info *info, const char *why) { if (info->extack) info->extack->_msg = why; }
int rs_genl_reply(struct sk_buff *skb, struct genl_info *info) { return genlmsg_reply(skb, info); }

#include "compat/helpers.c"
#include "dibs/helpers.c"
#include "ib/helpers.c"
#include "net/smc_option/helpers.c"
#include "probe/helpers.c"

#ifdef RS_INLINE
#pragma clang attribute pop
#endif
