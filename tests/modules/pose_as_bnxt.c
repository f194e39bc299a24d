// SPDX-License-Identifier: GPL-2.0
/*
 * Makes soft-RoCE on lo pose as bnxt_re: it has that driver's ID, and posts every inline request
 * with a length of 0. Load it before the SMC module, and unload it afterwards.
 */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static unsigned long inlined, mapped;
module_param(inlined, ulong, 0444);
module_param(mapped, ulong, 0444);

static struct ib_device *device;
static int (*post_send)(struct ib_qp *, const struct ib_send_wr *, const struct ib_send_wr **);

static int spoil_inline(struct ib_qp *qp, const struct ib_send_wr *first,
			const struct ib_send_wr **bad)
{
	for (const struct ib_send_wr *request = first; request; request = request->next) {
		if (!request->num_sge)
			continue;
		if (request->send_flags & IB_SEND_INLINE) {
			request->sg_list->length = 0;
			inlined++;
		} else {
			mapped++;
		}
	}
	return post_send(qp, first, bad);
}

static int __init pose(void)
{
	device = ib_device_get_by_netdev(init_net.loopback_dev, RDMA_DRIVER_RXE);
	if (!device)
		return -ENODEV;
	post_send = device->ops.post_send;
	device->ops.post_send = spoil_inline;
	device->ops.driver_id = RDMA_DRIVER_BNXT_RE;
	return 0;
}
module_init(pose);

static void __exit leave(void)
{
	device->ops.driver_id = RDMA_DRIVER_RXE;
	device->ops.post_send = post_send;
	ib_device_put(device);
}
module_exit(leave);

MODULE_DESCRIPTION("Makes soft-RoCE spoil inline sends as bnxt_re does, for tests");
MODULE_LICENSE("GPL");
