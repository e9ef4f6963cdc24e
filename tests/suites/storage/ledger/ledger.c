// SPDX-License-Identifier: GPL-2.0
/*
 * Sits between mana_0 and its kernel clients, and matches each completion of
 * an RC QP with a request. The totals are in debugfs.
 *
 * A receive or a signalled request must complete once before its QP is
 * destroyed. An unsignalled one may complete once, and only with an error.
 */

#include <linux/cleanup.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/slab.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

/* Each completes in order. Registrations may overtake sends. */
enum queue { SENDS, REGISTRATIONS, RECEIVES };

struct request {
	struct list_head link;
	u64 id;
	enum queue queue;
	bool signalled;
};

struct account {
	/* Held across a post, so that the list has the driver's order. */
	spinlock_t lock;
	struct list_head requests;
	bool signals_all;
};

enum total {
	QPS, OWED, SUCCEEDED, FAILED,
	LOST, UNEXPECTED, OUT_OF_ORDER,
	READS, WRITES, REG_MRS, LOCAL_INVS, REMOTE_INVS,
	SKIP_POSTS, SKIP_COMPLETIONS,
	TOTALS
};

static const char * const names[TOTALS] = {
	[QPS] = "qps",
	[OWED] = "owed",
	[SUCCEEDED] = "succeeded",
	[FAILED] = "failed",
	[LOST] = "lost",
	[UNEXPECTED] = "unexpected",
	[OUT_OF_ORDER] = "out_of_order",
	[READS] = "reads",
	[WRITES] = "writes",
	[REG_MRS] = "reg_mrs",
	[LOCAL_INVS] = "local_invs",
	[REMOTE_INVS] = "remote_invs",
	/* A test sets these, to see that the ledger notices. */
	[SKIP_POSTS] = "skip_posts",
	[SKIP_COMPLETIONS] = "skip_completions",
};

static atomic_t totals[TOTALS];
static DEFINE_XARRAY(accounts);
static const struct ib_device_ops *driver;
static struct dentry *folder;

/* Not by number: a new QP may get that before the old one's account is closed. */
static struct account *account_of(const struct ib_qp *qp)
{
	return xa_load(&accounts, (unsigned long)qp);
}

static void count(enum total total)
{
	atomic_inc(&totals[total]);
}

static bool skips(enum total total)
{
	return atomic_add_unless(&totals[total], -1, 0);
}

static void enter(struct account *account, u64 id, enum queue queue, bool signalled)
{
	struct request *request;

	if (skips(SKIP_POSTS))
		return;
	request = kmalloc_obj(*request, GFP_ATOMIC);
	if (WARN_ON(!request))
		return;
	*request = (struct request){ .id = id, .queue = queue, .signalled = signalled };
	list_add_tail(&request->link, &account->requests);
	if (signalled)
		count(OWED);
}

static void strike(struct request *request)
{
	list_del(&request->link);
	kfree(request);
}

/* Clients reuse ids, and a failure has no opcode. So it settles a debt first, if it can. */
static struct request *find(struct account *account, const struct ib_wc *wc)
{
	struct request *request, *unsignalled = NULL;

	list_for_each_entry(request, &account->requests, link) {
		if (request->id != wc->wr_id)
			continue;
		if (request->signalled)
			return request;
		unsignalled = unsignalled ?: request;
	}
	return wc->status == IB_WC_SUCCESS ? NULL : unsignalled;
}

/* A success implies that of all before it in its queue. A send waits for registrations too. */
static void strike_earlier(struct account *account, const struct request *done)
{
	struct request *request, *next;

	list_for_each_entry_safe(request, next, &account->requests, link) {
		if (request == done)
			return;
		if (request->signalled) {
			if (request->queue == done->queue)
				count(OUT_OF_ORDER);
		} else if (request->queue == done->queue || done->queue == SENDS) {
			strike(request);
		}
	}
}

static void settle(struct account *account, const struct ib_wc *wc)
{
	struct request *request;

	guard(spinlock_irqsave)(&account->lock);
	request = find(account, wc);
	if (!request) {
		pr_err("ledger: QP %u: unexpected completion: %s\n", wc->qp->qp_num,
		       ib_wc_status_msg(wc->status));
		count(UNEXPECTED);
		return;
	}
	if (wc->status == IB_WC_SUCCESS) {
		strike_earlier(account, request);
		if (wc->wc_flags & IB_WC_WITH_INVALIDATE)
			count(REMOTE_INVS);
	}
	if (request->signalled)
		count(wc->status == IB_WC_SUCCESS ? SUCCEEDED : FAILED);
	strike(request);
}

