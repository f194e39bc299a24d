// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about giving a stream, and then its socket, back to TCP. */

#include <linux/fdtable.h>
#include <linux/task_work.h>

/* TCP's queues. The caller holds the sock's lock, unless the helper says otherwise. */
bool rs_tcp_has_fin(struct sock *sk) { return sock_flag(sk, SOCK_DONE); }
/* Unlike tcp_inq, this counts past the urgent mark. */
u32 rs_tcp_unread(struct sock *sk)
{
	u32 span = tcp_sk(sk)->rcv_nxt - tcp_sk(sk)->copied_seq;

	return span && rs_tcp_has_fin(sk) ? span - 1 : span;
}
void rs_tcp_drop_passed_urgent(struct sock *sk)
{
	struct tcp_sock *tp = tcp_sk(sk);

	if (tp->urg_data && after(tp->copied_seq, tp->urg_seq))
		WRITE_ONCE(tp->urg_data, 0);
}
void rs_tcp_forget_fin(struct sock *sk)
{
	if (sk->sk_state != TCP_CLOSE)
		return;
	__skb_queue_purge(&sk->sk_receive_queue);
	WRITE_ONCE(tcp_sk(sk)->copied_seq, tcp_sk(sk)->rcv_nxt);
	sock_reset_flag(sk, SOCK_DONE);
}
bool rs_tcp_can_send(struct sock *sk) { return !sk->sk_err && !(sk->sk_shutdown & SEND_SHUTDOWN) && (1 << sk->sk_state) & (TCPF_ESTABLISHED | TCPF_CLOSE_WAIT); }
int rs_sock_queued_memory(struct sock *sk) { return sk->sk_wmem_queued; }
int rs_sock_replace_send_buffer(struct sock *sk, int bytes) { return xchg(&sk->sk_sndbuf, bytes); }
u32 rs_tcp_replace_notsent_lowat(struct sock *sk, u32 bytes) { return xchg(&tcp_sk(sk)->notsent_lowat, bytes); }
/* This needs no lock. If it returns false, TCP wakes the socket when it has room. */
bool rs_tcp_check_space(struct sock *sk)
{
	struct socket *socket;

	if (__sk_stream_is_writeable(sk, 1))
		return true;
	rs_sock_want_space_signal(sk);
	rcu_read_lock();
	socket = READ_ONCE(sk->sk_socket);
	if (socket)
		set_bit(SOCK_NOSPACE, &socket->flags);
	rcu_read_unlock();
	smp_mb();
	return __sk_stream_is_writeable(sk, 1);
}

/* Segments that are made for TCP's receive queue. Their pages are charged to the active cgroup. */
const u32 RS_SEGMENT_BYTES = MAX_SKB_FRAGS * PAGE_SIZE;
struct sk_buff *rs_alloc_segment(u32 len)
{
	struct sk_buff *skb = alloc_skb_with_frags(0, len, 0, &(int){ 0 }, GFP_KERNEL_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN);

	if (skb) {
		skb->len = skb->data_len = len;
		skb->truesize = SKB_TRUESIZE(0);
		skb->ip_summed = CHECKSUM_UNNECESSARY;
	}
	return skb;
}
bool rs_sk_rmem_schedule(struct sock *sk, struct sk_buff *one, u32 count) { return sk_rmem_schedule(sk, one, count * one->truesize); }
/* A sockmap takes whole segments, so the first must not start with bytes that have been read. */
void rs_tcp_trim_first_segment(struct sock *sk)
{
	u32 offset;
	struct sk_buff *skb = tcp_recv_skb(sk, tcp_sk(sk)->copied_seq, &offset);

	if (skb && offset && pskb_pull(skb, offset))
		TCP_SKB_CB(skb)->seq += offset;
}
/* Makes the segment the next to be read. A FIN that has been read is put back behind it. */
void rs_tcp_prepend(struct sock *sk, struct sk_buff *skb)
{
	struct tcp_sock *tp = tcp_sk(sk);
	bool has_fin = rs_tcp_has_fin(sk) && tp->copied_seq == tp->rcv_nxt;
	u32 span = skb->len + has_fin;

	TCP_SKB_CB(skb)->end_seq = tp->copied_seq;
	TCP_SKB_CB(skb)->seq = tp->copied_seq - span;
	TCP_SKB_CB(skb)->tcp_flags = TCPHDR_ACK | (has_fin ? TCPHDR_FIN : 0);
	WRITE_ONCE(tp->copied_seq, tp->copied_seq - span);
	tp->rcvq_space.seq -= span;
	skb_set_owner_r(skb, sk);
	__skb_queue_head(&sk->sk_receive_queue, skb);
}
/* If TCP has a later urgent byte, that one takes the mark over, and drops this one if it is next. */
void rs_tcp_set_urgent(struct sock *sk, u32 before, u16 data)
{
	struct tcp_sock *tp = tcp_sk(sk);

	if (!tp->urg_data) {
		WRITE_ONCE(tp->urg_seq, tp->copied_seq + before);
		WRITE_ONCE(tp->urg_data, data);
		tp->pred_flags = 0;
	} else if (!before && rs_tcp_unread(sk) && !sock_flag(sk, SOCK_URGINLINE)) {
		WRITE_ONCE(tp->copied_seq, tp->copied_seq + 1);
	}
}

