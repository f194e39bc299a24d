// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about locks, deferred work and per-CPU data. */

/* Locks and deferred work */
void rs_spin_lock_bh(spinlock_t *lock) { spin_lock_bh(lock); }
bool rs_spin_trylock_bh(spinlock_t *lock) { return spin_trylock_bh(lock); }
void rs_spin_unlock_bh(spinlock_t *lock) { spin_unlock_bh(lock); }
unsigned long rs_msecs_to_jiffies(u32 ms) { return msecs_to_jiffies(ms); }
void rs_tasklet_schedule(struct tasklet_struct *t) { tasklet_schedule(t); }
struct workqueue_struct *rs_alloc_workqueue(void) { return alloc_workqueue("smc_rs", WQ_PERCPU | WQ_HIGHPRI, 0); }
void rs_INIT_WORK(struct work_struct *work, work_func_t run) { INIT_WORK(work, run); }
bool rs_queue_work(struct workqueue_struct *wq, struct work_struct *work) { return queue_work(wq, work); }
void rs_timer_setup(struct timer_list *timer, void (*run)(struct timer_list *)) { timer_setup(timer, run, 0); }
bool rs_timers_are_fine(void) { return hrtimer_resolution <= NSEC_PER_USEC; }
void rs_hrtimer_setup(struct hrtimer *timer, enum hrtimer_restart (*run)(struct hrtimer *)) { hrtimer_setup(timer, run, CLOCK_MONOTONIC, HRTIMER_MODE_REL_SOFT); }
void rs_hrtimer_start(struct hrtimer *timer, u32 microseconds) { hrtimer_start(timer, us_to_ktime(microseconds), HRTIMER_MODE_REL_SOFT); }

/* Per-CPU data. GCC keeps it in an address space of its own, which only an integer may leave. */
static char __percpu *per_cpu_base(void *base) { return (char __percpu __force *)(uintptr_t)base; }
void *rs_alloc_percpu(size_t size, size_t align) { return (void *)(__force uintptr_t)__alloc_percpu_gfp(size, align, GFP_KERNEL_ACCOUNT); }
void rs_free_percpu(void *base) { free_percpu(per_cpu_base(base)); }
void *rs_per_cpu_ptr(void *base, unsigned int cpu) { return cpu_possible(cpu) ? per_cpu_ptr(per_cpu_base(base), cpu) : NULL; }
void *rs_get_cpu_ptr(void *base) { return get_cpu_ptr(per_cpu_base(base)); }
void rs_put_cpu_ptr(void) { preempt_enable(); }
