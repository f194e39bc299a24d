// SPDX-License-Identifier: GPL-2.0
/* Completion queues, whose handlers run in hard interrupts. */
#include "fake_adapter.h"

/* A test that dies must not leave a queue pair that can never be stopped. */
#define LONGEST_HOLD (20 * HZ)

static DECLARE_WAIT_QUEUE_HEAD(releases);

COUNTER(interrupts);

static void on_interrupt(struct irq_work *work)
{
	struct fake_cq *cq = container_of(work, struct fake_cq, interrupt);

	if (READ_ONCE(cq->is_held) || !cq->handler)
		return;
	atomic_long_inc(&interrupts);
	cq->handler(cq->ib, cq->ib->cq_context);
}

static void on_completion(struct ib_cq *ib, void *context)
{
	struct fake_cq *cq = fake_cq_of(ib);

	WRITE_ONCE(cq->awaits_solicited, false);
	irq_work_queue(&cq->interrupt);
}

/* An adapter counts a failed completion as solicited, and soft-RoCE doesn't. */
void interrupt_for_failure(struct fake_cq *cq)
{
	if (READ_ONCE(cq->awaits_solicited) && rxe.peek_cq(cq->ib, 1))
		on_completion(cq->ib, NULL);
}

void set_held(struct fake_cq *cq, bool is_held)
{
	bool was_held = READ_ONCE(cq->is_held);

	WRITE_ONCE(cq->is_held, is_held);
	if (was_held && !is_held) {
		irq_work_queue(&cq->interrupt);
		wake_up_all(&releases);
	}
}

void await_release(struct fake_cq *cq)
{
	if (!wait_event_timeout(releases, !READ_ONCE(cq->is_held), LONGEST_HOLD))
		set_held(cq, false);
}

static int create_cq(struct ib_cq *ib, const struct ib_cq_init_attr *wanted,
		     struct uverbs_attr_bundle *bundle)
{
	struct fake_cq *cq = fake_cq_of(ib);

	VERB_SLEEPS();
	if (BROKEN(wanted->comp_vector >= (u32)ib->device->num_comp_vectors,
		   "there is no completion vector %u", wanted->comp_vector) ||
	    BROKEN(wanted->cqe > ib->device->attrs.max_cqe,
		   "a completion queue of %u entries", wanted->cqe))
		return -EINVAL;
	cq->ib = ib;
	cq->size = wanted->cqe;
	cq->vector = wanted->comp_vector;
	cq->handler = ib->comp_handler;
	cq->interrupt = IRQ_WORK_INIT_HARD(on_interrupt);
	ib->comp_handler = on_completion;
	return rxe.create_cq(ib, wanted, bundle);
}

static int destroy_cq(struct ib_cq *ib, struct ib_udata *udata)
{
	VERB_SLEEPS();
	/* Its owner may poll and arm it from a last interrupt, so the queue must outlast that. */
	irq_work_sync(&fake_cq_of(ib)->interrupt);
	return rxe.destroy_cq(ib, udata);
}

static int poll_cq(struct ib_cq *ib, int room, struct ib_wc *completions)
{
	struct fake_cq *cq = fake_cq_of(ib);
	unsigned long flags;
	int count = 0;

	if (READ_ONCE(cq->is_held))
		return 0;
	BROKEN(rxe.peek_cq(ib, INT_MAX) > cq->size, "a completion queue of %u overflows", cq->size);
	xa_lock_irqsave(&queue_pairs, flags);
	while (count < room) {
		struct ib_wc *polled = completions + count;
		int wanted = room - count, found = rxe.poll_cq(ib, wanted, polled);

		for (int n = 0; n < found; n++) {
			if (finish_request(&polled[n]))
				completions[count++] = polled[n];
		}
		if (found < wanted)
			break;
	}
	xa_unlock_irqrestore(&queue_pairs, flags);
	return count;
}

static int req_notify_cq(struct ib_cq *ib, enum ib_cq_notify_flags flags)
{
	const struct model *model = model_of(ib->device);
	bool wants_report = flags & IB_CQ_REPORT_MISSED_EVENTS;
	u32 kind = flags & IB_CQ_SOLICITED_MASK;
	struct fake_cq *cq = fake_cq_of(ib);
	bool has_missed;

	if (BROKEN(!kind, "a completion queue is armed for nothing"))
		return -EINVAL;
	/* The release raises an interrupt. */
	if (READ_ONCE(cq->is_held))
		return 0;
	if (model->missed_events == MISSED_REPORTED_UNARMED && wants_report && rxe.peek_cq(ib, 1))
		return 1;
	if (model->ignores_solicited && wants_report)
		kind = IB_CQ_NEXT_COMP;
	WRITE_ONCE(cq->awaits_solicited, kind == IB_CQ_SOLICITED);
	has_missed = rxe.req_notify_cq(ib, kind | IB_CQ_REPORT_MISSED_EVENTS) > 0;
	if (has_missed && model->missed_events == MISSED_INTERRUPT) {
		on_completion(ib, NULL);
		return 0;
	}
	return has_missed && wants_report;
}

void wrap_completion_queues(struct ib_device_ops *ops)
{
	ops->size_ib_cq += sizeof(struct fake_cq);
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
