// SPDX-License-Identifier: GPL-2.0
/*
 * A queue pair's limits and states. Under another driver's ID smc_rs doesn't work around
 * soft-RoCE's faults (ib/quirks.rs), so this file, frames.c and requests.c hide them.
 */
#include "fake_adapter.h"

#define WATCH_PERIOD (HZ / 10)

DEFINE_XARRAY_FLAGS(queue_pairs, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_IRQ);
DEFINE_MUTEX(queue_pairs_mutex);

void stop_queue_pair(struct fake_qp *qp)
{
	struct ib_qp_attr attributes = { .qp_state = IB_QPS_ERR };

	guard(mutex)(&qp->modifying);
	if (qp->is_stopped || qp->state == IB_QPS_RESET)
		return;
	rxe.modify_qp(qp->ib, &attributes, IB_QP_STATE, NULL);
	qp->is_stopped = true;
}

static void watch(struct work_struct *work)
{
	struct fake_qp *qp = container_of(work, struct fake_qp, watch.work);
	struct ib_qp_init_attr unused;
	struct ib_qp_attr attributes;

	if (READ_ONCE(qp->has_failed))
		stop_queue_pair(qp);
	rxe.query_qp(qp->ib, &attributes, IB_QP_STATE, &unused);
	if (attributes.qp_state == IB_QPS_ERR) {
		interrupt_for_failure(fake_cq_of(qp->ib->send_cq));
		interrupt_for_failure(fake_cq_of(qp->ib->recv_cq));
	}
	schedule_delayed_work(&qp->watch, WATCH_PERIOD);
}

static bool exceeds_limits(const struct ib_qp_cap *cap, const struct model *model)
{
	return BROKEN(max(cap->max_send_wr, cap->max_recv_wr) > model->requests,
		      "queues of %u and %u requests", cap->max_send_wr, cap->max_recv_wr) ||
	       BROKEN(cap->max_send_sge > model->send_segments,
		      "a queue for sends of %u segments", cap->max_send_sge) ||
	       BROKEN(cap->max_recv_sge > model->receive_segments,
		      "a queue for receives of %u segments", cap->max_recv_sge) ||
	       /* No attribute has this limit, so to try is no fault. */
	       cap->max_inline_data > model->inline_bytes;
}

static bool allocate(struct work_queue *queue, u32 depth)
{
	queue->depth = depth;
	queue->slots = kvcalloc(depth, sizeof(*queue->slots), GFP_KERNEL);
	return queue->slots;
}

static void free_queues(struct fake_qp *qp)
{
	kvfree(qp->sends.slots);
	kvfree(qp->receives.slots);
}

static int create_qp(struct ib_qp *ib, struct ib_qp_init_attr *wanted, struct ib_udata *udata)
{
	const struct model *model = model_of(ib->device);
	struct ib_qp_init_attr for_rxe = *wanted;
	struct fake_qp *qp = fake_qp_of(ib);
	static u32 next_id;
	int error = -ENOMEM;

	VERB_SLEEPS();
	if (wanted->qp_type != IB_QPT_RC || wanted->srq)
		return -EOPNOTSUPP;
	if (model->lacks_kernel_verbs || exceeds_limits(&wanted->cap, model))
		return -EINVAL;
	qp->ib = ib;
	qp->cap = wanted->cap;
	mutex_init(&qp->modifying);
	spin_lock_init(&qp->lock);
	INIT_DELAYED_WORK(&qp->watch, watch);
	if (!allocate(&qp->sends, qp->cap.max_send_wr) ||
	    !allocate(&qp->receives, qp->cap.max_recv_wr))
		goto free;
	/* Each registration gets a fence. */
	for_rxe.cap.max_send_wr *= 2;
	error = rxe.create_qp(ib, &for_rxe, udata);
	if (error)
		goto free;
	scoped_guard(mutex, &queue_pairs_mutex)
		error = xa_alloc_cyclic_irq(&queue_pairs, &qp->id, qp, xa_limit_31b, &next_id,
					    GFP_KERNEL);
	if (error >= 0) {
		schedule_delayed_work(&qp->watch, WATCH_PERIOD);
		return 0;
	}
	rxe.destroy_qp(ib, udata);
free:
	free_queues(qp);
	return error;
}

/* Notes the queue pair's source, and makes `path` one that soft-RoCE takes. */
static int adapt_path(struct fake_qp *qp, struct rdma_ah_attr *path)
{
	if (BROKEN(path->type != RDMA_AH_ATTR_TYPE_ROCE || !path->grh.sgid_attr,
		   "a path that isn't one for RoCE"))
		return -EINVAL;
	qp->source = *path->grh.sgid_attr;
	qp->is_roce_v1 = qp->source.gid_type == IB_GID_TYPE_ROCE;
	if (qp->is_roce_v1)
		return address_roce_v1(&qp->source, path);
	return 0;
}

static int modify_qp(struct ib_qp *ib, struct ib_qp_attr *wanted, int mask, struct ib_udata *udata)
{
	struct fake_qp *qp = fake_qp_of(ib);
	enum ib_qp_state state = mask & IB_QP_STATE ? wanted->qp_state : qp->state;
	struct ib_qp_attr for_rxe = *wanted;
	int error;

	VERB_SLEEPS();
	/* The C module tries this on a link that it never used. */
	if (qp->state == IB_QPS_RESET && state == IB_QPS_ERR)
		return -EINVAL;
	if (BROKEN(!ib_modify_qp_is_ok(qp->state, state, IB_QPT_RC, mask),
		   "a change from state %d to %d with the mask %#x", qp->state, state, mask))
		return -EINVAL;
	/* Nothing here empties the queues for a second use. */
	if (state == IB_QPS_RESET)
		return -EOPNOTSUPP;
	if (state == IB_QPS_ERR) {
		await_release(fake_cq_of(ib->recv_cq));
		stop_queue_pair(qp);
	}

	guard(mutex)(&qp->modifying);
	error = mask & IB_QP_AV ? adapt_path(qp, &for_rxe.ah_attr) : 0;
	if (!error && state != IB_QPS_ERR)
		error = rxe.modify_qp(ib, &for_rxe, mask, udata);
	if (error)
		return error;
	qp->is_connected |= !!(mask & IB_QP_AV);
	WRITE_ONCE(qp->state, state);
	return 0;
}

static int query_qp(struct ib_qp *ib, struct ib_qp_attr *attributes, int mask,
		    struct ib_qp_init_attr *initial)
{
	int error;

	VERB_SLEEPS();
	error = rxe.query_qp(ib, attributes, mask, initial);
	/* Soft-RoCE grants more than it is asked for. */
	attributes->cap = initial->cap = fake_qp_of(ib)->cap;
	return error;
}

static int destroy_qp(struct ib_qp *ib, struct ib_udata *udata)
{
	struct fake_qp *qp = fake_qp_of(ib);

	VERB_SLEEPS();
	scoped_guard(mutex, &queue_pairs_mutex)
		xa_erase_irq(&queue_pairs, qp->id);
	disable_delayed_work_sync(&qp->watch);
	/* Soft-RoCE would otherwise repeat a lost send for ever. */
	stop_queue_pair(qp);
	free_queues(qp);
	return rxe.destroy_qp(ib, udata);
}

void wrap_queue_pairs(struct ib_device_ops *ops)
{
	ops->size_ib_qp += sizeof(struct fake_qp);
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->query_qp = query_qp;
	ops->destroy_qp = destroy_qp;
}
