// SPDX-License-Identifier: GPL-2.0
/* The part of ../../helpers.c that is about the SMC option in packets and requests. */

bool rs_tcp_smc_ok(struct sock *sk) { return tcp_sk(sk)->rx_opt.smc_ok; }
void rs_tcp_set_smc_ok(struct sock *sk, bool ok) { tcp_sk(sk)->rx_opt.smc_ok = ok; }

/* Packets */
struct sock *rs_skb_sock(struct sk_buff *skb) { return skb->sk; }
struct request_sock *rs_skb_request(struct sk_buff *skb) { return skb->sk->sk_state == TCP_NEW_SYN_RECV ? inet_reqsk(skb->sk) : NULL; }
bool rs_skb_has_syn(const struct sk_buff *skb) { return tcp_hdr(skb)->syn; }
size_t rs_skb_copy_tcp_options(const struct sk_buff *skb, u8 *to) { memcpy(to, skb_transport_header(skb) + sizeof(struct tcphdr), tcp_optlen(skb)); return tcp_optlen(skb); }
static int tcp_offset(struct sk_buff *skb)
{
	u8 protocol = ip_hdr(skb)->version == 4 ? ip_hdr(skb)->protocol : ipv6_hdr(skb)->nexthdr;
	__be16 fragment;
	int offset = ip_hdr(skb)->version == 4 ? ip_hdrlen(skb) : ipv6_skip_exthdr(skb, sizeof(struct ipv6hdr), &protocol, &fragment);

	return protocol == IPPROTO_TCP ? offset : -1;
}
/* Whether the packet is a SYN or SYN-ACK as TCP made it: no data, no outer header, and no checksum yet. */
bool rs_skb_is_bare_syn(struct sk_buff *skb)
{
	int offset = tcp_offset(skb);

	return offset > 0 && offset == skb_transport_offset(skb) && !skb_network_offset(skb) &&
	       skb->ip_summed == CHECKSUM_PARTIAL && !skb_is_nonlinear(skb) && !skb_shared(skb) && skb->len >= offset + sizeof(struct tcphdr) &&
	       skb->len == offset + tcp_hdrlen(skb) && tcp_hdr(skb)->syn;
}
/* A SYN shares its tail with the copy that TCP keeps for retransmission, so the headers grow towards the head. */
bool rs_skb_cow_head(struct sk_buff *skb, u32 len) { return !skb_cow_head(skb, len); }
void rs_skb_add_tcp_option(struct sk_buff *skb, const u8 *option, u32 len)
{
	u32 before = tcp_hdrlen(skb), headers = skb->len;
	u8 *start = skb_push(skb, len);

	memmove(start, start + len, headers);
	memcpy(start + headers, option, len);
	skb->network_header -= len;
	skb->transport_header -= len;
	skb->csum_start -= len;
	tcp_hdr(skb)->doff += len / 4;
	/* So far the checksum covers only the pseudo-header, which has the length. */
	inet_proto_csum_replace2(&tcp_hdr(skb)->check, skb, htons(before), htons(before + len), true);
	if (ip_hdr(skb)->version == 4) {
		be16_add_cpu(&ip_hdr(skb)->tot_len, len);
		ip_send_check(ip_hdr(skb));
	} else {
		be16_add_cpu(&ipv6_hdr(skb)->payload_len, len);
	}
}

/*
 * Requests. The per-CPU word identifies the SYN that is being answered with the option. A mere flag
 * wouldn't do, since a real-time kernel may preempt the task that set it.
 */
static DEFINE_PER_CPU(u64, rs_smc_syn);
static u64 syn_id(__be16 port, u32 sequence) { return BIT_ULL(48) | (u64)ntohs(port) << 32 | sequence; }
void rs_set_smc_syn(const struct sk_buff *syn) { this_cpu_write(rs_smc_syn, syn_id(tcp_hdr(syn)->source, ntohl(tcp_hdr(syn)->seq))); }
void rs_clear_smc_syn(void) { this_cpu_write(rs_smc_syn, 0); }
bool rs_request_is_for_smc_syn(struct request_sock *request) { return this_cpu_read(rs_smc_syn) == syn_id(inet_rsk(request)->ir_rmt_port, tcp_rsk(request)->rcv_isn); }
struct sock *rs_request_listener(struct request_sock *request) { return request->rsk_listener; }
/* Sets the transmit queue unless it is set, and returns what it then is. */
u16 rs_request_settle_queue(struct request_sock *request, u16 queue)
{
	u16 found = cmpxchg(&req_to_sk(request)->sk_tx_queue_mapping, NO_QUEUE_MAPPING, queue);

	return found == NO_QUEUE_MAPPING ? queue : found;
}
