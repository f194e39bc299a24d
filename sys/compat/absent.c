// SPDX-License-Identifier: GPL-2.0
/*
 * Stand-ins for the functions of a subsystem that the kernel was configured without.
 *
 * A client registers with success, and never hears of a device. Every other function needs a
 * device, so nothing calls it, and it only has to link. Its header is therefore not included.
 */

#include <linux/bug.h>
#include <linux/errno.h>

static long __maybe_unused succeed(void)
{
	return 0;
}

static long __maybe_unused needs_a_device(void)
{
	WARN_ON_ONCE(1);
	return -ENODEV;
}

#define SUCCEEDS(name) long name(void) __alias(succeed)
#define NEEDS_A_DEVICE(name) long name(void) __alias(needs_a_device)

#if !IS_ENABLED(CONFIG_DIBS)
SUCCEEDS(dibs_register_client);
SUCCEEDS(dibs_unregister_client);
#endif

#if !IS_ENABLED(CONFIG_INFINIBAND)
SUCCEEDS(ib_register_client);
SUCCEEDS(ib_unregister_client);
NEEDS_A_DEVICE(__ib_alloc_pd);
NEEDS_A_DEVICE(__ib_create_cq);
NEEDS_A_DEVICE(ib_alloc_mr);
NEEDS_A_DEVICE(ib_create_qp_kernel);
NEEDS_A_DEVICE(ib_dealloc_pd_user);
NEEDS_A_DEVICE(ib_dereg_mr_user);
NEEDS_A_DEVICE(ib_destroy_cq_user);
NEEDS_A_DEVICE(ib_destroy_qp_user);
NEEDS_A_DEVICE(ib_device_get_netdev);
NEEDS_A_DEVICE(ib_event_msg);
NEEDS_A_DEVICE(ib_get_cached_port_state);
NEEDS_A_DEVICE(ib_map_mr_sg);
NEEDS_A_DEVICE(ib_modify_qp);
NEEDS_A_DEVICE(ib_query_port);
NEEDS_A_DEVICE(ib_register_event_handler);
NEEDS_A_DEVICE(ib_set_client_data);
NEEDS_A_DEVICE(ib_unregister_event_handler);
NEEDS_A_DEVICE(ib_wc_status_msg);
NEEDS_A_DEVICE(rdma_dev_access_netns);
NEEDS_A_DEVICE(rdma_find_gid_by_port);
NEEDS_A_DEVICE(rdma_get_gid_attr);
NEEDS_A_DEVICE(rdma_put_gid_attr);
NEEDS_A_DEVICE(rdma_read_gid_attr_ndev_rcu);
NEEDS_A_DEVICE(rdma_read_gid_l2_fields);
#endif
