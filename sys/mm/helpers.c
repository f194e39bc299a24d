// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about pages, and who pays for them. */

/* Accounting for memory */
static DEFINE_PER_CPU(long, rs_balance);
long rs_balance_add(long bytes) { return this_cpu_add_return(rs_balance, bytes); }
long rs_balance_take(void) { return this_cpu_xchg(rs_balance, 0); }
long rs_balance_of(unsigned int cpu) { return cpu_possible(cpu) ? READ_ONCE(per_cpu(rs_balance, cpu)) : 0; }
unsigned long rs_totalram_pages(void) { return totalram_pages(); }
void *rs_set_active_memcg(void *cgroup) { return set_active_memcg(cgroup); }
#ifdef CONFIG_MEMCG
void *rs_root_mem_cgroup(void) { return root_mem_cgroup; }
/* This identifies whom an allocation would charge now. */
uintptr_t rs_charge_target(void) { return (uintptr_t)current->active_memcg ?: (uintptr_t)rcu_access_pointer(current->cgroups); }
/* Where socks have no cgroups this returns NULL, so that the running task is charged. */
void *rs_sock_cgroup(struct sock *sk) { return READ_ONCE(sk->sk_memcg) ?: mem_cgroup_sockets_enabled && cgroup_subsys_on_dfl(memory_cgrp_subsys) ? root_mem_cgroup : NULL; }
unsigned long rs_cgroup_free_pages(void)
{
	struct page_counter *level = current->active_memcg ? &current->active_memcg->memory : NULL;
	long least = LONG_MAX;

	for (; level; level = level->parent)
		least = min_t(long, least, READ_ONCE(level->max) - page_counter_read(level));
	return max(least, 0L);
}
unsigned long rs_cgroup_file_pages(void)
{
	struct mem_cgroup *cgroup = current->active_memcg;
	unsigned long pages = 0;
	int node;

	if (!cgroup)
		return 0;
	for_each_node_state(node, N_MEMORY) {
		struct lruvec *lists = &cgroup->nodeinfo[node]->lruvec;

		for (int zone = 0; zone < MAX_NR_ZONES; zone++) {
			pages += mem_cgroup_get_zone_lru_size(lists, LRU_INACTIVE_FILE, zone) +
				 mem_cgroup_get_zone_lru_size(lists, LRU_ACTIVE_FILE, zone);
#ifdef CONFIG_LRU_GEN
			for (int generation = 0; generation < MAX_NR_GENS; generation++)
				pages += READ_ONCE(lists->lrugen.nr_pages[generation][LRU_GEN_FILE][zone]);
#endif
		}
	}
	return max_t(long, pages, 0);
}
bool rs_sock_cgroup_is_limited(struct sock *sk)
{
	struct mem_cgroup *cgroup = READ_ONCE(sk->sk_memcg);

	for (struct page_counter *level = cgroup ? &cgroup->memory : NULL; level; level = level->parent)
		if (min(READ_ONCE(level->max), READ_ONCE(level->high)) < totalram_pages())
			return true;
	return false;
}
#else
unsigned long rs_cgroup_file_pages(void) { return 0; }
bool rs_sock_cgroup_is_limited(struct sock *sk) { return false; }
void *rs_root_mem_cgroup(void) { return NULL; }
uintptr_t rs_charge_target(void) { return 0; }
void *rs_sock_cgroup(struct sock *sk) { return NULL; }
unsigned long rs_cgroup_free_pages(void) { return LONG_MAX; }
#endif
bool rs_could_allocate(size_t len)
{
	struct folio *folio = folio_alloc(GFP_NOIO | __GFP_NORETRY | __GFP_NOWARN | __GFP_ACCOUNT, get_order(len));

	if (folio)
		folio_put(folio);
	return folio;
}
unsigned int rs_memalloc_noio_save(void) { return memalloc_noio_save(); }
void rs_memalloc_noio_restore(unsigned int flags) { memalloc_noio_restore(flags); }
typedef unsigned long (*rs_shrink_t)(struct shrinker *, struct shrink_control *);
void *rs_shrinker_alloc_and_register(rs_shrink_t count, rs_shrink_t scan)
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
unsigned long rs_shrink_nr_to_scan(struct shrink_control *request) { return request->nr_to_scan; }

