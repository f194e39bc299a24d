// SPDX-License-Identifier: GPL-2.0
/*
 * Makes each soft-RoCE device that is registered from now on act as a real adapter. The device is
 * changed just before its registration, so no client ever sees it otherwise. The module holds no
 * reference to a device, and can't be unloaded.
 */
#include <linux/kprobes.h>

#include "fake_adapter.h"

#define COMPLETION_VECTORS 4

struct ib_device_ops rxe;

static int query_device(struct ib_device *device, struct ib_device_attr *limits,
			struct ib_udata *udata)
{
	const struct model *model = model_of(device);
	int error = rxe.query_device(device, limits, udata);

	limits->max_qp_wr = model->requests;
	limits->max_send_sge = model->send_segments;
	limits->max_recv_sge = model->receive_segments;
	limits->page_size_cap = model->page_sizes;
	limits->max_fast_reg_page_list_len = model->region_pages;
	if (!model->region_pages)
		limits->device_cap_flags &= ~IB_DEVICE_MEM_MGT_EXTENSIONS;
	return error;
}

static int get_port_immutable(struct ib_device *device, u32 port, struct ib_port_immutable *facts)
{
	int error = rxe.get_port_immutable(device, port, facts);

	if (model_of(device)->has_roce_v1)
		facts->core_cap_flags |= RDMA_CORE_CAP_PROT_ROCE;
	/* Without management datagrams, every queue pair is a connected one. */
	facts->core_cap_flags &= ~(RDMA_CORE_CAP_IB_MAD | RDMA_CORE_CAP_IB_CM);
	facts->max_mad_size = 0;
	return error;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attributes)
{
	VERB_SLEEPS();
	return rxe.query_port(device, port, attributes);
}

static int alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	VERB_SLEEPS();
	return rxe.alloc_pd(pd, udata);
}

static int dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	VERB_SLEEPS();
	BROKEN(atomic_read(&pd->usecnt), "a protection domain is freed while in use");
	return rxe.dealloc_pd(pd, udata);
}

/* The arguments of ib_register_device are the device, its name and its DMA device. */
static int before_registration(struct kprobe *probe, struct pt_regs *registers)
{
	struct ib_device *device = (struct ib_device *)registers->di;
	const struct model *model = chosen_model();
	struct ib_device_ops *ops = &device->ops;

	if (ops->driver_id != RDMA_DRIVER_RXE)
		return 0;
	if (!rxe.post_send) {
		rxe = *ops;
		/* Soft-RoCE's exit would miss the devices that have another driver's ID. */
		__module_get(rxe.owner);
	}
	dev_set_drvdata(&device->dev, (void *)model);
	device->num_comp_vectors = COMPLETION_VECTORS;
	registers->dx = (unsigned long)next_dma_device();

	ops->driver_id = model->driver;
	ops->query_device = query_device;
	ops->get_port_immutable = get_port_immutable;
	ops->query_port = query_port;
	ops->alloc_pd = alloc_pd;
	ops->dealloc_pd = dealloc_pd;
	/* A program's queues would bypass the wrappers. */
	ops->alloc_ucontext = NULL;
	wrap_completion_queues(ops);
	wrap_queue_pairs(ops);
	wrap_requests(ops);
	wrap_regions(ops, model);
	return 0;
}

/* Soft-RoCE finds the device for each packet by its own driver ID, which the device has lost. */
static int before_lookup(struct kprobe *probe, struct pt_regs *registers)
{
	if ((u32)registers->si == RDMA_DRIVER_RXE)
		registers->si = RDMA_DRIVER_UNKNOWN;
	return 0;
}

static struct kprobe lookup = {
	.symbol_name = "ib_device_get_by_netdev",
	.pre_handler = before_lookup,
};

static struct kprobe registration = {
	.symbol_name = "ib_register_device",
	.pre_handler = before_registration,
};

static int __init start(void)
{
	struct kprobe *probes[] = { &lookup, &registration };
	int error;

	if (!chosen_model()) {
		pr_err("fake_adapter: the parameter acts_as is missing\n");
		return -EINVAL;
	}
	error = start_dma();
	if (error)
		return error;
	if (chosen_model()->needs_swiotlb && !bounces_everything()) {
		pr_err("fake_adapter: %s needs a boot with swiotlb=force\n", chosen_model()->name);
		error = -EOPNOTSUPP;
		goto stop_dma;
	}
	error = start_frames();
	if (error)
		goto stop_dma;
	error = register_kprobes(probes, ARRAY_SIZE(probes));
	if (!error)
		return 0;
	stop_frames();
stop_dma:
	stop_dma();
	return error;
}
module_init(start);

MODULE_DESCRIPTION("Makes soft-RoCE act as a real RDMA adapter, for tests");
MODULE_LICENSE("GPL");
