// SPDX-License-Identifier: GPL-2.0
/* Checks each work request, and passes it to soft-RoCE with addresses that the CPU can use. */
#include <linux/bitfield.h>

#include "fake_adapter.h"

/* These are the parts of the `wr_id` that soft-RoCE gets. */
#define ID_QUEUE_PAIR GENMASK_ULL(63, 32)
#define ID_RECEIVE BIT_ULL(31)
#define ID_FENCE BIT_ULL(30)
#define ID_SLOT GENMASK_ULL(29, 0)

/* hns keeps this many inline bytes in the request itself, and longer ones in a ring of segments. */
#define HNS_INLINE_IN_REQUEST 32
#define HNS_SEGMENT 16

union send_request {
	struct ib_send_wr common;
	struct ib_rdma_wr rdma;
	struct ib_reg_wr registration;
};

COUNTER(posts);
COUNTER(inlined);

static unsigned int most_messages;
module_param(most_messages, uint, 0644);
MODULE_PARM_DESC(most_messages, "The most sends that one queue pair has had in flight");

static bool allows_early_unmap;
module_param(allows_early_unmap, bool, 0444);
MODULE_PARM_DESC(allows_early_unmap, "Memory may be unmapped under a request, before its queue pair is stopped");

static u32 next_slot(const struct work_queue *queue)
{
	return (queue->oldest + queue->used) % queue->depth;
}

static u64 id_for_rxe(const struct fake_qp *qp, const struct work_queue *queue)
{
	return FIELD_PREP(ID_QUEUE_PAIR, qp->id) | (queue == &qp->receives ? ID_RECEIVE : 0) |
	       next_slot(queue);
}

static u64 length_of(const struct ib_send_wr *request)
{
	u64 length = 0;

	for (int n = 0; n < request->num_sge; n++)
		length += request->sg_list[n].length;
	return length;
}

/* Fills `qp->segments`, and notes the first mapped one in `slot`. */
static int translate(struct fake_qp *qp, const struct ib_sge *segments, int count,
		     enum dma_data_direction use, struct posted_request *slot)
{
	for (int n = count - 1; n >= 0; n--) {
		const struct ib_sge *segment = &segments[n];

		qp->segments[n] = *segment;
		/* Any other key names a region, which has been checked and translated already. */
		if (segment->lkey != qp->ib->pd->local_dma_lkey)
			continue;
		if (BROKEN(!segment->length, "a segment of length 0, which may stand for 2 GiB") ||
		    BROKEN(!is_mapped(qp->ib->device, segment->addr, segment->length, use),
			   "%u bytes at %#llx aren't mapped for the device to %s", segment->length,
			   segment->addr, use == DMA_TO_DEVICE ? "read" : "write"))
			return -EFAULT;
		qp->segments[n].addr = address_for_rxe(segment->addr);
		slot->address = segment->addr;
		slot->length = segment->length;
	}
	return 0;
}

/* Copies up to `room` of an inline request's bytes, whose addresses are the CPU's. */
static int gather(const struct ib_send_wr *request, u8 *bytes, u32 room)
{
	for (int n = 0; n < request->num_sge; n++) {
		const void *from = (void *)(unsigned long)request->sg_list[n].addr;
		u32 length = min(request->sg_list[n].length, room);

		if (BROKEN(!virt_addr_valid(from) && !is_vmalloc_addr(from),
			   "inline bytes at %#llx, which isn't the CPU's address",
			   request->sg_list[n].addr))
			return -EFAULT;
		memcpy(bytes, from, length);
		bytes += length;
		room -= length;
	}
	return 0;
}

/* This takes the worst case, in which another request always comes before the adapter has read. */
static void overwrite_tail(const struct ib_send_wr *next, u8 *tail, u32 length)
{
	if (next && next->send_flags & IB_SEND_INLINE && length_of(next) > HNS_INLINE_IN_REQUEST) {
		gather(next, tail, length);
		return;
	}
	for (u32 n = 0; n < length; n++)
		tail[n] = ~tail[n];
}

static int copy_inline(struct fake_qp *qp, const struct ib_send_wr *request,
		       struct ib_send_wr *copy)
{
	enum inline_fault fault = model_of(qp->ib->device)->inline_fault;
	u64 length = length_of(request);
	u32 tail = length % HNS_SEGMENT;

