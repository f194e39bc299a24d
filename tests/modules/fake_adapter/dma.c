// SPDX-License-Identifier: GPL-2.0
/*
 * The adapters' DMA devices. Their mappings are the kernel's own, direct or through swiotlb. The
 * DMA API's tracepoints tell which exist, and a kprobe makes some of them fail.
 */
#include <linux/interval_tree.h>
#include <linux/kprobes.h>
#include <linux/platform_device.h>
#include <linux/swiotlb.h>
#include <linux/tracepoint.h>

#include "fake_adapter.h"

struct mapping {
	struct interval_tree_node range;
	struct device *device;
	enum dma_data_direction direction;
};

/* Adapters get these in turn, so that one's mappings aren't valid for the next. */
static struct platform_device *devices[8];

static struct rb_root_cached tree = RB_ROOT_CACHED;
static DEFINE_SPINLOCK(tree_lock);
/* There was no memory to note a mapping, so no address can be called unmapped. */
static bool has_lost_track;

COUNTER(mappings);
COUNTER(live_mappings);
COUNTER(failed_mappings);

static unsigned int fail_one_in, fail_above;
static bool fail_all;
module_param(fail_one_in, uint, 0644);
MODULE_PARM_DESC(fail_one_in, "With swiotlb=force, every Nth mapping fails");
module_param(fail_above, uint, 0644);
MODULE_PARM_DESC(fail_above, "With swiotlb=force, mappings of more bytes fail");
module_param(fail_all, bool, 0644);
MODULE_PARM_DESC(fail_all, "With swiotlb=force, every mapping fails");

static bool is_ours(const struct device *device)
{
	for (int n = 0; n < ARRAY_SIZE(devices); n++) {
		if (device == &devices[n]->dev)
			return true;
	}
	return false;
}

struct device *next_dma_device(void)
{
	static atomic_t turn;

	return &devices[(u32)atomic_inc_return(&turn) % ARRAY_SIZE(devices)]->dev;
}

bool bounces_everything(void)
{
	return devices[0] && is_swiotlb_force_bounce(&devices[0]->dev);
}

/* Without an IOMMU a DMA address is a physical one, and soft-RoCE takes virtual ones. */
u64 address_for_rxe(u64 dma_address)
{
	return (unsigned long)phys_to_virt(dma_address);
}

#define for_each_mapping_at(mapping, address) \
	for (struct interval_tree_node *node = interval_tree_iter_first(&tree, address, address); \
	     node && (mapping = container_of(node, struct mapping, range)); \
	     node = interval_tree_iter_next(node, address, address))

/* Returns whether one mapping covers the range and allows `use`. DMA_NONE stands for any use. */
bool is_mapped(struct ib_device *device, u64 address, u32 length, enum dma_data_direction use)
{
	struct mapping *mapping;

	guard(spinlock_irqsave)(&tree_lock);
	for_each_mapping_at(mapping, address) {
		bool allows = use == DMA_NONE || mapping->direction == use ||
			      mapping->direction == DMA_BIDIRECTIONAL;

		if (allows && mapping->device == device->dma_device &&
		    address + length - 1 <= mapping->range.last)
			return true;
	}
	return has_lost_track;
}

static void on_map(void *unused, struct device *device, phys_addr_t physical, dma_addr_t address,
		   size_t length, enum dma_data_direction direction, unsigned long attributes)
{
	struct mapping *mapping;

	if (!is_ours(device))
		return;
	if (address == DMA_MAPPING_ERROR) {
		atomic_long_inc(&failed_mappings);
		return;
	}
	atomic_long_inc(&mappings);
	atomic_long_inc(&live_mappings);
	mapping = kmalloc(sizeof(*mapping), GFP_ATOMIC | __GFP_NOWARN);
	guard(spinlock_irqsave)(&tree_lock);
	if (!mapping) {
		has_lost_track = true;
		return;
	}
	mapping->range.start = address;
	mapping->range.last = address + length - 1;
	mapping->device = device;
	mapping->direction = direction;
	interval_tree_insert(&mapping->range, &tree);
}

