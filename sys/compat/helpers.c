// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that depends on the kernel's version, or on which of SMC's parts it has. */

const bool RS_HAS_INFINIBAND = IS_ENABLED(CONFIG_INFINIBAND);
const bool RS_HAS_DIBS = IS_ENABLED(CONFIG_DIBS);
const bool RS_HAS_NETFILTER = IS_ENABLED(CONFIG_NETFILTER);
const bool RS_HAS_SMC_OPTION = IS_ENABLED(CONFIG_SMC);

/* Only irq_lock.rs calls these. */
unsigned long rs_spin_lock_irqsave(spinlock_t *lock) { unsigned long flags; spin_lock_irqsave(lock, flags); return flags; }
bool rs_spin_trylock_irqsave(spinlock_t *lock, unsigned long *flags) { return spin_trylock_irqsave(lock, *flags); }
void rs_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags) { spin_unlock_irqrestore(lock, flags); }

/* TCP's own handling of the SMC option. Without it, nothing calls these. */
#if IS_ENABLED(CONFIG_SMC)
void rs_tcp_enable_smc_option(void) { static_branch_enable(&tcp_have_smc); }
bool rs_tcp_syn_smc(struct sock *sk) { return READ_ONCE(tcp_sk(sk)->syn_smc); }
void rs_tcp_set_syn_smc(struct sock *sk, bool on) { WRITE_ONCE(tcp_sk(sk)->syn_smc, on); }
void rs_tcp_set_congestion_check(struct sock *sk, bool (*check)(const struct sock *)) { WRITE_ONCE(tcp_sk(sk)->smc_hs_congested, check); }
#else
void rs_tcp_enable_smc_option(void) { }
bool rs_tcp_syn_smc(struct sock *sk) { return false; }
void rs_tcp_set_syn_smc(struct sock *sk, bool on) { }
void rs_tcp_set_congestion_check(struct sock *sk, bool (*check)(const struct sock *)) { }
#endif

/*
 * The netfilter hooks for our own handling. They come first, so that a firewall sees the option as
 * it would see TCP's.
 */
bool rs_write_smc_option(struct sk_buff *skb);
#ifdef CONFIG_NETFILTER
static unsigned int rs_local_out(void *priv, struct sk_buff *skb, const struct nf_hook_state *state)
{
	if (likely(!skb->sk || !((1 << READ_ONCE(skb->sk->sk_state)) & (TCPF_SYN_SENT | TCPF_NEW_SYN_RECV))))
		return NF_ACCEPT;
	return rs_write_smc_option(skb) ? NF_ACCEPT : NF_DROP;
}
static const struct nf_hook_ops rs_hooks[] = {
	{ .hook = rs_local_out, .pf = NFPROTO_IPV4, .hooknum = NF_INET_LOCAL_OUT, .priority = INT_MIN },
	{ .hook = rs_local_out, .pf = NFPROTO_IPV6, .hooknum = NF_INET_LOCAL_OUT, .priority = INT_MIN },
};
int rs_nf_register_net_hooks(struct net *net) { return nf_register_net_hooks(net, rs_hooks, ARRAY_SIZE(rs_hooks)); }
void rs_nf_unregister_net_hooks(struct net *net) { nf_unregister_net_hooks(net, rs_hooks, ARRAY_SIZE(rs_hooks)); }
#else
int rs_nf_register_net_hooks(struct net *net) { return -EOPNOTSUPP; }
void rs_nf_unregister_net_hooks(struct net *net) { }
#endif
