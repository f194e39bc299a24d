// SPDX-License-Identifier: GPL-2.0
/*
 * The adapters that soft-RoCE can act as. The values are those of drivers/infiniband/hw. Where a
 * driver asks its firmware for a limit, the value here is an assumption.
 */
#include <linux/sizes.h>

#include "fake_adapter.h"

#define PAGES_UP_TO(size) (2ULL * (size) - SZ_4K)

static const struct model models[] = {
	{
		.name = "mlx5",
		.driver = RDMA_DRIVER_MLX5,
		.requests = 8192,
		.send_segments = 30,
		.receive_segments = 32,
		.inline_bytes = MAX_INLINE,
		.missed_events = MISSED_INTERRUPT,
		.region_pages = 65536,
		.page_sizes = PAGES_UP_TO(SZ_2G),
		.registered_page_sizes = PAGES_UP_TO(SZ_2G),
		.has_roce_v1 = true,
	}, {
		.name = "bnxt_re",
		.driver = RDMA_DRIVER_BNXT_RE,
		.requests = 16384,
		.send_segments = 6,
		.receive_segments = 6,
		.inline_bytes = 96,
		.inline_fault = INLINE_EMPTY,
		.missed_events = MISSED_REPORTED_UNARMED,
		.region_pages = 512,
		.page_sizes = PAGES_UP_TO(SZ_1G),
		.registered_page_sizes = PAGES_UP_TO(SZ_1G),
		.has_roce_v1 = true,
	}, {
		.name = "hns",
		.driver = RDMA_DRIVER_HNS,
		.requests = 16384,
		.send_segments = 32,
		.receive_segments = 32,
		.inline_bytes = MAX_INLINE,
		.inline_fault = INLINE_LOSES_TAIL,
		.missed_events = MISSED_INTERRUPT,
		.region_pages = 512,
		.page_sizes = PAGES_UP_TO(SZ_128M),
		.registered_page_sizes = PAGES_UP_TO(SZ_128M),
		.has_roce_v1 = true,
		.lacks_local_invalidate = true,
	}, {
		.name = "irdma",
		.driver = RDMA_DRIVER_IRDMA,
		.requests = 4063,
		.send_segments = 13,
		.receive_segments = 13,
		.inline_bytes = 101,
		.region_pages = 262144,
		.page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.registered_page_sizes = SZ_4K | SZ_2M | SZ_1G,
		.ignores_solicited = true,
	}, {
		.name = "erdma",
		.driver = RDMA_DRIVER_ERDMA,
		.requests = 8192,
		.send_segments = 6,
		.receive_segments = 1,
		.inline_bytes = 96,
		.region_pages = 512,
		.page_sizes = PAGES_UP_TO(SZ_1G),
		.registered_page_sizes = SZ_4K,
	}, {
		/* Like mlx4 it sends nothing inline, so every byte crosses a bounce buffer. */
		.name = "bounce",
		.driver = RDMA_DRIVER_UNKNOWN,
		.requests = 8192,
		.send_segments = 4,
		.receive_segments = 4,
		.region_pages = 65536,
		.page_sizes = SZ_4K,
		.registered_page_sizes = SZ_4K,
		.needs_swiotlb = true,
	}, {
		.name = "mana",
		.driver = RDMA_DRIVER_MANA,
		.requests = 8192,
		.send_segments = 30,
		.receive_segments = 15,
		.page_sizes = PAGES_UP_TO(SZ_2M),
		.lacks_kernel_verbs = true,
	}, {
		.name = "hns_hip08",
		.driver = RDMA_DRIVER_HNS,
		.requests = 16384,
		.send_segments = 32,
		.receive_segments = 32,
		.inline_bytes = 32,
		.missed_events = MISSED_INTERRUPT,
		.page_sizes = PAGES_UP_TO(SZ_128M),
		.registered_page_sizes = PAGES_UP_TO(SZ_128M),
		.has_roce_v1 = true,
		.lacks_local_invalidate = true,
	},
};

static const struct model *chosen;

const struct model *chosen_model(void)
{
	return READ_ONCE(chosen);
}

static int choose(const char *name, const struct kernel_param *parameter)
{
	for (const struct model *model = models; model < models + ARRAY_SIZE(models); model++) {
		if (!sysfs_streq(name, model->name))
			continue;
		/* While the module loads, this is left to its init function. */
		if (chosen && model->needs_swiotlb && !bounces_everything())
			return -EOPNOTSUPP;
		WRITE_ONCE(chosen, model);
		return 0;
	}
	return -EINVAL;
}

static int show_choice(char *buffer, const struct kernel_param *parameter)
{
	return sysfs_emit(buffer, "%s\n", chosen ? chosen->name : "");
}

static const struct kernel_param_ops choice_ops = { .set = choose, .get = show_choice };
module_param_cb(acts_as, &choice_ops, NULL, 0644);
MODULE_PARM_DESC(acts_as, "The adapter that soft-RoCE devices act as, if they are added from now on");
