// SPDX-License-Identifier: GPL-2.0
/* Completion queues: polling, arming, and checks on the calls of their handlers. */
#include <linux/delay.h>
#include <linux/kfifo.h>

#include "client.h"

/* Completions that were delivered to a callback, until a script collects them. */
static DEFINE_KFIFO(records, struct wc_record, 1024);
static DEFINE_SPINLOCK(records_lock);
static bool records_lost;

void wc_log(const struct wc_record *record)
{
	if (!kfifo_in_spinlocked(&records, record, 1, &records_lock))
		WRITE_ONCE(records_lost, true);
	wake_up_all(&client.changed);
}

void wc_log_clear(void)
{
	kfifo_reset_out(&records);
	WRITE_ONCE(records_lost, false);
}

/* Returns the valid member of wc->ex, or 0. */
static u32 wc_ex(const struct ib_wc *wc)
{
	if (wc->status != IB_WC_SUCCESS)
		return 0;
	if (wc->wc_flags & IB_WC_WITH_IMM)
		return be32_to_cpu(wc->ex.imm_data);
	return wc->wc_flags & IB_WC_WITH_INVALIDATE ? wc->ex.invalidate_rkey : 0;
}

static void reply_record(struct command *cmd, const struct wc_record *record, bool first)
{
	const struct ib_wc *wc = &record->wc;

	reply_printf(cmd, "%s[%u,%lld,%u,%u,%u,%u,%u,%u,%u,%lld,%u]", first ? "" : ",",
		     record->wr_id, record->qp_id, wc->status, wc->vendor_err, wc->opcode,
		     wc->byte_len, wc->src_qp, wc->wc_flags, wc->pkey_index, record->tag,
		     wc_ex(wc));
}

/* Counts events, and violations of Documentation/infiniband/core_locking.rst. */
static void cq_handler(struct ib_cq *ib, void *context)
{
	struct cq *cq = context;

	if (atomic_inc_return(&cq->handlers_running) > 1)
		atomic_inc(&cq->overlaps);
	if (in_client_task())
		atomic_inc(&cq->inside_verb);

	atomic_inc(&cq->events);
	wake_up_all(&client.changed);

	for (unsigned int us = 0; us < cq->handler_delay_us; us += 100)
		udelay(100);
	atomic_dec(&cq->handlers_running);
}

struct create_call {
	struct cq *cq;
	struct ib_cq_init_attr attr;
};

static int call_create(void *context)
{
	struct create_call *call = context;
	struct cq *cq = call->cq;

	if (cq->poll_ctx == CQ_MANUAL)
		cq->ib = ib_create_cq(client.device, cq_handler, NULL, cq, &call->attr);
	else if (cq->pooled_entries)
		cq->ib = ib_cq_pool_get(client.device, cq->pooled_entries, -1, cq->poll_ctx);
	else
		cq->ib = ib_alloc_cq(client.device, cq, call->attr.cqe, call->attr.comp_vector,
				     cq->poll_ctx);
	return PTR_ERR_OR_ZERO(cq->ib);
}

static int call_destroy(void *context)
{
	struct cq *cq = context;

	if (cq->poll_ctx == CQ_MANUAL)
		ib_destroy_cq(cq->ib);
	else if (cq->pooled_entries)
		ib_cq_pool_put(cq->ib, cq->pooled_entries);
	else
		ib_free_cq(cq->ib);
	return 0;
}

int cmd_create_cq(struct command *cmd)
{
	struct cq *cq __free(kfree) = kzalloc_obj(*cq);
	struct create_call call = {
		.cq = cq,
		.attr.cqe = arg(cmd, "cqe", 64),
		.attr.comp_vector = arg(cmd, "comp_vector", 0),
	};
	int err;

	if (!cq)
		return -ENOMEM;
	cq->poll_ctx = arg(cmd, "poll_ctx", CQ_MANUAL);
	cq->pooled_entries = arg(cmd, "pooled", 0) ? call.attr.cqe : 0;
	cq->handler_delay_us = arg(cmd, "handler_delay_us", 0);

	err = meter_call(cmd, call_create, &call);
	if (err)
		return err;

	err = xa_insert(&client.cqs, arg(cmd, "cq", 0), cq, GFP_KERNEL);
	if (err) {
		call_destroy(cq);
		return err;
	}
	reply(cmd, "cqe", cq->ib->cqe);
	reply(cmd, "cqn", cq->ib->res.id);
	retain_and_null_ptr(cq);
	return 0;
}