	if (BROKEN(length > qp->cap.max_inline_data, "%llu inline bytes, where %u were granted",
		   length, qp->cap.max_inline_data) ||
	    gather(request, qp->inline_bytes, length))
		return -EINVAL;
	if (fault == INLINE_LOSES_TAIL && length > HNS_INLINE_IN_REQUEST)
		overwrite_tail(request->next, qp->inline_bytes + length - tail, tail);
	qp->segments[0].addr = (unsigned long)qp->inline_bytes;
	qp->segments[0].length = fault == INLINE_EMPTY ? 0 : length;
	copy->num_sge = 1;
	atomic_long_inc(&inlined);
	return 0;
}

/*
 * After a lost packet soft-RoCE would repeat a registration, and then fail. An invalidation is the
 * one request that waits for all earlier ones.
 */
static int post_fence(struct fake_qp *qp, u32 key)
{
	struct ib_send_wr fence = {
		.wr_id = ID_FENCE,
		.opcode = IB_WR_LOCAL_INV,
		.ex.invalidate_rkey = key,
	};
	const struct ib_send_wr *refused;

	return rxe.post_send(qp->ib, &fence, &refused);
}

static int prepare_send(struct fake_qp *qp, const struct ib_send_wr *request,
			union send_request *copy, struct posted_request *slot)
{
	const struct model *model = model_of(qp->ib->device);
	u32 old_key;

	copy->common = *request;
	switch (request->opcode) {
	case IB_WR_RDMA_WRITE:
		copy->rdma = *rdma_wr(request);
		fallthrough;
	case IB_WR_SEND:
		if (request->send_flags & IB_SEND_INLINE)
			return copy_inline(qp, request, &copy->common);
		return translate(qp, request->sg_list, request->num_sge, DMA_TO_DEVICE, slot);
	case IB_WR_REG_MR:
		copy->registration = *reg_wr(request);
		if (!model->region_pages)
			return -EOPNOTSUPP;
		if (!may_register(qp->ib, reg_wr(request), &old_key))
			return -EINVAL;
		return post_fence(qp, old_key);
	case IB_WR_LOCAL_INV:
		if (BROKEN(model->lacks_local_invalidate, "%s has no LOCAL_INV", model->name))
			return -EINVAL;
		note_invalidation(qp->ib->device, request->ex.invalidate_rkey);
		return 0;
	default:
		WARN_ONCE(true, "fake_adapter: the opcode %d isn't imitated\n", request->opcode);
		return -EOPNOTSUPP;
	}
}

static int post_one_send(struct fake_qp *qp, const struct ib_send_wr *request)
{
	struct posted_request slot = {
		.id = request->wr_id,
		.is_message = request->opcode == IB_WR_SEND,
	};
	enum ib_qp_state state = READ_ONCE(qp->state);
	const struct ib_send_wr *refused;
	union send_request copy;
	int error;

	atomic_long_inc(&posts);
	if (BROKEN(state < IB_QPS_RTS, "a send in state %d", state) ||
	    BROKEN((u32)request->num_sge > qp->cap.max_send_sge, "a send of %d segments",
		   request->num_sge))
		return -EINVAL;
	if (BROKEN(qp->sends.used == qp->sends.depth, "a send queue overflows"))
		return -ENOMEM;
	error = prepare_send(qp, request, &copy, &slot);
	if (error)
		return error;
	copy.common.next = NULL;
	copy.common.sg_list = qp->segments;
	copy.common.wr_id = id_for_rxe(qp, &qp->sends);
	error = rxe.post_send(qp->ib, &copy.common, &refused);
	if (error)
		return error;

	qp->sends.slots[next_slot(&qp->sends)] = slot;
	qp->sends.used++;
	qp->posts++;
	if (request->opcode == IB_WR_RDMA_WRITE)
		qp->written += length_of(request);
	qp->messages += slot.is_message;
	if (qp->messages > READ_ONCE(most_messages))
		WRITE_ONCE(most_messages, qp->messages);
	return 0;
}

