// SPDX-License-Identifier: GPL-2.0
/* The part of ../../helpers.c that is about interfaces and routes. */

#include <net/ip6_checksum.h>
#include <net/ip6_route.h>
#include <net/tcx.h>
#include <net/xfrm.h>

/* Network interfaces; the walks need RCU. */
void rs_dev_hold(struct net_device *dev) { dev_hold(dev); }
void rs_dev_put(struct net_device *dev) { dev_put(dev); }
struct net_device *rs_ip_dev_find(struct sock *sk, __be32 address) { return __ip_dev_find(sock_net(sk), address, false); }
struct net_device *rs_ipv6_dev_find(struct sock *sk, const struct in6_addr *address) { return ipv6_dev_find(sock_net(sk), address, dev_get_by_index_rcu(sock_net(sk), sk->sk_bound_dev_if)); }
struct net_device *rs_dev_bound_to(struct sock *sk) { return dev_get_by_index_rcu(sock_net(sk), READ_ONCE(sk->sk_bound_dev_if)); }
struct net_device *rs_netdev_notifier_info_to_dev(void *info) { return netdev_notifier_info_to_dev(info); }
struct net_device *rs_dev_nth_lower(struct net_device *dev, u32 n)
{
	struct list_head *position = &dev->adj_list.lower;
	struct net_device *lower;

	do
		lower = netdev_next_lower_dev_rcu(dev, &position);
	while (lower && n--);
	return lower;
}
struct net *rs_dev_net(struct net_device *dev) { return dev_net_rcu(dev); }
u32 rs_dev_index(struct net_device *dev) { return READ_ONCE(dev->ifindex); }
const char *rs_dev_name(struct net_device *dev) { return dev->name; }
struct device *rs_dev_parent(struct net_device *dev) { return dev->dev.parent; }
u16 rs_dev_port(struct net_device *dev) { return dev->dev_port; }
u16 rs_dev_vlan(struct net_device *dev) { return is_vlan_dev(dev) ? vlan_dev_vlan_id(dev) : 0; }
u32 rs_dev_vrf(struct net_device *dev) { return l3mdev_master_ifindex_rcu(dev); }
u32 rs_dev_bond(struct net_device *dev) { struct net_device *master = netdev_master_upper_dev_get_rcu(dev); return master && netif_is_lag_master(master) ? master->ifindex : 0; }
bool rs_dev_is_8021q(struct net_device *dev) { return is_vlan_dev(dev) && vlan_dev_vlan_proto(dev) == htons(ETH_P_8021Q); }
bool rs_dev_is_switch(struct net_device *dev) { return netif_is_lag_master(dev) || netif_is_bridge_master(dev) || netif_is_macvlan(dev); }
bool rs_dev_is_like(struct net_device *dev, struct net_device *other) { return dev->rtnl_link_ops == other->rtnl_link_ops; }
bool rs_dev_is_adapter(struct net_device *dev) { return dev->dev.parent && !dev->rtnl_link_ops; }
bool rs_dev_has_egress_filter(struct net_device *dev)
{
#ifdef CONFIG_NET_XGRESS
	struct bpf_mprog_entry *tc = rcu_dereference(dev->tcx_egress);

	if (tc && (bpf_mprog_total(tc) || rcu_access_pointer(tcx_entry(tc)->miniq)))
		return true;
#endif
#ifdef CONFIG_NETFILTER_EGRESS
	if (rcu_access_pointer(dev->nf_hooks_egress))
		return true;
#endif
	return false;
}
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

/* Routes */
struct rs_hop {
	struct net_device *dev;
	struct in6_addr address;
	bool is_gateway, is_local, is_ipsec, is_encapsulated;
};
/* The caller holds RCU. An IPsec policy that waits for its keys gives a queue or a black hole. */
void rs_route_read(struct dst_entry *route, const struct in6_addr *to, struct rs_hop *hop)
{
	*hop = (struct rs_hop){ .dev = dst_dev_rcu(route), .address = *to, .is_encapsulated = route->lwtstate };
	hop->is_local = hop->dev->flags & IFF_LOOPBACK;
	hop->is_ipsec = dst_xfrm(route) || route->flags & DST_XFRM_QUEUE || route->ops->mtu == dst_blackhole_mtu;
	if (hop->is_ipsec)
		return;
	if (route->ops->family == AF_INET6) {
		hop->is_local |= !!(dst_rt6_info(route)->rt6i_flags & RTF_LOCAL);
		hop->is_gateway = dst_rt6_info(route)->rt6i_flags & RTF_GATEWAY;
		hop->address = *rt6_nexthop(dst_rt6_info(route), to);
		return;
	}
	hop->is_local |= !!(dst_rtable(route)->rt_flags & RTCF_LOCAL);
	hop->is_gateway = dst_rtable(route)->rt_uses_gateway;
	if (hop->is_gateway && dst_rtable(route)->rt_gw_family == AF_INET6)
		hop->address = dst_rtable(route)->rt_gw6;
	else if (hop->is_gateway)
		ipv6_addr_set_v4mapped(dst_rtable(route)->rt_gw4, &hop->address);
}
/* Looks up a route with no mark, user, protocol or port. IPv4 addresses are mapped. */
struct dst_entry *rs_route(struct net *net, u32 interface, const struct in6_addr *from, const struct in6_addr *to)
{
	struct dst_entry *route;

