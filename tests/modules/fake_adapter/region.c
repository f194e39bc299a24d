// SPDX-License-Identifier: GPL-2.0
/* Memory regions for fast registration. Soft-RoCE gets the pages that the adapter would write to. */
#include <linux/sizes.h>

#include "fake_adapter.h"

struct region {
	struct list_head node;
	struct ib_mr *ib;
	u32 key;
	bool is_registered;
	/* It is the DMA address of the first byte. */
	u64 start;
	/* It is the size of a page as the adapter understands it. */
	u32 page_size;
	u32 count, room;
	struct scatterlist pages[] __counted_by(room);
};

static LIST_HEAD(regions);
static DEFINE_SPINLOCK(regions_lock);

/* The result is valid as long as `ib`. It is null for the region behind `local_dma_lkey`. */
static struct region *region_of(struct ib_mr *ib)
{
	struct region *region;

	guard(spinlock_irqsave)(&regions_lock);
	list_for_each_entry(region, &regions, node) {
		if (region->ib == ib)
			return region;
	}
	return NULL;
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	u32 limit = model_of(pd->device)->region_pages;
	struct region *region;
	struct ib_mr *ib;

	VERB_SLEEPS();
	/* An adapter without fast registration fails only when one is posted. */
	if (BROKEN(!pages || (limit && pages > limit), "a region of %u pages", pages))
		return ERR_PTR(-EINVAL);
	region = kvzalloc(struct_size(region, pages, pages), GFP_KERNEL);
	if (!region)
		return ERR_PTR(-ENOMEM);
	ib = rxe.alloc_mr(pd, type, pages);
	if (IS_ERR(ib)) {
		kvfree(region);
		return ib;
	}
	region->ib = ib;
	region->key = ib->rkey;
	region->room = pages;
	sg_init_table(region->pages, pages);
	guard(spinlock_irqsave)(&regions_lock);
	list_add(&region->node, &regions);
	return ib;
}

static int add_page(struct ib_mr *ib, u64 address)
{
	struct region *region = region_of(ib);
	struct scatterlist *page;

	if (BROKEN(region->count == region->room, "a region has more than its %u pages", region->room))
		return -ENOMEM;
	page = &region->pages[region->count++];
	sg_dma_address(page) = address_for_rxe(address);
	sg_dma_len(page) = region->page_size;
	return 0;
}

static int map_mr_sg(struct ib_mr *ib, struct scatterlist *list, int count, unsigned int *offset)
{
	const struct model *model = model_of(ib->device);
	struct region *region = region_of(ib);
	struct scatterlist *entry;
	int n, mapped, error;
	u64 length;

	for_each_sg(list, entry, count, n) {
		u64 address = sg_dma_address(entry);

		/* The C module also registers the buffers that it sends from. */
		if (BROKEN(!is_mapped(ib->device, address, sg_dma_len(entry), DMA_NONE),
			   "a region's %u bytes at %#llx aren't mapped", sg_dma_len(entry), address))
			return -EFAULT;
	}
	region->page_size = ib->page_size;
	if (BROKEN(!is_power_of_2(ib->page_size) || !(ib->page_size & model->registered_page_sizes),
		   "%s can't register pages of %u bytes", model->name, ib->page_size))
		region->page_size = SZ_4K;
	region->count = 0;
	mapped = ib_sg_to_pages(ib, list, count, offset, add_page);
	if (mapped <= 0)
		return mapped;

	region->start = ib->iova;
	length = ib->length;
	ib->page_size = region->page_size;
	error = rxe.map_mr_sg(ib, region->pages, region->count, NULL);
	ib->iova = region->start;
	/* With pages of the wrong size, the adapter's list ends before the region does. */
	ib->length = min(length, ib->length - region->start % region->page_size);
	return error < 0 ? error : mapped;
}

/* Checks and notes a registration. `old_key` gets the key that soft-RoCE knows the region by. */
bool may_register(struct ib_qp *qp, const struct ib_reg_wr *request, u32 *old_key)
{
	struct region *region = region_of(request->mr);
	bool is_written = request->access & (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE);

	if (BROKEN(!region || !region->count, "a registration of a region without pages") ||
	    BROKEN(region->is_registered, "a registration of a region that is still valid") ||
	    BROKEN(region->ib->pd != qp->pd, "a registration in another protection domain") ||
	    BROKEN((request->key ^ region->key) >> 8, "a registration with another region's key") ||
	    BROKEN((region->ib->iova ^ region->start) % region->page_size,
		   "a region's address %#llx and its first byte lie differently in their pages",
		   region->ib->iova) ||
	    BROKEN(request->access & IB_ACCESS_REMOTE_WRITE &&
		   !is_mapped(qp->device, region->start, 1, DMA_FROM_DEVICE),
		   "a region for remote writes isn't mapped for the device to write") ||
	    BROKEN(is_written && !(request->access & IB_ACCESS_LOCAL_WRITE),
		   "a registration for remote writes alone"))
		return false;
	*old_key = region->key;
	region->key = request->key;
	region->is_registered = true;
	return true;
}

void note_invalidation(struct ib_device *device, u32 key)
{
	struct region *region;

	guard(spinlock_irqsave)(&regions_lock);
	list_for_each_entry(region, &regions, node) {
		if (region->ib->device == device && region->key == key)
			region->is_registered = false;
	}
}

static int dereg_mr(struct ib_mr *ib, struct ib_udata *udata)
{
	struct region *region = region_of(ib);

	VERB_SLEEPS();
	if (region) {
		BROKEN(region->is_registered && !is_mapped(ib->device, region->start, 1, DMA_NONE),
		       "a region was unmapped while the peer could write to it");
		scoped_guard(spinlock_irqsave, &regions_lock)
			list_del(&region->node);
		kvfree(region);
	}
	return rxe.dereg_mr(ib, udata);
}

void wrap_regions(struct ib_device_ops *ops, const struct model *model)
{
	ops->alloc_mr = model->lacks_kernel_verbs ? NULL : alloc_mr;
	ops->map_mr_sg = model->lacks_kernel_verbs ? NULL : map_mr_sg;
	ops->dereg_mr = dereg_mr;
}
