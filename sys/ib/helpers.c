// SPDX-License-Identifier: GPL-2.0
/* These are the helpers for InfiniBand verbs. ../helpers.c includes this file. */

const struct ib_device_attr *rs_ib_device_attrs(struct ib_device *dev) { return &dev->attrs; }
u32 rs_ib_driver_id(struct ib_device *dev) { return dev->ops.driver_id; }
u32 rs_ib_phys_port_cnt(struct ib_device *dev) { return dev->phys_port_cnt; }
u32 rs_ib_num_comp_vectors(struct ib_device *dev) { return dev->num_comp_vectors; }
u32 rs_ib_cpus_of_node(struct ib_device *dev) { int node = ibdev_to_node(dev); return (node == NUMA_NO_NODE ? 0 : cpumask_weight(cpumask_of_node(node))) ?: num_online_cpus(); }
bool rs_ib_has_fast_registration(struct ib_device *dev) { return (dev->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) && dev->ops.alloc_mr && dev->ops.map_mr_sg; }
bool rs_rdma_protocol_roce(struct ib_device *dev, u32 port) { return rdma_is_port_valid(dev, port) && rdma_protocol_roce(dev, port); }
bool rs_rdma_has_gid_type(struct ib_device *dev, u32 port, enum ib_gid_type type) { return rdma_is_port_valid(dev, port) && (type == IB_GID_TYPE_ROCE ? rdma_protocol_roce_eth_encap(dev, port) : rdma_protocol_roce_udp_encap(dev, port)); }
struct ib_pd *rs_ib_alloc_pd(struct ib_device *dev) { return ib_alloc_pd(dev, 0); }
void rs_ib_dealloc_pd(struct ib_pd *pd) { ib_dealloc_pd(pd); }
u32 rs_ib_local_dma_lkey(struct ib_pd *pd) { return pd->local_dma_lkey; }
struct ib_cq *rs_ib_create_cq(struct ib_device *dev, ib_comp_handler handler, void (*event)(struct ib_event *, void *), void *context, const struct ib_cq_init_attr *attr) { return ib_create_cq(dev, handler, event, context, attr); }
void rs_ib_destroy_cq(struct ib_cq *cq) { ib_destroy_cq(cq); }
int rs_ib_poll_cq(struct ib_cq *cq, int count, struct ib_wc *out) { return ib_poll_cq(cq, count, out); }
int rs_ib_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags) { return ib_req_notify_cq(cq, flags); }
struct ib_qp *rs_ib_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *attr) { return ib_create_qp(pd, attr); }
void rs_ib_destroy_qp(struct ib_qp *qp) { ib_destroy_qp(qp); }
u32 rs_ib_qp_num(struct ib_qp *qp) { return qp->qp_num; }
int rs_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr) { return ib_post_send(qp, wr, NULL); }
int rs_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr) { return ib_post_recv(qp, wr, NULL); }
void rs_rdma_ah_set_roce(struct rdma_ah_attr *path, u32 port, u8 gid_index, u8 *gid, const u8 *mac, u8 hops, u8 class)
{
	path->type = RDMA_AH_ATTR_TYPE_ROCE;
	rdma_ah_set_port_num(path, port);
	rdma_ah_set_grh(path, (union ib_gid *)gid, 0, gid_index, hops, class);
	memcpy(rdma_ah_retrieve_dmac(path), mac, ETH_ALEN);
}
void rs_ib_dereg_mr(struct ib_mr *mr) { ib_dereg_mr(mr); }
u32 rs_ib_mr_rkey(struct ib_mr *mr) { return mr->rkey; }
void rs_ib_mr_set_iova(struct ib_mr *mr, u64 iova) { mr->iova = iova; }
void rs_sg_set_mapped(struct scatterlist *sg, void *p, u64 dma, u32 len) { sg_set_buf(sg, p, len); sg_dma_address(sg) = dma; sg_dma_len(sg) = len; }
/* The caller syncs. The DMA API allows two links' mappings of one RMB only if it does. */
u64 rs_ib_dma_map_single(struct ib_device *dev, void *p, size_t len, enum dma_data_direction to) { return ib_uses_virt_dma(dev) ? (uintptr_t)p : dma_map_single_attrs(dev->dma_device, p, len, to, DMA_ATTR_SKIP_CPU_SYNC | DMA_ATTR_NO_WARN); }
size_t rs_ib_dma_max_mapping_size(struct ib_device *dev) { return ib_uses_virt_dma(dev) ? SIZE_MAX : dma_max_mapping_size(dev->dma_device); }
bool rs_ib_dma_mapping_error(struct ib_device *dev, u64 dma) { return ib_dma_mapping_error(dev, dma); }
/* This skips the last sync, which would copy a dead link's bounce buffer over bytes that came by another link. */
void rs_ib_dma_unmap_single(struct ib_device *dev, u64 dma, size_t len, enum dma_data_direction to) { if (!ib_uses_virt_dma(dev)) dma_unmap_single_attrs(dev->dma_device, dma, len, to, DMA_ATTR_SKIP_CPU_SYNC); }
bool rs_ib_dma_need_sync(struct ib_device *dev, u64 dma) { return !ib_uses_virt_dma(dev) && dma_need_sync(dev->dma_device, dma); }
/* These skip a sync that does nothing. DMA_API_DEBUG would report it where two links have mapped one address. */
void rs_ib_dma_sync_single_for_cpu(struct ib_device *dev, u64 dma, size_t len, enum dma_data_direction to) { if (rs_ib_dma_need_sync(dev, dma)) ib_dma_sync_single_for_cpu(dev, dma, len, to); }
void rs_ib_dma_sync_single_for_device(struct ib_device *dev, u64 dma, size_t len, enum dma_data_direction to) { if (rs_ib_dma_need_sync(dev, dma)) ib_dma_sync_single_for_device(dev, dma, len, to); }
const char *rs_ib_name(struct ib_device *dev) { return dev->name; }
bool rs_rdma_dev_access_netns(struct ib_device *dev, struct net_device *interface) { return rdma_dev_access_netns(dev, dev_net(interface)); }
void rs_ib_register_event_handler(struct ib_device *dev, struct ib_event_handler *handler, void (*handle)(struct ib_event_handler *, struct ib_event *)) { INIT_IB_EVENT_HANDLER(handler, dev, handle); ib_register_event_handler(handler); }
enum ib_event_type rs_ib_event_type(struct ib_event *event) { return event->event; }
bool rs_ib_dma_dev_need_sync(struct ib_device *dev) { return !ib_uses_virt_dma(dev) && dma_dev_need_sync(dev->dma_device); }
bool rs_in_interrupt(void) { return in_interrupt(); }
bool rs_arch_irq_work_has_interrupt(void) { return arch_irq_work_has_interrupt(); }
void rs_init_irq_work(struct irq_work *work, void (*run)(struct irq_work *)) { init_irq_work(work, run); }
void rs_irq_work_queue(struct irq_work *work) { irq_work_queue(work); }
void rs_irq_work_sync(struct irq_work *work) { irq_work_sync(work); }
void rs_start_timer_unless_pending(struct timer_list *timer) { if (!timer_pending(timer)) mod_timer(timer, jiffies + 1); }
void rs_timer_shutdown_sync(struct timer_list *timer) { timer_shutdown_sync(timer); }