	if (ipv6_addr_v4mapped(to))
		route = ERR_CAST(ip_route_output_key(net, &(struct flowi4){ .saddr = from->s6_addr32[3], .daddr = to->s6_addr32[3], .flowi4_oif = interface }));
	else
		route = ip6_route_output(net, NULL, &(struct flowi6){ .saddr = *from, .daddr = *to, .flowi6_oif = interface });
	if (IS_ERR(route))
		return NULL;
	if (!route->error)
		return route;
	dst_release(route);
	return NULL;
}
/* The caller holds the sock's lock. A failure is not left for SO_ERROR to find. */
struct dst_entry *rs_sock_route(struct sock *sk)
{
	int soft_error = READ_ONCE(sk->sk_err_soft);

	if (!inet_csk(sk)->icsk_af_ops->rebuild_header(sk))
		return sk_dst_get(sk);
	WRITE_ONCE(sk->sk_err_soft, soft_error);
	return NULL;
}
void rs_dst_release(struct dst_entry *route) { dst_release(route); }
bool rs_route_next_hop(struct dst_entry *route, const struct in6_addr *to, u8 mac[MAX_ADDR_LEN])
{
	struct neighbour *hop = dst_neigh_lookup(route, ipv6_addr_v4mapped(to) ? (const void *)&to->s6_addr32[3] : to);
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

/* A sample segment: the ACK that TCP would send now. These need the sock's lock, and RCU. */
static bool sends_ipv6(struct sock *sk) { return sk->sk_family == AF_INET6 && !ipv6_addr_v4mapped(&sk->sk_v6_daddr); }
bool rs_sock_has_ip_options(struct sock *sk) { return sends_ipv6(sk) ? !!rcu_access_pointer(inet6_sk(sk)->opt) : !!rcu_access_pointer(inet_sk(sk)->inet_opt); }
/* A child has no file until it is accepted, so rules about owners know it by its listener. */
static struct sock *owner_of(struct sock *sk)
{
	struct socket *socket = READ_ONCE(sk->sk_socket);
	int bound = sk->sk_bound_dev_if;
	struct sock *listener;

	if (socket && READ_ONCE(socket->file))
		return sk;
	if (sends_ipv6(sk))
		listener = inet6_lookup_listener(sock_net(sk), NULL, 0, &sk->sk_v6_daddr, sk->sk_dport, &sk->sk_v6_rcv_saddr, sk->sk_num, bound, 0);
	else
		listener = __inet_lookup_listener(sock_net(sk), NULL, 0, sk->sk_daddr, sk->sk_dport, sk->sk_rcv_saddr, sk->sk_num, bound, 0);
	return listener ?: sk;
}
static void push_ipv4_header(struct sock *sk, struct sk_buff *skb)
{
	struct inet_sock *inet = inet_sk(sk);

	tcp_hdr(skb)->check = ~tcp_v4_check(skb->len, inet->inet_saddr, inet->inet_daddr, 0);
	skb_push(skb, sizeof(struct iphdr));
	skb_reset_network_header(skb);
	*ip_hdr(skb) = (struct iphdr){ .version = 4, .ihl = 5, .tos = inet->tos, .tot_len = htons(skb->len), .frag_off = htons(IP_DF), .ttl = IPDEFTTL, .protocol = IPPROTO_TCP };
	ip_hdr(skb)->saddr = inet->inet_saddr;
	ip_hdr(skb)->daddr = inet->inet_daddr;
	ip_send_check(ip_hdr(skb));
	skb->protocol = htons(ETH_P_IP);
}
static void push_ipv6_header(struct sock *sk, struct sk_buff *skb)
{
	struct ipv6_pinfo *inet6 = inet6_sk(sk);

	tcp_hdr(skb)->check = ~tcp_v6_check(skb->len, &inet6->saddr, &sk->sk_v6_daddr, 0);
	skb_push(skb, sizeof(struct ipv6hdr));
	skb_reset_network_header(skb);
	*ipv6_hdr(skb) = (struct ipv6hdr){ .payload_len = htons(sizeof(struct tcphdr)), .nexthdr = IPPROTO_TCP, .hop_limit = IPV6_DEFAULT_HOPLIMIT };
	ipv6_hdr(skb)->saddr = inet6->saddr;
	ipv6_hdr(skb)->daddr = sk->sk_v6_daddr;
	ip6_flow_hdr(ipv6_hdr(skb), inet6->tclass, inet6->flow_label & IPV6_FLOWLABEL_MASK);
	IP6CB(skb)->nhoff = offsetof(struct ipv6hdr, nexthdr);
	skb->protocol = htons(ETH_P_IPV6);
}
struct sk_buff *rs_sample_new(struct sock *sk, struct dst_entry *route)
{
	struct sk_buff *skb = alloc_skb(MAX_TCP_HEADER, GFP_ATOMIC | __GFP_NOWARN);
	struct tcp_sock *tcp = tcp_sk(sk);

	if (!skb)
		return NULL;
	skb_reserve(skb, MAX_TCP_HEADER);
	skb_push(skb, sizeof(struct tcphdr));
	skb_reset_transport_header(skb);
	*tcp_hdr(skb) = (struct tcphdr){
		.source = inet_sk(sk)->inet_sport, .dest = sk->sk_dport, .seq = htonl(tcp->snd_nxt), .ack_seq = htonl(tcp->rcv_nxt),
		.doff = sizeof(struct tcphdr) / 4, .ack = 1, .window = htons(min(tcp_receive_window(tcp) >> tcp->rx_opt.rcv_wscale, U16_MAX)),
	};
	skb->ip_summed = CHECKSUM_PARTIAL;
	skb->csum_start = skb_transport_header(skb) - skb->head;
	skb->csum_offset = offsetof(struct tcphdr, check);
	if (sends_ipv6(sk))
		push_ipv6_header(sk, skb);
	else
		push_ipv4_header(sk, skb);
	skb->mark = READ_ONCE(sk->sk_mark);
	skb->priority = READ_ONCE(sk->sk_priority);
	skb_set_owner_edemux(skb, owner_of(sk));
	skb_dst_set(skb, dst_clone(route));
	return skb;
}
/*
 * Returns the sample as it would go to its interface, or NULL if a hook has taken it. A sample that
 * a hook has queued is discarded when it is reinjected.
 */
struct sk_buff *rs_sample_filter(struct sock *sk, struct sk_buff *skb)
{
	u8 family = sends_ipv6(sk) ? NFPROTO_IPV6 : NFPROTO_IPV4;

	skb = sends_ipv6(sk) ? l3mdev_ip6_out(sk, skb) : l3mdev_ip_out(sk, skb);
	if (!skb || nf_hook(family, NF_INET_LOCAL_OUT, sock_net(sk), sk, skb, NULL, skb_dst_dev_rcu(skb), dst_discard_out) != 1)
		return NULL;
	skb->dev = skb_dst_dev_rcu(skb);
	if (dst_xfrm(skb_dst(skb)))
		return skb;
	return nf_hook(family, NF_INET_POST_ROUTING, sock_net(sk), sk, skb, NULL, skb->dev, dst_discard_out) == 1 ? skb : NULL;
}
struct dst_entry *rs_sample_route(struct sk_buff *skb, struct in6_addr *to)
{
	if (ip_hdr(skb)->version == 6)
		*to = ipv6_hdr(skb)->daddr;
	else
		ipv6_addr_set_v4mapped(ip_hdr(skb)->daddr, to);
	return skb_dst(skb);
}
void rs_consume_skb(struct sk_buff *skb) { consume_skb(skb); }
u32 rs_tcp_round_trip_ms(struct sock *sk) { return (READ_ONCE(tcp_sk(sk)->srtt_us) >> 3) / USEC_PER_MSEC; }
u32 rs_tcp_quiet_ms(struct sock *sk) { return jiffies_to_msecs(tcp_jiffies32 - READ_ONCE(inet_csk(sk)->icsk_ack.lrcvtime)); }

/* Only key managers are notified of IPsec policies. This one creates no key and no policy. */
#ifdef CONFIG_XFRM
static void (*policy_changed)(void);
static int acquire_nothing(struct xfrm_state *state, struct xfrm_tmpl *template, struct xfrm_policy *policy) { return -EINVAL; }
static struct xfrm_policy *compile_nothing(struct sock *sk, int option, u8 *data, int len, int *error) { return NULL; }
static int notify_policy(struct xfrm_policy *policy, int direction, const struct km_event *event) { policy_changed(); return 0; }
static struct xfrm_mgr policy_watch = { .acquire = acquire_nothing, .compile_policy = compile_nothing, .notify_policy = notify_policy };
void rs_watch_policies(void (*changed)(void)) { policy_changed = changed; xfrm_register_km(&policy_watch); }
void rs_unwatch_policies(void) { xfrm_unregister_km(&policy_watch); }
#else
void rs_watch_policies(void (*changed)(void)) { }
void rs_unwatch_policies(void) { }
#endif
