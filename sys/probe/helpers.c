// SPDX-License-Identifier: GPL-2.0
/* The part of ../helpers.c that is about probes. */

#include <linux/kprobes.h>

/* Returns NULL if there is no memory. */
struct kprobe *rs_probe_alloc(const char *function, kprobe_pre_handler_t entered)
{
	struct kprobe *probe = kzalloc_obj(*probe);

	if (probe) {
		probe->symbol_name = function;
		probe->pre_handler = entered;
	}
	return probe;
}
void rs_probe_free(struct kprobe *probe) { kfree(probe); }
int rs_register_kprobe(struct kprobe *probe) { return register_kprobe(probe); }
void rs_unregister_kprobe(struct kprobe *probe) { unregister_kprobe(probe); }
void rs_regs_get_kernel_arguments(struct pt_regs *regs, unsigned long *three)
{
	three[0] = regs_get_kernel_argument(regs, 0);
	three[1] = regs_get_kernel_argument(regs, 1);
	three[2] = regs_get_kernel_argument(regs, 2);
}

/* Marks on tasks; the walk needs RCU. */
unsigned int *rs_personality(void) { return &current->personality; }
bool rs_runs_set_id(void) { return !uid_eq(current_uid(), current_euid()) || !gid_eq(current_gid(), current_egid()); }
bool rs_some_personality_has(unsigned int bits)
{
	struct task_struct *process, *thread;

	for_each_process_thread(process, thread)
		if (READ_ONCE(thread->personality) & bits)
			return true;
	return false;
}