static void on_unmap(void *unused, struct device *device, dma_addr_t address, size_t length,
		     enum dma_data_direction direction, unsigned long attributes)
{
	struct mapping *mapping;

	if (!is_ours(device))
		return;
	atomic_long_dec(&live_mappings);
	guard(spinlock_irqsave)(&tree_lock);
	for_each_mapping_at(mapping, address) {
		if (mapping->device == device && mapping->direction == direction &&
		    mapping->range.start == address && mapping->range.last == address + length - 1) {
			interval_tree_remove(&mapping->range, &tree);
			kfree(mapping);
			return;
		}
	}
	BROKEN(!has_lost_track, "%zu bytes at %pad are unmapped, but weren't mapped", length, &address);
}

static void on_map_list(void *unused, struct device *device, struct scatterlist *list, int count,
			int mapped, enum dma_data_direction direction, unsigned long attributes)
{
	struct scatterlist *entry;
	int n;

	for_each_sg(list, entry, mapped, n)
		on_map(NULL, device, 0, sg_dma_address(entry), sg_dma_len(entry), direction, 0);
}

static void on_unmap_list(void *unused, struct device *device, struct scatterlist *list, int count,
			  enum dma_data_direction direction, unsigned long attributes)
{
	struct scatterlist *entry;
	int n;

	for_each_sg(list, entry, count, n)
		on_unmap(NULL, device, sg_dma_address(entry), sg_dma_len(entry), direction, 0);
}

static struct hook {
	const char *name;
	void *function;
	struct tracepoint *attached_to;
} hooks[] = {
	{ "dma_map_phys", on_map },
	{ "dma_unmap_phys", on_unmap },
	{ "dma_map_sg", on_map_list },
	{ "dma_unmap_sg", on_unmap_list },
};

static void attach(struct tracepoint *tracepoint, void *argument)
{
	struct hook *hook = argument;

	if (!strcmp(tracepoint->name, hook->name) &&
	    !tracepoint_probe_register(tracepoint, hook->function, NULL))
		hook->attached_to = tracepoint;
}

static bool must_fail(size_t length)
{
	unsigned int period = READ_ONCE(fail_one_in), largest = READ_ONCE(fail_above);
	static atomic_t attempts;

	return READ_ONCE(fail_all) || (largest && length > largest) ||
	       (period && (u32)atomic_inc_return(&attempts) % period == 0);
}

/* The arguments are the device, the address, the length, the direction and the attributes. */
static int before_mapping(struct kprobe *probe, struct pt_regs *registers)
{
	/* What needs coherent memory can't be bounced, so the kernel refuses it without a word. */
	if (is_ours((struct device *)registers->di) && must_fail(registers->dx))
		registers->r8 |= DMA_ATTR_REQUIRE_COHERENT;
	return 0;
}

static struct kprobe failures = {
	.symbol_name = "dma_direct_map_phys",
	.pre_handler = before_mapping,
};

static int add_device(int number)
{
	struct platform_device *device = platform_device_register_simple("fake_adapter", number,
									 NULL, 0);

	if (IS_ERR(device))
		return PTR_ERR(device);
	devices[number] = device;
	return dma_set_mask_and_coherent(&device->dev, DMA_BIT_MASK(64));
}

int start_dma(void)
{
	int error = 0;

	for (int n = 0; n < ARRAY_SIZE(devices) && !error; n++)
		error = add_device(n);
	for (int n = 0; n < ARRAY_SIZE(hooks) && !error; n++) {
		for_each_kernel_tracepoint(attach, &hooks[n]);
		error = hooks[n].attached_to ? 0 : -ENOENT;
	}
	if (!error && bounces_everything())
		error = register_kprobe(&failures);
	if (error)
		stop_dma();
	return error;
}

void stop_dma(void)
{
	if (failures.addr)
		unregister_kprobe(&failures);
	for (int n = 0; n < ARRAY_SIZE(hooks); n++) {
		if (hooks[n].attached_to)
			tracepoint_probe_unregister(hooks[n].attached_to, hooks[n].function, NULL);
	}
	tracepoint_synchronize_unregister();
	for (int n = 0; n < ARRAY_SIZE(devices); n++)
		platform_device_unregister(devices[n]);
}