static enum queue classify(const struct ib_send_wr *wr)
{
	switch (wr->opcode) {
	case IB_WR_REG_MR:
		count(REG_MRS);
		return REGISTRATIONS;
	case IB_WR_LOCAL_INV:
		count(LOCAL_INVS);
		return REGISTRATIONS;
	case IB_WR_RDMA_READ:
		count(READS);
		return SENDS;
	case IB_WR_RDMA_WRITE:
		count(WRITES);
		return SENDS;
	default:
		return SENDS;
	}
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct account *account = account_of(qp);
	int error;

	if (!account)
		return driver->post_send(qp, wr, bad);

	guard(spinlock_irqsave)(&account->lock);
	error = driver->post_send(qp, wr, bad);
	for (; wr && !(error && wr == *bad); wr = wr->next)
		enter(account, wr->wr_id, classify(wr),
		      account->signals_all || wr->send_flags & IB_SEND_SIGNALED);
	return error;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct account *account = account_of(qp);
	int error;

	if (!account)
		return driver->post_recv(qp, wr, bad);

	guard(spinlock_irqsave)(&account->lock);
	error = driver->post_recv(qp, wr, bad);
	for (; wr && !(error && wr == *bad); wr = wr->next)
		enter(account, wr->wr_id, RECEIVES, true);
	return error;
}

static int poll_cq(struct ib_cq *cq, int room, struct ib_wc *wcs)
{
	int found = driver->poll_cq(cq, room, wcs);

	guard(rcu)();
	for (int index = 0; index < found; index++) {
		struct account *account = account_of(wcs[index].qp);

		if (account && !skips(SKIP_COMPLETIONS))
			settle(account, &wcs[index]);
	}
	return found;
}

static void close_account(struct ib_qp *qp)
{
	struct account *account = xa_erase(&accounts, (unsigned long)qp);
	struct request *request, *next;

	if (!account)
		return;
	synchronize_rcu();
	list_for_each_entry_safe(request, next, &account->requests, link) {
		if (request->signalled) {
			pr_err("ledger: QP %u: a request of queue %d never completed\n",
			       qp->qp_num, request->queue);
			count(LOST);
		}
		strike(request);
	}
	kfree(account);
	atomic_dec(&totals[QPS]);
	module_put(THIS_MODULE);
}

static int open_account(struct ib_qp *qp, const struct ib_qp_init_attr *attr)
{
	struct account *account = kzalloc_obj(*account);
	int error;

	if (!account)
		return -ENOMEM;
	spin_lock_init(&account->lock);
	INIT_LIST_HEAD(&account->requests);
	account->signals_all = attr->sq_sig_type == IB_SIGNAL_ALL_WR;
	error = xa_insert(&accounts, (unsigned long)qp, account, GFP_KERNEL);
	if (error) {
		kfree(account);
		return error;
	}
	count(QPS);
	__module_get(THIS_MODULE);
	return 0;
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	int error = udata || attr->qp_type != IB_QPT_RC ? 0 : open_account(qp, attr);

	error = error ?: driver->create_qp(qp, attr, udata);
	if (error)
		close_account(qp);
	return error;
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	int error = driver->destroy_qp(qp, udata);

	if (!error)
		close_account(qp);
	return error;
}

static const struct ib_device_ops audited = {
	.create_qp = create_qp,
	.destroy_qp = destroy_qp,
	.post_send = post_send,
	.post_recv = post_recv,
	.poll_cq = poll_cq,
};

static void install(struct ib_device *device, const struct ib_device_ops *ops)
{
	WRITE_ONCE(device->ops.poll_cq, ops->poll_cq);
	WRITE_ONCE(device->ops.post_recv, ops->post_recv);
	WRITE_ONCE(device->ops.post_send, ops->post_send);
	WRITE_ONCE(device->ops.destroy_qp, ops->destroy_qp);
	WRITE_ONCE(device->ops.create_qp, ops->create_qp);
}

static int add_device(struct ib_device *device)
{
	if (strcmp(dev_name(&device->dev), "mana_0"))
		return -EOPNOTSUPP;
	driver = kmemdup(&device->ops, sizeof(*driver), GFP_KERNEL);
	if (!driver)
		return -ENOMEM;
	/* The GSI QP is in use, and its verbs must find the driver's. */
	synchronize_rcu_tasks();
	install(device, &audited);
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	install(device, driver);
	/* A verb of the GSI QP may still be in this module. */
	synchronize_rcu_tasks();
	kfree(driver);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init ledger_init(void)
{
	int error = ib_register_client(&client);

	if (error)
		return error;
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	for (int total = 0; total < TOTALS; total++)
		debugfs_create_atomic_t(names[total], 0600, folder, &totals[total]);
	return 0;
}
module_init(ledger_init);

static void __exit ledger_exit(void)
{
	debugfs_remove(folder);
	ib_unregister_client(&client);
}
module_exit(ledger_exit);

MODULE_DESCRIPTION("Checks that each request of a kernel RC QP completes exactly once");
MODULE_LICENSE("GPL");
