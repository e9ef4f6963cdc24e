// SPDX-License-Identifier: GPL-2.0
/*
 * Wraps the verbs of mana_0, and matches each completion of a kernel RC QP with a posted request.
 * The totals are in debugfs.
 *
 * A receive or a signalled request must complete once before its QP is destroyed. An unsignalled
 * request may complete once, and only with an error.
 */

#include <linux/cleanup.h>
#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/rcupdate.h>
#include <linux/slab.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

/* The requests of each queue complete in order. Registrations may overtake sends. */
enum queue { SENDS, REGISTRATIONS, RECEIVES };

struct request {
	struct list_head link;
	u64 wr_id;
	enum queue queue;
	bool signalled;
};

struct qp_state {
	/* Held across a post, so that the list has the driver's order. */
	spinlock_t lock;
	struct list_head requests;
	bool sq_sig_all;
};

enum total {
	QPS, EXPECTED_WCS, SUCCEEDED, FAILED,
	LOST, UNEXPECTED, OUT_OF_ORDER,
	READS, WRITES, REG_MRS, LOCAL_INVS, REMOTE_INVS,
	SKIP_POSTS, SKIP_COMPLETIONS,
	TOTALS
};

static const char * const names[TOTALS] = {
	[QPS] = "qps",
	[EXPECTED_WCS] = "expected_wcs",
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
	/* A test sets these, to see that the audit notices. */
	[SKIP_POSTS] = "skip_posts",
	[SKIP_COMPLETIONS] = "skip_completions",
};

static atomic_t totals[TOTALS];
static DEFINE_XARRAY(qp_states);
static const struct ib_device_ops *driver;
static struct dentry *folder;

/* Keyed by pointer: a new QP may reuse the QP number before the old QP is untracked. */
static struct qp_state *state_of(const struct ib_qp *qp)
{
	return xa_load(&qp_states, (unsigned long)qp);
}

static void count(enum total total)
{
	atomic_inc(&totals[total]);
}

static bool skips(enum total total)
{
	return atomic_add_unless(&totals[total], -1, 0);
}

static void track_request(struct qp_state *qp_state, u64 wr_id, enum queue queue, bool signalled)
{
	struct request *request;

	if (skips(SKIP_POSTS))
		return;
	request = kmalloc_obj(*request, GFP_ATOMIC);
	if (WARN_ON(!request))
		return;
	*request = (struct request){ .wr_id = wr_id, .queue = queue, .signalled = signalled };
	list_add_tail(&request->link, &qp_state->requests);
	if (signalled)
		count(EXPECTED_WCS);
}

static void free_request(struct request *request)
{
	list_del(&request->link);
	kfree(request);
}

/*
 * Clients reuse wr_ids, and an error completion has no valid opcode. So prefer a signalled request,
 * which must complete.
 */
static struct request *find(struct qp_state *qp_state, const struct ib_wc *wc)
{
	struct request *request, *unsignalled = NULL;

	list_for_each_entry(request, &qp_state->requests, link) {
		if (request->wr_id != wc->wr_id)
			continue;
		if (request->signalled)
			return request;
		unsignalled = unsignalled ?: request;
	}
	return wc->status == IB_WC_SUCCESS ? NULL : unsignalled;
}

/*
 * A success also completes the earlier unsignalled requests of its queue. A send's success
 * completes earlier registrations too.
 */
static void free_earlier(struct qp_state *qp_state, const struct request *done)
{
	struct request *request, *next;

	list_for_each_entry_safe(request, next, &qp_state->requests, link) {
		if (request == done)
			return;
		if (request->signalled) {
			if (request->queue == done->queue)
				count(OUT_OF_ORDER);
		} else if (request->queue == done->queue || done->queue == SENDS) {
			free_request(request);
		}
	}
}

