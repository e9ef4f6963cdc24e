// SPDX-License-Identifier: GPL-2.0

#include <linux/ethtool.h>
#include <net/bonding.h>

#include "helpers.h"

/* The `module!` macro has no key for a version, and hides parameters from sysfs. */
MODULE_VERSION("0.1.0");

bool rs_kernel_rc = true;
module_param_named(kernel_rc, rs_kernel_rc, bool, 0444);
MODULE_PARM_DESC(kernel_rc,
		 "Offer RC QPs to the kernel, if the firmware can (default: on; not tested on hardware)");

static int req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return container_of(cq->device, struct rs_ib_device, ib)->req_notify_cq(cq, flags);
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	return container_of(pd->device, struct rs_ib_device, ib)->alloc_mr(pd, type, pages);
}

static enum rdma_link_layer get_link_layer(struct ib_device *device, u32 port)
{
	return IB_LINK_LAYER_ETHERNET;
}

void rs_ib_set_enum_ops(struct ib_device *device)
{
	static const struct ib_device_ops ops = {
		.req_notify_cq = req_notify_cq,
		.alloc_mr = alloc_mr,
		.get_link_layer = get_link_layer,
	};

	ib_set_device_ops(device, &ops);
}

struct ib_device *rs_ib_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

bool rs_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

int rs_ib_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct ib_udata *rs_uverbs_driver_udata(struct uverbs_attr_bundle *bundle)
{
	return bundle ? &bundle->driver_udata : NULL;
}

struct ib_ucontext *rs_ib_udata_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

/*
 * The ioctl sets a CQ's user handle only after the driver has created it. An
 * earlier event would reach the process with a null handle, or outlive a CQ
 * whose creation fails. A process may pick 0 as its handle, hence the last test.
 */
bool rs_ib_cq_takes_events(struct ib_cq *cq)
{
	struct ib_uobject *object = (struct ib_uobject *)cq->uobject;

	return !object || READ_ONCE(object->user_handle) || READ_ONCE(cq->res.valid);
}

/*
 * The start of struct ib_ucq_object, which is private to ib_uverbs. No pointer
 * is followed, so if the layout changes, each CQ seems to have an unread event
 * and is not woken after a throttle event. tests/suites/faults/test_throttle.py fails then.
 */
struct rs_ib_ucq_object {
	struct {
		struct ib_uobject uobject;
		void *event_file;
		struct list_head event_list;
		u32 events_reported;
	} uevent;
	struct list_head comp_list;
};

bool rs_ib_cq_has_unread_event(struct ib_cq *cq)
{
	struct rs_ib_ucq_object *object = (struct rs_ib_ucq_object *)cq->uobject;

	return object && !list_empty(&object->comp_list);
}

/* Returns the number of addresses. MANA needs a 64-bit kernel, which maps all pages. */
size_t rs_ib_umem_page_addresses(struct ib_umem *umem, void **addresses, size_t room)
{
	struct sg_page_iter iter;
	size_t count = 0;

	if (umem->is_dmabuf)
		return 0;
	for_each_sgtable_page(&umem->sgt_append.sgt, &iter, 0) {
		if (count == room)
			break;
		addresses[count++] = page_address(sg_page_iter_page(&iter));
	}
	return count;
}

struct ib_umem *rs_ib_umem_get_va(struct ib_device *device, unsigned long address,
				  size_t size, int access)
{
	return ib_umem_get_va(device, address, size, access);
}

size_t rs_ib_umem_num_dma_blocks(struct ib_umem *umem, unsigned long size)
{
	return ib_umem_num_dma_blocks(umem, size);
}

unsigned long rs_ib_umem_dma_offset(struct ib_umem *umem, unsigned long size)
{
	return ib_umem_dma_offset(umem, size);
}

void rs_rdma_umem_block_iter_start(struct ib_block_iter *iter, struct ib_umem *umem,
				   unsigned long size)
{
	__rdma_umem_block_iter_start(iter, umem, size);
}

enum rdma_network_type rs_rdma_gid_attr_network_type(const struct ib_gid_attr *attr)
{
	return rdma_gid_attr_network_type(attr);
}

void rs_rdma_gid2ip(struct sockaddr *address, const union ib_gid *gid)
{
	rdma_gid2ip(address, gid);
}

u16 rs_rdma_flow_label_to_udp_sport(u32 flow_label)
{
	return rdma_flow_label_to_udp_sport(flow_label);
}

u16 rs_rdma_get_udp_sport(u32 flow_label, u32 local_qp, u32 remote_qp)
{
	return rdma_get_udp_sport(flow_label, local_qp, remote_qp);
}

enum ib_mtu rs_iboe_get_mtu(int mtu)
{
	return iboe_get_mtu(mtu);
}

int rs_rdma_user_mmap_write_combined(struct ib_ucontext *context, struct vm_area_struct *vma,
				     unsigned long pfn)
{
	return rdma_user_mmap_io(context, vma, pfn, PAGE_SIZE,
				 pgprot_writecombine(vma->vm_page_prot), NULL);
}

struct nlattr *rs_nla_nest_start(struct sk_buff *message, int type)
{
	return nla_nest_start(message, type);
}

void rs_nla_nest_end(struct sk_buff *message, struct nlattr *start)
{
	nla_nest_end(message, start);
}