/* A sock's buffers. If a setsockopt comes in between, the cmpxchg fails and the program's size stays. */
static void raise_buffer(struct sock *sk, int *size, int bytes, u8 lock)
{
	int old = smp_load_acquire(size);

	if (bytes > old && !(data_race(sk->sk_userlocks) & lock))
		cmpxchg(size, old, bytes);
}
void rs_sock_raise_send_buffer(struct sock *sk, int bytes) { raise_buffer(sk, &sk->sk_sndbuf, bytes, SOCK_SNDBUF_LOCK); }
void rs_sock_raise_receive_buffer(struct sock *sk, int bytes) { raise_buffer(sk, &sk->sk_rcvbuf, bytes, SOCK_RCVBUF_LOCK); }
u32 rs_tcp_wmem_max(struct sock *sk) { return READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_wmem[2]); }
u32 rs_tcp_rmem_max(struct sock *sk) { return READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_rmem[2]); }
bool rs_tcp_moderates_rcvbuf(struct sock *sk) { return READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_moderate_rcvbuf); }
u32 rs_sk_uid(struct sock *sk) { return __kuid_val(sk_uid(sk)); }

/* Pages. A folio of ours counts its handles in its private word, since others may hold references too. */
static atomic_long_t *handles_of(struct folio *folio) { return (atomic_long_t *)&folio->private; }
void *rs_folio_alloc(unsigned int order, bool zero)
{
	/* GFP_NOIO rules out compaction, but still reclaims from a cgroup that is full of cached files. */
	gfp_t flags = zero ? GFP_NOIO | __GFP_NORETRY | __GFP_ZERO : order ? GFP_NOWAIT | __GFP_NORETRY : GFP_KERNEL;
	struct folio *folio;

	/* The caller can do with a smaller buffer, so a costly one is no reason to wake kswapd. */
	if (!zero && order > PAGE_ALLOC_COSTLY_ORDER)
		flags &= ~__GFP_KSWAPD_RECLAIM;
	folio = folio_alloc(flags | __GFP_ACCOUNT | __GFP_NOWARN, order);
	if (!folio)
		return NULL;
	atomic_long_set(handles_of(folio), 1);
	return folio_address(folio);
}
void rs_folio_add_handle(void *p) { atomic_long_inc(handles_of(virt_to_folio(p))); }
long rs_folio_handles(void *p) { return atomic_long_read(handles_of(virt_to_folio(p))); }
bool rs_folio_drop_handle(void *p) { return atomic_long_dec_and_test(handles_of(virt_to_folio(p))); }
bool rs_is_folio(void *p, size_t len) { return virt_addr_valid(p) && folio_address(virt_to_folio(p)) == p && len <= folio_size(virt_to_folio(p)); }
void *rs_vzalloc(size_t len) { return __vmalloc(len, GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN | __GFP_ZERO); }
void *rs_vmalloc_page_address(void *p) { return page_address(vmalloc_to_page(p)); }
/* With bottom halves off, vfree leaves the work to a worker. */
void rs_vfree_deferred(void *p) { local_bh_disable(); vfree(p); local_bh_enable(); }
/* The ordering puts the accesses of those who have let go before the caller's. */
int rs_folio_ref_count(void *p) { return atomic_read_acquire(&virt_to_folio(p)->_refcount); }
void rs_folio_get(void *p) { folio_get(virt_to_folio(p)); }
void rs_folio_put(void *p) { folio_put(virt_to_folio(p)); }

/* The folios that each CPU keeps */
#define FOLIO_SLOTS 8
const u32 RS_FOLIO_SLOTS = FOLIO_SLOTS;
static DEFINE_PER_CPU(void *, rs_folio_slots[FOLIO_SLOTS]);
void *rs_folio_slot_xchg(u32 slot, void *p) { return xchg(raw_cpu_ptr(&rs_folio_slots[slot]), p); }
void *rs_folio_slot_take_from(unsigned int cpu, u32 slot) { return cpu_possible(cpu) ? xchg(&per_cpu(rs_folio_slots[slot], cpu), NULL) : NULL; }
bool rs_folio_is_reusable(void *p) { return rs_folio_ref_count(p) == 1 && folio_nid(virt_to_folio(p)) == numa_mem_id() && !want_init_on_free(); }