static void match_completion(struct qp_state *qp_state, const struct ib_wc *wc)
{
	struct request *request;

	guard(spinlock_irqsave)(&qp_state->lock);
	request = find(qp_state, wc);
	if (!request) {
		pr_err("wr_audit: QP %u: unexpected completion: %s\n", wc->qp->qp_num,
		       ib_wc_status_msg(wc->status));
		count(UNEXPECTED);
		return;
	}
	if (wc->status == IB_WC_SUCCESS) {
		free_earlier(qp_state, request);
		if (wc->wc_flags & IB_WC_WITH_INVALIDATE)
			count(REMOTE_INVS);
	}
	if (request->signalled)
		count(wc->status == IB_WC_SUCCESS ? SUCCEEDED : FAILED);
	free_request(request);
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
	struct qp_state *qp_state = state_of(qp);
	int error;

	if (!qp_state)
		return driver->post_send(qp, wr, bad);

	guard(spinlock_irqsave)(&qp_state->lock);
	error = driver->post_send(qp, wr, bad);
	for (; wr && !(error && wr == *bad); wr = wr->next)
		track_request(qp_state, wr->wr_id, classify(wr),
		      qp_state->sq_sig_all || wr->send_flags & IB_SEND_SIGNALED);
	return error;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct qp_state *qp_state = state_of(qp);
	int error;

	if (!qp_state)
		return driver->post_recv(qp, wr, bad);

	guard(spinlock_irqsave)(&qp_state->lock);
	error = driver->post_recv(qp, wr, bad);
	for (; wr && !(error && wr == *bad); wr = wr->next)
		track_request(qp_state, wr->wr_id, RECEIVES, true);
	return error;
}

static int poll_cq(struct ib_cq *cq, int num_entries, struct ib_wc *wcs)
{
	int found = driver->poll_cq(cq, num_entries, wcs);

	guard(rcu)();
	for (int index = 0; index < found; index++) {
		struct qp_state *qp_state = state_of(wcs[index].qp);

		if (qp_state && !skips(SKIP_COMPLETIONS))
			match_completion(qp_state, &wcs[index]);
	}
	return found;
}

static void untrack_qp(struct ib_qp *qp)
{
	struct qp_state *qp_state = xa_erase(&qp_states, (unsigned long)qp);
	struct request *request, *next;

	if (!qp_state)
		return;
	synchronize_rcu();
	list_for_each_entry_safe(request, next, &qp_state->requests, link) {
		if (request->signalled) {
			pr_err("wr_audit: QP %u: a request of queue %d never completed\n",
			       qp->qp_num, request->queue);
			count(LOST);
		}
		free_request(request);
	}
	kfree(qp_state);
	atomic_dec(&totals[QPS]);
	module_put(THIS_MODULE);
}

static int track_qp(struct ib_qp *qp, const struct ib_qp_init_attr *attr)
{
	struct qp_state *qp_state = kzalloc_obj(*qp_state);
	int error;

	if (!qp_state)
		return -ENOMEM;
	spin_lock_init(&qp_state->lock);
	INIT_LIST_HEAD(&qp_state->requests);
	qp_state->sq_sig_all = attr->sq_sig_type == IB_SIGNAL_ALL_WR;
	error = xa_insert(&qp_states, (unsigned long)qp, qp_state, GFP_KERNEL);
	if (error) {
		kfree(qp_state);
		return error;
	}
	count(QPS);
	__module_get(THIS_MODULE);
	return 0;
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	int error = udata || attr->qp_type != IB_QPT_RC ? 0 : track_qp(qp, attr);

	error = error ?: driver->create_qp(qp, attr, udata);
	if (error)
		untrack_qp(qp);
	return error;
}

static int destroy_qp(struct ib_qp *qp, struct ib_udata *udata)
{
	int error = driver->destroy_qp(qp, udata);

	if (!error)
		untrack_qp(qp);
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
	/* The GSI QP is already in use, so its verbs must see @driver before they reach us. */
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

static int __init audit_init(void)
{
	int error = ib_register_client(&client);

	if (error)
		return error;
	folder = debugfs_create_dir(KBUILD_MODNAME, NULL);
	for (int total = 0; total < TOTALS; total++)
		debugfs_create_atomic_t(names[total], 0600, folder, &totals[total]);
	return 0;
}
module_init(audit_init);

static void __exit audit_exit(void)
{
	debugfs_remove(folder);
	ib_unregister_client(&client);
}
module_exit(audit_exit);

MODULE_DESCRIPTION("Checks that each request of a kernel RC QP completes exactly once");
MODULE_LICENSE("GPL");