/* The calls of our socket operations that have begun, and those that have ended. */
static DEFINE_PER_CPU(unsigned long, rs_calls_begun);
static DEFINE_PER_CPU(unsigned long, rs_calls_ended);
void rs_count_call_begun(void) { this_cpu_inc(rs_calls_begun); }
void rs_count_call_ended(void) { this_cpu_inc(rs_calls_ended); }
unsigned long rs_sum_calls(bool ended)
{
	unsigned long sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += ended ? READ_ONCE(per_cpu(rs_calls_ended, cpu)) : READ_ONCE(per_cpu(rs_calls_begun, cpu));
	return sum;
}
void rs_synchronize_rcu_tasks(void) { synchronize_rcu_tasks(); }

/* Only a task that returns to user space ever clears TIF_NOTIFY_SIGNAL. */
bool rs_current_is_user_task(void) { return !(current->flags & (PF_KTHREAD | PF_USER_WORKER)); }
void rs_interrupt_waiter(struct wait_queue_entry *entry)
{
	set_tsk_thread_flag(entry->private, TIF_NOTIFY_SIGNAL);
	default_wake_function(entry, TASK_INTERRUPTIBLE, 0, NULL);
}
/* Returns whether the current task may sleep again, since nothing else has interrupted it. */
bool rs_clear_interruption(void)
{
	clear_notify_signal();
	if (task_work_pending(current))
		set_thread_flag(TIF_NOTIFY_SIGNAL);
	return !signal_pending(current);
}
bool rs_socket_has_waiter(struct socket *socket, wait_queue_func_t woken)
{
	struct wait_queue_entry *entry;
	unsigned long flags;
	bool has = false;

	spin_lock_irqsave(&socket->wq.wait.lock, flags);
	list_for_each_entry(entry, &socket->wq.wait.head, entry)
		has |= entry->func == woken;
	spin_unlock_irqrestore(&socket->wq.wait.lock, flags);
	return has;
}

/* Sockets and their files */
void rs_socket_take_all_options(struct socket *socket, bool takes) { assign_bit(SOCK_CUSTOM_SOCKOPT, &socket->flags, takes); }
struct file *rs_socket_get_file(struct socket *socket) { return get_file_active(&socket->file); }
u32 rs_sock_net_inode(struct sock *sk) { return sock_net(sk)->ns.inum; }
typedef bool (*rs_socket_test_t)(struct socket *);
struct rs_search {
	rs_socket_test_t test;
	struct file **found;
	size_t count, room;
};
static int rs_search_file(const void *data, struct file *file, unsigned int fd)
{
	struct rs_search *search = (struct rs_search *)data;
	struct socket *socket = sock_from_file(file);

	if (socket && search->count < search->room && search->test(socket))
		search->found[search->count++] = get_file(file);
	return search->count == search->room;
}
/* Takes a reference to up to `room` sockets that a task has open and that pass the test. */
size_t rs_find_socket_files(rs_socket_test_t test, struct file **found, size_t room)
{
	struct rs_search search = { test, found, 0, room };
	struct task_struct *process, *thread;

	rcu_read_lock();
	for_each_process_thread(process, thread) {
		task_lock(thread);
		if (thread == process || thread->files != READ_ONCE(process->files))
			iterate_fd(thread->files, 0, rs_search_file, &search);
		task_unlock(thread);
	}
	rcu_read_unlock();
	return search.count;
}