unsigned int rs_netdev_max_mtu(const struct net_device *netdev)
{
	return READ_ONCE(netdev->max_mtu);
}

const u8 *rs_netdev_address(const struct net_device *netdev)
{
	return netdev->dev_addr;
}

void *rs_netdev_priv(const struct net_device *netdev)
{
	return netdev_priv(netdev);
}

const char *rs_netdev_kind(const struct net_device *netdev)
{
	return netdev->rtnl_link_ops ? netdev->rtnl_link_ops->kind : "";
}

bool rs_netif_running(const struct net_device *netdev)
{
	return netif_running(netdev);
}

bool rs_netif_carrier_ok(const struct net_device *netdev)
{
	return netif_carrier_ok(netdev);
}

/* In Mb/s, or 0 if it is unknown. The caller holds RTNL. */
u32 rs_netdev_speed(struct net_device *netdev)
{
	struct ethtool_link_ksettings settings;

	if (netdev->reg_state != NETREG_REGISTERED ||
	    __ethtool_get_link_ksettings(netdev, &settings) ||
	    settings.base.speed == (u32)SPEED_UNKNOWN)
		return 0;
	return settings.base.speed;
}

/* A null cursor starts at the first. */
struct net_device *rs_netdev_next_lower_rcu(struct net_device *netdev, struct list_head **cursor)
{
	if (!*cursor)
		*cursor = &netdev->adj_list.lower;
	return netdev_next_lower_dev_rcu(netdev, cursor);
}

struct net_device *rs_bond_active_slave_rcu(struct net_device *netdev)
{
	if (!netif_is_bond_master(netdev))
		return NULL;
	return bond_option_active_slave_get_rcu(netdev_priv(netdev));
}

void rs_netdev_hold(struct net_device *netdev, netdevice_tracker *tracker)
{
	netdev_hold(netdev, tracker, GFP_ATOMIC);
}

void rs_dev_put(struct net_device *netdev)
{
	dev_put(netdev);
}

void rs_netdev_put(struct net_device *netdev, netdevice_tracker *tracker)
{
	netdev_put(netdev, tracker);
}

unsigned int rs_dma_get_min_align_mask(struct device *device)
{
	return dma_get_min_align_mask(device);
}

notrace unsigned long rs_spin_lock_irqsave(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

notrace void rs_spin_unlock_irqrestore(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

notrace void rs_ring_doorbell(u64 value, void __iomem *address)
{
	/* The device must see the WQEs before it is told of them. */
	wmb();
	writeq(value, address);
}

void rs_gic_add_eq(struct gdma_irq_context *gic, struct gdma_queue *eq)
{
	list_add_rcu(&eq->entry, &gic->eq_list);
}

void rs_gic_remove_eq(struct gdma_queue *eq)
{
	list_del_rcu(&eq->entry);
}

bool rs_gic_has_placeholder(struct gdma_irq_context *gic)
{
	struct gdma_queue *eq;

	list_for_each_entry(eq, &gic->eq_list, entry)
		if (eq->type == GDMA_INVALID_QUEUE)
			return true;
	return false;
}

void rs_gic_set_handler(struct gdma_irq_context *gic, void (*handler)(void *eq))
{
	/* Pairs with the read barrier in mana_eq_handler() of interrupt.rs. */
	smp_store_release(&gic->handler, handler);
}

void rs_timer_reduce_ms(struct timer_list *timer, unsigned int delay)
{
	timer_reduce(timer, jiffies + msecs_to_jiffies(delay));
}

void rs_ratelimit_init(struct ratelimit_state *state)
{
	ratelimit_default_init(state);
}

void rs_log_debug(const char *format, ...)
{
	va_list arguments;
	struct va_format message = { .fmt = format, .va = &arguments };

	va_start(arguments, format);
	pr_debug(KBUILD_MODNAME ": %pV\n", &message);
	va_end(arguments);
}

/* Returns the directory. As usual with debugfs, a failure needs no handling. */
struct dentry *rs_debugfs_create_blob(const char *dir_name, const char *name,
				      struct debugfs_blob_wrapper *blob)
{
	struct dentry *dir = debugfs_create_dir(dir_name, NULL);

	debugfs_create_blob(name, 0444, dir, blob);
	return dir;
}

void rs_debugfs_remove(struct dentry *dir)
{
	debugfs_remove(dir);
}

struct workqueue_struct *rs_alloc_reclaim_workqueue(void)
{
	return alloc_workqueue(KBUILD_MODNAME, WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
}

void rs_init_delayed_work(struct delayed_work *work, work_func_t run, struct lock_class_key *key)
{
	INIT_DELAYED_WORK(work, run);
	__INIT_WORK_KEY(&work->work, run, 0, key);
}

unsigned int rs_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void rs_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

bool rs_device_is_registered(struct device *device)
{
	return device_is_registered(device);
}

bool rs_device_trylock(struct device *device)
{
	return device_trylock(device);
}

void rs_device_unlock(struct device *device)
{
	device_unlock(device);
}

void rs_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

unsigned long rs_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

bool rs_may_lock_memory(u64 bytes)
{
	return bytes <= rlimit(RLIMIT_MEMLOCK) || capable(CAP_IPC_LOCK);
}
