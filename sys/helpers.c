// SPDX-License-Identifier: GPL-2.0
/*
 * Macros, inline functions and fields that Rust can't reach directly. No decisions are made here.
 * A helper that wraps one function or macro has its name, after the prefix rs_.
 */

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
/* C's and Rust's target options differ, so LLVM inlines across them only if it is forced to. */
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/* Time, random numbers and the host */
const u64 RS_HZ = HZ;
const u64 RS_INITIAL_JIFFIES = INITIAL_JIFFIES;
u64 rs_local_clock(void) { return local_clock(); }
u64 rs_get_random_u64(void) { return get_random_u64(); }
u64 rs_siphash_3u64(u64 secret, u64 a, u64 b, u64 c) { return siphash_3u64(a, b, c, &(siphash_key_t){ { secret, ~secret } }); }
const char *rs_init_utsname_nodename(void) { return init_utsname()->nodename; }
bool rs_get_cpu_id(u32 *ident, u16 *machine)
{
#ifdef CONFIG_S390
	struct cpuid id;

	get_cpu_id(&id);
	*ident = id.ident;
	*machine = id.machine;
#endif
	return IS_ENABLED(CONFIG_S390);
}

/* The current task */
uintptr_t rs_current(void) { return (uintptr_t)current; }
void rs_init_wait(struct wait_queue_entry *entry) { init_wait(entry); }
void rs_init_waitqueue_func_entry(struct wait_queue_entry *entry, wait_queue_func_t woken) { init_waitqueue_func_entry(entry, woken); }
uintptr_t rs_set_current_interruptible(void) { __set_current_state(TASK_INTERRUPTIBLE); return (uintptr_t)current; }
void rs_set_current_running(void) { __set_current_state(TASK_RUNNING); }
/* The flags of a synchronous wake-up are private to the scheduler, but it passes them to a waiter. */
static int rs_sync_wake_flags;
static int note_wake_flags(struct wait_queue_entry *entry, unsigned int mode, int flags, void *key) { rs_sync_wake_flags = flags; return 0; }
void rs_learn_sync_wake_flags(void)
{
	DECLARE_WAIT_QUEUE_HEAD_ONSTACK(queue);
	DEFINE_WAIT_FUNC(entry, note_wake_flags);

	add_wait_queue(&queue, &entry);
	__wake_up_sync(&queue, TASK_NORMAL);
	remove_wait_queue(&queue, &entry);
}
void rs_wake_task_sync(uintptr_t task)
{
	struct wait_queue_entry entry = { .private = (void *)task };

	default_wake_function(&entry, TASK_INTERRUPTIBLE, rs_sync_wake_flags, NULL);
}
bool rs_signal_pending(void) { return signal_pending(current); }
void rs_pagefault_disable(void) { pagefault_disable(); }
void rs_pagefault_enable(void) { pagefault_enable(); }
bool rs_exiting(void) { return current->flags & PF_EXITING; }
bool rs_should_yield(void) { cpu_relax(); return need_resched(); }

/* Tracepoints */
bool rs_trace_smc_switch_to_fallback_enabled(void) { return trace_smc_switch_to_fallback_enabled(); }
bool rs_trace_smc_tx_sendmsg_enabled(void) { return trace_smc_tx_sendmsg_enabled(); }
bool rs_trace_smc_rx_recvmsg_enabled(void) { return trace_smc_rx_recvmsg_enabled(); }

#include "adapter/helpers.c"
#include "mm/helpers.c"
#include "netlink/helpers.c"
#include "sync/helpers.c"

/* A part may call the helpers of those that are included before it. */
#include "net/field_helpers.c"
#include "net/sock_helpers.c"
#include "compat/helpers.c"
#include "dibs/helpers.c"
#include "ib/helpers.c"
#include "net/handover_helpers.c"
#include "net/helpers.c"
#include "net/interface/helpers.c"
#include "net/smc_option/helpers.c"
#include "probe/helpers.c"

#ifdef RS_INLINE
#pragma clang attribute pop
#endif
