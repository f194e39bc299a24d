// SPDX-License-Identifier: GPL-2.0
/* The parameters with which a test looks at queue pairs, and makes things happen to them. */
#include "fake_adapter.h"

#define NAME_FORMAT "%63s"

/* The lock of `queue_pairs` guards it. */
static struct failure {
	char device[IB_DEVICE_NAME_MAX];
	u32 status, vendor_error;
} failure;

struct event {
	struct irq_work interrupt;
	struct ib_qp *qp;
	bool is_for_cq;
};

static int show_counter(char *buffer, const struct kernel_param *parameter)
{
	return sysfs_emit(buffer, "%ld\n", atomic_long_read(parameter->arg));
}

static int refuse(const char *text, const struct kernel_param *parameter)
{
	return -EPERM;
}

const struct kernel_param_ops counter_ops = { .set = refuse, .get = show_counter };

static bool is_named(struct ib_device *device, const char *name)
{
	return sysfs_streq(name, dev_name(&device->dev));
}

static int list_queue_pairs(char *buffer, const struct kernel_param *parameter)
{
	struct fake_qp *qp;
	unsigned long id;
	int length = 0;

	guard(mutex)(&queue_pairs_mutex);
	xa_for_each(&queue_pairs, id, qp) {
		struct ib_cq *cq = qp->ib->recv_cq;

		guard(spinlock_irqsave)(&qp->lock);
		length += sysfs_emit_at(buffer, length, "%s %u %u %d %llu %llu %u %d\n",
					dev_name(&qp->ib->device->dev), qp->ib->qp_num,
					fake_cq_of(cq)->vector,
					qp->is_connected ? 2 - qp->is_roce_v1 : 0, qp->posts,
					qp->written, qp->sends.used, rxe.peek_cq(cq, INT_MAX));
	}
	return length;
}

static const struct kernel_param_ops listing_ops = { .set = refuse, .get = list_queue_pairs };
module_param_cb(queue_pairs, &listing_ops, NULL, 0444);
MODULE_PARM_DESC(queue_pairs,
		 "Device, number, vector, RoCE version, posts, bytes written, requests in flight, completions");

static int hold(const char *name, const struct kernel_param *parameter)
{
	bool is_done = sysfs_streq(name, "none");
	struct fake_qp *qp;
	unsigned long id;

	guard(mutex)(&queue_pairs_mutex);
	xa_for_each(&queue_pairs, id, qp) {
		bool is_held = is_named(qp->ib->device, name);

		set_held(fake_cq_of(qp->ib->send_cq), is_held);
		set_held(fake_cq_of(qp->ib->recv_cq), is_held);
		is_done |= is_held;
	}
	return is_done ? 0 : -ENODEV;
}

static const struct kernel_param_ops hold_ops = { .set = hold };
module_param_cb(hold, &hold_ops, NULL, 0200);
MODULE_PARM_DESC(hold, "DEVICE or none: its present queue pairs report nothing, and can't be stopped");

static int plan_failure(const char *text, const struct kernel_param *parameter)
{
	struct failure planned;

	if (sscanf(text, NAME_FORMAT " %u %i", planned.device, &planned.status,
		   &planned.vendor_error) != 3 || planned.status == IB_WC_SUCCESS)
		return -EINVAL;
	xa_lock_irq(&queue_pairs);
	failure = planned;
	xa_unlock_irq(&queue_pairs);
	return 0;
}

/* Fails `completion` if a failure is planned for the device, and returns whether it has. */
bool take_failure(struct ib_device *device, struct ib_wc *completion)
{
	if (failure.status == IB_WC_SUCCESS || !is_named(device, failure.device))
		return false;
	completion->status = failure.status;
	completion->vendor_err = failure.vendor_error;
	failure.status = IB_WC_SUCCESS;
	return true;
}

static const struct kernel_param_ops failure_ops = { .set = plan_failure };
module_param_cb(fail_completion, &failure_ops, NULL, 0200);
MODULE_PARM_DESC(fail_completion, "DEVICE STATUS VENDOR_ERROR: its next send fails, with its queue pair");

static void deliver(struct irq_work *work)
{
	struct event *planned = container_of(work, struct event, interrupt);
	struct ib_qp *qp = planned->qp;
	struct ib_cq *cq = qp->recv_cq;
	struct ib_event event = { .device = qp->device };

	if (!planned->is_for_cq) {
		event.event = IB_EVENT_QP_FATAL;
		event.element.qp = qp;
		qp->event_handler(&event, qp->qp_context);
	} else if (cq->event_handler) {
		event.event = IB_EVENT_CQ_ERR;
		event.element.cq = cq;
		cq->event_handler(&event, cq->cq_context);
	}
}

static int raise_event(const char *text, const struct kernel_param *parameter)
{
	struct event event = { .interrupt = IRQ_WORK_INIT_HARD(deliver) };
	char name[IB_DEVICE_NAME_MAX], kind[4];
	int error = -ENODEV;
	struct fake_qp *qp;
	unsigned long id;

	if (sscanf(text, NAME_FORMAT " %3s", name, kind) != 2 ||
	    (strcmp(kind, "qp") && strcmp(kind, "cq")))
		return -EINVAL;
	event.is_for_cq = !strcmp(kind, "cq");
	guard(mutex)(&queue_pairs_mutex);
	xa_for_each(&queue_pairs, id, qp) {
		if (!is_named(qp->ib->device, name))
			continue;
		event.qp = qp->ib;
		irq_work_queue(&event.interrupt);
		irq_work_sync(&event.interrupt);
		stop_queue_pair(qp);
		error = 0;
	}
	return error;
}

static const struct kernel_param_ops event_ops = { .set = raise_event };
module_param_cb(raise_event, &event_ops, NULL, 0200);
MODULE_PARM_DESC(raise_event, "DEVICE qp|cq: each of its queue pairs fails with a fatal event");