int cmd_destroy_cq(struct command *cmd)
{
	struct cq *cq = arg_object(cmd, "cq", &client.cqs);
	int err;

	if (!cq)
		return -ENOENT;
	if (atomic_read(&cq->ib->usecnt) || cq->has_job)
		return -EBUSY;

	err = meter_call(cmd, call_destroy, cq);
	if (!err)
		kfree(xa_erase(&client.cqs, arg(cmd, "cq", 0)));
	return err;
}

void cqs_destroy(void)
{
	unsigned long id;
	struct cq *cq;

	xa_for_each(&client.cqs, id, cq) {
		call_destroy(cq);
		kfree(cq);
	}
	xa_destroy(&client.cqs);
}

static struct cq *arg_cq(struct command *cmd, int poll_ctx)
{
	struct cq *cq = arg_object(cmd, "cq", &client.cqs);

	return cq && cq->poll_ctx == poll_ctx ? cq : NULL;
}

struct notify_call {
	struct ib_cq *cq;
	enum ib_cq_notify_flags flags;
};

static int call_notify(void *context)
{
	struct notify_call *call = context;

	return ib_req_notify_cq(call->cq, call->flags);
}

int cmd_req_notify_cq(struct command *cmd)
{
	struct cq *cq = arg_cq(cmd, CQ_MANUAL);
	struct notify_call call = { .flags = arg(cmd, "flags", IB_CQ_NEXT_COMP) };

	if (!cq)
		return -ENOENT;
	call.cq = cq->ib;
	return meter_call(cmd, call_notify, &call);
}

int cmd_events(struct command *cmd)
{
	struct cq *cq = arg_cq(cmd, CQ_MANUAL);
	int count = arg(cmd, "count", 0);

	if (!cq)
		return -ENOENT;

	client_wait(cmd, atomic_read(&cq->events) >= count);
	reply(cmd, "events", atomic_read(&cq->events));
	reply(cmd, "overlaps", atomic_read(&cq->overlaps));
	reply(cmd, "inside_verb", atomic_read(&cq->inside_verb));
	return 0;
}

struct poll_call {
	struct ib_cq *cq;
	int budget;
	struct ib_wc *wcs;
};

static int call_poll(void *context)
{
	struct poll_call *call = context;

	return ib_poll_cq(call->cq, call->budget, call->wcs);
}

int cmd_poll_cq(struct command *cmd)
{
	struct cq *cq = arg_cq(cmd, CQ_MANUAL);
	int budget = arg(cmd, "budget", 16);
	size_t nr_wcs = max(budget, 0);
	/* No spare entry, so that KASAN sees a write past the budget. */
	struct ib_wc *wcs __free(kfree) = kmalloc_objs(*wcs, nr_wcs);
	struct poll_call call = { .budget = budget, .wcs = wcs };
	struct wc_record record;
	int polled;

	if (!cq)
		return -ENOENT;
	if (!wcs)
		return -ENOMEM;

	/* Poison the array, so that a field that the driver leaves unset does not read as 0. */
	memset(wcs, 0xa5, nr_wcs * sizeof(*wcs));
	call.cq = cq->ib;
	polled = meter_call(cmd, call_poll, &call);

	reply_printf(cmd, "\"wcs\":[");
	for (int i = 0; i < min(polled, budget); i++) {
		request_record(&wcs[i], &record);
		reply_record(cmd, &record, i == 0);
	}
	reply_printf(cmd, "],");
	return polled;
}

int cmd_process_cq_direct(struct command *cmd)
{
	struct cq *cq = arg_cq(cmd, IB_POLL_DIRECT);

	return cq ? ib_process_cq_direct(cq->ib, arg(cmd, "budget", -1)) : -ENOENT;
}

int cmd_completions(struct command *cmd)
{
	unsigned int count = arg(cmd, "count", 0);
	struct wc_record record;

	client_wait(cmd, kfifo_len(&records) >= count);

	reply_printf(cmd, "\"wcs\":[");
	for (int i = 0; kfifo_out_spinlocked(&records, &record, 1, &records_lock); i++)
		reply_record(cmd, &record, i == 0);
	reply_printf(cmd, "],");
	return READ_ONCE(records_lost) ? -EOVERFLOW : 0;
}