static int post_one_receive(struct fake_qp *qp, const struct ib_recv_wr *request)
{
	struct ib_recv_wr copy = { .sg_list = qp->segments, .num_sge = request->num_sge };
	struct posted_request slot = { .id = request->wr_id };
	const struct ib_recv_wr *refused;
	int error;

	if (BROKEN(READ_ONCE(qp->state) == IB_QPS_RESET, "a receive in the state RESET") ||
	    BROKEN((u32)request->num_sge > qp->cap.max_recv_sge, "a receive of %d segments",
		   request->num_sge))
		return -EINVAL;
	if (BROKEN(qp->receives.used == qp->receives.depth, "a receive queue overflows"))
		return -ENOMEM;
	copy.wr_id = id_for_rxe(qp, &qp->receives);
	error = translate(qp, request->sg_list, request->num_sge, DMA_FROM_DEVICE, &slot) ?:
		rxe.post_recv(qp->ib, &copy, &refused);
	if (error)
		return error;
	qp->receives.slots[next_slot(&qp->receives)] = slot;
	qp->receives.used++;
	return 0;
}

static int post_send(struct ib_qp *ib, const struct ib_send_wr *request,
		     const struct ib_send_wr **refused)
{
	struct fake_qp *qp = fake_qp_of(ib);

	guard(spinlock_irqsave)(&qp->lock);
	for (; request; request = request->next) {
		int error = post_one_send(qp, request);

		if (error) {
			*refused = request;
			return error;
		}
	}
	return 0;
}

static int post_recv(struct ib_qp *ib, const struct ib_recv_wr *request,
		     const struct ib_recv_wr **refused)
{
	struct fake_qp *qp = fake_qp_of(ib);

	guard(spinlock_irqsave)(&qp->lock);
	for (; request; request = request->next) {
		int error = post_one_receive(qp, request);

		if (error) {
			*refused = request;
			return error;
		}
	}
	return 0;
}

/* Frees the slots up to and including `last`, and returns the owner's ID of that request. */
static u64 retire(struct fake_qp *qp, struct work_queue *queue, u32 last)
{
	enum dma_data_direction use = queue == &qp->sends ? DMA_TO_DEVICE : DMA_FROM_DEVICE;
	/* Once its owner has stopped a queue pair, the device no longer uses any mapping. */
	bool is_running = READ_ONCE(qp->state) != IB_QPS_ERR;

	while (queue->used) {
		u32 index = queue->oldest;
		const struct posted_request *slot = &queue->slots[index];

		BROKEN(is_running && !allows_early_unmap && slot->length &&
		       !is_mapped(qp->ib->device, slot->address, slot->length, use),
		       "%u bytes at %#llx were unmapped under a request", slot->length, slot->address);
		qp->messages -= slot->is_message;
		queue->oldest = (index + 1) % queue->depth;
		queue->used--;
		if (index == last)
			break;
	}
	return queue->slots[last].id;
}

/*
 * Makes one of soft-RoCE's completions the owner's, and returns false if the owner must not see it.
 * The caller holds the lock of `queue_pairs`.
 */
bool finish_request(struct ib_wc *completion)
{
	u64 id = completion->wr_id;
	struct fake_qp *qp = xa_load(&queue_pairs, FIELD_GET(ID_QUEUE_PAIR, id));

	/* A driver discards the completions of a queue pair that it destroys. */
	if (!qp || id & ID_FENCE)
		return false;
	guard(spinlock)(&qp->lock);
	completion->wr_id = retire(qp, id & ID_RECEIVE ? &qp->receives : &qp->sends, id & ID_SLOT);
	if (completion->status == IB_WC_SUCCESS && !(id & ID_RECEIVE)) {
		if (qp->has_failed) {
			completion->status = IB_WC_WR_FLUSH_ERR;
		} else if (take_failure(qp->ib->device, completion)) {
			WRITE_ONCE(qp->has_failed, true);
			mod_delayed_work(system_percpu_wq, &qp->watch, 0);
		}
	}
	/* Verbs leave these undefined in a failed completion. */
	if (completion->status != IB_WC_SUCCESS) {
		completion->opcode = -1;
		completion->byte_len = -1;
	}
	return true;
}

void wrap_requests(struct ib_device_ops *ops)
{
	ops->post_send = post_send;
	ops->post_recv = post_recv;
}
