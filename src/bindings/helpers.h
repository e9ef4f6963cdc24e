/* SPDX-License-Identifier: GPL-2.0 */

/*
 * The input of bindgen: the headers that the module uses, and functions for
 * the macros and static inlines that Rust cannot call.
 */

#ifndef MANA_IB_HELPERS_H
#define MANA_IB_HELPERS_H

#include <linux/debugfs.h>
#include <linux/dmapool.h>
#include <linux/rtnetlink.h>
#include <linux/sched/mm.h>
#include <net/mana/mana_auxiliary.h>
#include <net/mana/hw_channel.h> /* needs the header above */
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/mana-abi.h>
#include <rdma/uverbs_ioctl.h>

/* The module parameter `kernel_rc`. */
extern bool rs_kernel_rc;

/* Macros that bindgen cannot evaluate. */
static const u32 RS_NETDEV_MTU_OFFSET = offsetof(struct net_device, mtu);
static const u64 RS_GDMA_CAP_LARGE_PAGES = GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB;

/*
 * kCFI tells a C enum from the integer that Rust sees, so the operations that
 * pass one go through C. This is how they find their way to Rust.
 */
struct rs_ib_device {
	struct ib_device ib;
	int (*req_notify_cq)(struct ib_cq *cq, u32 flags);
	struct ib_mr *(*alloc_mr)(struct ib_pd *pd, u32 type, u32 pages);
};

void rs_ib_set_enum_ops(struct ib_device *device);

struct ib_device *rs_ib_alloc_device(size_t size);
bool rs_ib_device_try_get(struct ib_device *device);
int rs_ib_no_udata_io(struct ib_udata *udata);
struct ib_udata *rs_uverbs_driver_udata(struct uverbs_attr_bundle *bundle);
struct ib_ucontext *rs_ib_udata_context(struct ib_udata *udata);
bool rs_ib_cq_takes_events(struct ib_cq *cq);
bool rs_ib_cq_has_unread_event(struct ib_cq *cq);
size_t rs_ib_umem_page_addresses(struct ib_umem *umem, void **addresses, size_t room);
struct ib_umem *rs_ib_umem_get_va(struct ib_device *device, unsigned long address,
				  size_t size, int access);
size_t rs_ib_umem_num_dma_blocks(struct ib_umem *umem, unsigned long size);
unsigned long rs_ib_umem_dma_offset(struct ib_umem *umem, unsigned long size);
void rs_rdma_umem_block_iter_start(struct ib_block_iter *iter, struct ib_umem *umem,
				   unsigned long size);
enum rdma_network_type rs_rdma_gid_attr_network_type(const struct ib_gid_attr *attr);
void rs_rdma_gid2ip(struct sockaddr *address, const union ib_gid *gid);
u16 rs_rdma_flow_label_to_udp_sport(u32 flow_label);
u16 rs_rdma_get_udp_sport(u32 flow_label, u32 local_qp, u32 remote_qp);
enum ib_mtu rs_iboe_get_mtu(int mtu);
int rs_rdma_user_mmap_write_combined(struct ib_ucontext *context, struct vm_area_struct *vma,
				     unsigned long pfn);

struct nlattr *rs_nla_nest_start(struct sk_buff *message, int type);
void rs_nla_nest_end(struct sk_buff *message, struct nlattr *start);

/* `kernel::bindings` only declares `struct net_device`. */
unsigned int rs_netdev_max_mtu(const struct net_device *netdev);
const u8 *rs_netdev_address(const struct net_device *netdev);
void *rs_netdev_priv(const struct net_device *netdev);
const char *rs_netdev_kind(const struct net_device *netdev);
bool rs_netif_running(const struct net_device *netdev);
bool rs_netif_carrier_ok(const struct net_device *netdev);
u32 rs_netdev_speed(struct net_device *netdev);
struct net_device *rs_netdev_next_lower_rcu(struct net_device *netdev, struct list_head **cursor);
struct net_device *rs_bond_active_slave_rcu(struct net_device *netdev);
void rs_netdev_hold(struct net_device *netdev, netdevice_tracker *tracker);
void rs_dev_put(struct net_device *netdev);
void rs_netdev_put(struct net_device *netdev, netdevice_tracker *tracker);

unsigned int rs_dma_get_min_align_mask(struct device *device);
unsigned long rs_spin_lock_irqsave(spinlock_t *lock);
void rs_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags);
void rs_ring_doorbell(u64 value, void __iomem *address);

/* Call these four under the lock of the `gic`. */
void rs_gic_add_eq(struct gdma_irq_context *gic, struct gdma_queue *eq);
void rs_gic_remove_eq(struct gdma_queue *eq);
bool rs_gic_has_placeholder(struct gdma_irq_context *gic);
void rs_gic_set_handler(struct gdma_irq_context *gic, void (*handler)(void *eq));

void rs_mana_request_service(struct gdma_context *gc, u8 eqe_type);
void rs_timer_reduce_ms(struct timer_list *timer, unsigned int delay);
void rs_ratelimit_init(struct ratelimit_state *state);
__printf(1, 2) void rs_log_debug(const char *format, ...);
struct dentry *rs_debugfs_create_blob(const char *dir_name, const char *name,
				      struct debugfs_blob_wrapper *blob);
void rs_debugfs_remove(struct dentry *dir);

struct workqueue_struct *rs_alloc_reclaim_workqueue(void);
void rs_init_delayed_work(struct delayed_work *work, work_func_t run, struct lock_class_key *key);
unsigned int rs_memalloc_noio_save(void);
void rs_memalloc_noio_restore(unsigned int flags);
bool rs_device_is_registered(struct device *device);
bool rs_device_trylock(struct device *device);
void rs_device_unlock(struct device *device);
void rs_synchronize_rcu_tasks(void);
unsigned long rs_memlock_limit(void);
bool rs_may_lock_memory(u64 bytes);

/* The tracepoints, in src/trace/. `rs_trace_users` counts those that are on. */
extern unsigned int rs_trace_users;
int rs_trace_register(void);
void rs_trace_unregister(void);
void rs_trace_command(const struct device *device, const char *name, size_t name_size, u32 opcode,
		      const u8 *body, size_t size);
void rs_trace_reply(const struct device *device, const char *name, size_t name_size, u32 status,
		    int error, const u8 *body, size_t size);
void rs_trace_qp_state(const struct device *device, u32 qp_num, u32 old_state, u32 new_state,
		       u32 attr_mask, int error);
void rs_trace_post_send(const struct ib_qp *qp, const struct ib_send_wr *wr);
void rs_trace_post_recv(const struct ib_qp *qp, const struct ib_recv_wr *wr);
void rs_trace_completions(const struct ib_wc *wc, int count);

#endif
