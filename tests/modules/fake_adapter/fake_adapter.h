/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of fake_adapter share. docs/adapters.md describes the module. */
#ifndef FAKE_ADAPTER_H
#define FAKE_ADAPTER_H

#include <linux/irq_work.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* These are soft-RoCE's own limits, so no model may have more. */
#define MAX_SEGMENTS 32
#define MAX_INLINE 512

/* Warns if the caller of a verb has broken a rule, and returns whether it has. */
#define BROKEN(condition, format, ...) \
	WARN_ONCE(condition, "fake_adapter: " format "\n", ##__VA_ARGS__)

/* This check also works on a kernel without CONFIG_DEBUG_ATOMIC_SLEEP. */
#define VERB_SLEEPS() \
	do { \
		might_sleep(); \
		BROKEN(in_atomic() || irqs_disabled(), "%s in atomic context", __func__); \
	} while (0)

enum inline_fault {
	INLINE_WHOLE,
	/* The request leaves with a length of 0. */
	INLINE_EMPTY,
	/* Above 32 bytes, the next request overwrites what follows the last multiple of 16. */
	INLINE_LOSES_TAIL,
};

/* What a driver does when it is asked to arm a queue that already has completions. */
enum missed_events {
	MISSED_REPORTED,
	MISSED_REPORTED_UNARMED,
	MISSED_INTERRUPT,
};

struct model {
	const char *name;
	enum rdma_driver_id driver;
	u32 requests, send_segments, receive_segments, inline_bytes;
	enum inline_fault inline_fault;
	enum missed_events missed_events;
	/* It is 0 for an adapter without fast registration. */
	u32 region_pages;
	u64 page_sizes;
	/* These of `page_sizes` work in a fast registration. The adapter takes any other as 4 KiB. */
	u64 registered_page_sizes;
	bool has_roce_v1;
	bool lacks_local_invalidate;
	bool lacks_kernel_verbs;
	/* Together with IB_CQ_REPORT_MISSED_EVENTS, IB_CQ_SOLICITED arms for every completion. */
	bool ignores_solicited;
	bool needs_swiotlb;
};

struct fake_cq {
	struct ib_cq *ib;
	ib_comp_handler handler;
	struct irq_work interrupt;
	u32 size, vector;
	bool awaits_solicited;
	/* Completions stay in the queue and raise no interrupt. */
	bool is_held;
};

struct posted_request {
	u64 id;
	/* This is its first mapped segment. The length is 0 if it has none. */
	u64 address;
	u32 length;
	bool is_message;
};

/* As on hardware, a request has its slot until its completion, or a later one, has been polled. */
struct work_queue {
	struct posted_request *slots;
	u32 depth, oldest, used;
};

struct fake_qp {
	struct ib_qp *ib;
	/* It is the key in `queue_pairs`. */
	u32 id;
	struct ib_qp_cap cap;
	struct delayed_work watch;

	/* It is held while the fields below change. */
	struct mutex modifying;
	/* It is the state that the owner has asked for. */
	enum ib_qp_state state;
	bool is_connected, is_stopped, is_roce_v1;
	/* Soft-RoCE sends from this address, which for RoCEv1 isn't the queue pair's GID. */
	struct ib_gid_attr source;

	/* It guards the fields below. */
	spinlock_t lock;
	struct work_queue sends, receives;
	u32 messages;
	u64 posts, written;
	bool has_failed;
	struct ib_sge segments[MAX_SEGMENTS];
	u8 inline_bytes[MAX_INLINE];
};

/* device.c */
extern struct ib_device_ops rxe;

static inline const struct model *model_of(struct ib_device *device)
{
	return dev_get_drvdata(&device->dev);
}

/* The RDMA core allocates our state with each object, behind soft-RoCE's. */
static inline struct fake_cq *fake_cq_of(struct ib_cq *cq)
{
	return (void *)cq + rxe.size_ib_cq;
}

static inline struct fake_qp *fake_qp_of(struct ib_qp *qp)
{
	return (void *)qp + rxe.size_ib_qp;
}

/* models.c */
const struct model *chosen_model(void);

/* completion_queue.c */
void wrap_completion_queues(struct ib_device_ops *ops);
void interrupt_for_failure(struct fake_cq *cq);
void set_held(struct fake_cq *cq, bool is_held);
void await_release(struct fake_cq *cq);

/* queue_pair.c. A queue pair stays valid under the array's own lock, and under the mutex. */
extern struct xarray queue_pairs;
extern struct mutex queue_pairs_mutex;
void wrap_queue_pairs(struct ib_device_ops *ops);
void stop_queue_pair(struct fake_qp *qp);

/* requests.c */
void wrap_requests(struct ib_device_ops *ops);
bool finish_request(struct ib_wc *completion);

/* region.c */
void wrap_regions(struct ib_device_ops *ops, const struct model *model);
bool may_register(struct ib_qp *qp, const struct ib_reg_wr *request, u32 *old_key);
void note_invalidation(struct ib_device *device, u32 key);

/* dma.c */
int start_dma(void);
void stop_dma(void);
bool bounces_everything(void);
struct device *next_dma_device(void);
bool is_mapped(struct ib_device *device, u64 address, u32 length, enum dma_data_direction use);
u64 address_for_rxe(u64 dma_address);

/* frames.c */
int start_frames(void);
void stop_frames(void);
int address_roce_v1(struct ib_gid_attr *source, struct rdma_ah_attr *path);

/* controls.c */
bool take_failure(struct ib_device *device, struct ib_wc *completion);
extern const struct kernel_param_ops counter_ops;

/* Defines a counter in /sys/module/fake_adapter/parameters. */
#define COUNTER(name) \
	static atomic_long_t name; \
	module_param_cb(name, &counter_ops, &name, 0444)

#endif
