// SPDX-License-Identifier: GPL-2.0
/*
 * What the adapters put on the wire. Soft-RoCE has only RoCEv2, so a RoCEv1 frame travels as a
 * packet to another UDP port, between the link-local addresses of the two MAC addresses. Like the
 * real frame it crosses no router, takes GIDs of any kind, and reaches no RoCEv2 queue pair.
 */
#include <linux/etherdevice.h>
#include <linux/inetdevice.h>
#include <linux/netfilter.h>
#include <linux/udp.h>
#include <linux/unaligned.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <rdma/ib_cache.h>

#include "fake_adapter.h"

#define ROCE_V1_PORT (ROCE_V2_UDP_DPORT + 1)

/* A datagram begins with these, up to the destination in its base transport header. */
struct headers {
	struct udphdr udp;
	u8 before_destination[5];
	u8 destination[3];
};

COUNTER(frames_of_other_kind);

static void link_local_address(union ib_gid *gid, const u8 *mac)
{
	gid->global.subnet_prefix = cpu_to_be64(0xfe80ULL << 48);
	addrconf_addr_eui48(gid->raw + 8, mac);
}

/* Gives `source`, a copy of the path's GID entry, and `path` the addresses that carry RoCEv1. */
int address_roce_v1(struct ib_gid_attr *source, struct rdma_ah_attr *path)
{
	struct net_device *interface;

	guard(rcu)();
	interface = rdma_read_gid_attr_ndev_rcu(path->grh.sgid_attr);
	if (IS_ERR(interface))
		return PTR_ERR(interface);
	if (ether_addr_equal(interface->dev_addr, path->roce.dmac)) {
		/* Soft-RoCE turns such a packet round itself, but needs a route, and lo has no other. */
		ipv6_addr_set_v4mapped(inet_select_addr(interface, 0, RT_SCOPE_HOST),
				       (struct in6_addr *)&source->gid);
		path->grh.dgid = source->gid;
	} else {
		link_local_address(&source->gid, interface->dev_addr);
		link_local_address(&path->grh.dgid, path->roce.dmac);
	}
	source->gid_type = IB_GID_TYPE_ROCE_UDP_ENCAP;
	path->grh.sgid_attr = source;
	return 0;
}

/* Returns the headers of a RoCE packet of either kind, ready to be changed, or else null. */
static struct headers *roce_headers(struct sk_buff *packet, u8 family)
{
	bool is_ipv4 = family == NFPROTO_IPV4;
	u32 offset = is_ipv4 ? ip_hdrlen(packet) : sizeof(struct ipv6hdr);
	u8 protocol = is_ipv4 ? ip_hdr(packet)->protocol : ipv6_hdr(packet)->nexthdr;
	const struct headers *headers;
	struct headers copy;

	if (protocol != IPPROTO_UDP || (is_ipv4 && ip_is_fragment(ip_hdr(packet))))
		return NULL;
	headers = skb_header_pointer(packet, offset, sizeof(copy), &copy);
	if (!headers ||
	    (ntohs(headers->udp.dest) != ROCE_V2_UDP_DPORT && ntohs(headers->udp.dest) != ROCE_V1_PORT))
		return NULL;
	if (skb_ensure_writable(packet, offset + sizeof(copy)))
		return NULL;
	return (void *)packet->data + offset;
}

/* Soft-RoCE's socket for a queue pair points back at it. */
static bool is_from_roce_v1(const struct sock *sock)
{
	unsigned long flags, id;
	struct fake_qp *qp;
	bool found = false;

	xa_lock_irqsave(&queue_pairs, flags);
	xa_for_each(&queue_pairs, id, qp)
		found |= qp->is_roce_v1 && qp->ib == sock->sk_user_data;
	xa_unlock_irqrestore(&queue_pairs, flags);
	return found;
}

static bool is_for_roce_v1(const struct in6_addr *address, u32 number)
{
	unsigned long flags, id;
	struct fake_qp *qp;
	bool found = false;

	xa_lock_irqsave(&queue_pairs, flags);
	xa_for_each(&queue_pairs, id, qp)
		found |= qp->is_roce_v1 && qp->ib->qp_num == number &&
			 !memcmp(&qp->source.gid, address, sizeof(*address));
	xa_unlock_irqrestore(&queue_pairs, flags);
	return found;
}

static unsigned int on_output(void *unused, struct sk_buff *packet, const struct nf_hook_state *hook)
{
	struct headers *headers = roce_headers(packet, hook->pf);

	if (!headers || !packet->sk)
		return NF_ACCEPT;
	if (hook->pf == NFPROTO_IPV6 && is_from_roce_v1(packet->sk))
		headers->udp.dest = htons(ROCE_V1_PORT);
	/* Soft-RoCE can't destroy a queue pair while a dead path holds one of its packets. */
	skb_orphan(packet);
	return NF_ACCEPT;
}

static unsigned int on_input(void *unused, struct sk_buff *packet, const struct nf_hook_state *hook)
{
	struct headers *headers = roce_headers(packet, hook->pf);

	if (!headers)
		return NF_ACCEPT;
	/* An IPv4 packet never has the addresses of a RoCEv1 queue pair. */
	if (hook->pf == NFPROTO_IPV6 &&
	    (ntohs(headers->udp.dest) == ROCE_V1_PORT) !=
	    is_for_roce_v1(&ipv6_hdr(packet)->daddr, get_unaligned_be24(headers->destination))) {
		atomic_long_inc(&frames_of_other_kind);
		return NF_DROP;
	}
	if (hook->pf == NFPROTO_IPV6)
		headers->udp.dest = htons(ROCE_V2_UDP_DPORT);
	/*
	 * Soft-RoCE frees a stopped queue pair's packets with interrupts off, which a card's page pool
	 * doesn't allow. So the bytes move out of the pool.
	 */
	if (packet->pp_recycle &&
	    (skb_linearize(packet) || pskb_expand_head(packet, 0, 0, GFP_ATOMIC)))
		return NF_DROP;
	return NF_ACCEPT;
}

static const struct nf_hook_ops hooks[] = {
	{ .hook = on_output, .pf = NFPROTO_IPV4, .hooknum = NF_INET_POST_ROUTING, .priority = 1000 },
	{ .hook = on_output, .pf = NFPROTO_IPV6, .hooknum = NF_INET_POST_ROUTING, .priority = 1000 },
	{ .hook = on_input, .pf = NFPROTO_IPV4, .hooknum = NF_INET_PRE_ROUTING, .priority = -1000 },
	{ .hook = on_input, .pf = NFPROTO_IPV6, .hooknum = NF_INET_PRE_ROUTING, .priority = -1000 },
};

static int enter_namespace(struct net *net)
{
	return nf_register_net_hooks(net, hooks, ARRAY_SIZE(hooks));
}

static void leave_namespace(struct net *net)
{
	nf_unregister_net_hooks(net, hooks, ARRAY_SIZE(hooks));
}

static struct pernet_operations namespaces = { .init = enter_namespace, .exit = leave_namespace };

int start_frames(void)
{
	return register_pernet_subsys(&namespaces);
}

void stop_frames(void)
{
	unregister_pernet_subsys(&namespaces);
}
