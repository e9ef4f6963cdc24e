// SPDX-License-Identifier: GPL-2.0
/* Posts the lists of work requests that a script describes, including invalid ones. */
#include "client.h"

#define MAX_SGES 32

/*
 * A request outlives its completion and its QP, so that a completion that
 * comes twice or too late is reported instead of crashing the guest.
 */
struct request {
	struct ib_cqe cqe;
	struct list_head link;
	u32 wr_id;
	u32 qp_id;
	struct ib_qp *qp;
	bool is_recv;
	/* The length of a READ, whose payload is checked like that of a receive. */
	u32 read_len;
	u32 payload_offset;
	bool on_gsi;
	struct buffer buffer;
	union {
		struct ib_send_wr send;
		struct ib_ud_wr ud;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
		struct ib_recv_wr recv;
	};
	struct ib_sge sges[];
};

static LIST_HEAD(requests);

/* Lists under construction: a command with "more=1" adds to one and posts nothing. */
static struct request *first_send, *last_send, *first_recv, *last_recv;

/* Our uncompleted sends on the GSI QP. Its CQ outlives our requests, so we must wait. */
static atomic_t gsi_pending;

void request_record(const struct ib_wc *wc, struct wc_record *record)
{
	const struct request *request = container_of(wc->wr_cqe, struct request, cqe);

	record->wr_id = request->wr_id;
	record->qp_id = wc->qp == request->qp ? (s64)request->qp_id : -1;
	record->tag = -1;
	record->wc = *wc;
	if (wc->status == IB_WC_SUCCESS)
		record->tag = payload_tag(&request->buffer, request->payload_offset,
					   request->is_recv ? wc->byte_len : request->read_len);
}

static void request_done(struct ib_cq *cq, struct ib_wc *wc)
{
	const struct request *request = container_of(wc->wr_cqe, struct request, cqe);
	struct wc_record record;

	request_record(wc, &record);
	if (request->on_gsi)
		atomic_dec(&gsi_pending);
	wc_log(&record);
}

void requests_wait_gsi(struct ib_qp *gsi)
{
	if (!wait_event_timeout(client.changed, atomic_read(&gsi_pending) <= 0, 5 * HZ))
		ib_drain_qp(gsi);
	atomic_set(&gsi_pending, 0);
}

void requests_free(void)
{
	struct request *request, *next;

	list_for_each_entry_safe(request, next, &requests, link)
		kfree(request);
	INIT_LIST_HEAD(&requests);
	first_send = NULL;
	first_recv = NULL;
}

static struct request *request_create(struct qp *qp, u32 wr_id, u32 len, int num_sge)
{
	u32 nr_segments = clamp(num_sge, 0, MAX_SGES);
	struct request *request = kzalloc_flex(*request, sges, nr_segments);
	int err;

	if (!request)
		return ERR_PTR(-ENOBUFS);
	list_add(&request->link, &requests);

	request->cqe.done = request_done;
	request->wr_id = wr_id;
	request->qp_id = qp->id;
	request->qp = qp->ib;
	request->payload_offset = grh_bytes(qp->ib);
	request->on_gsi = qp->ib->qp_type == IB_QPT_GSI;

	err = buffer_alloc(&request->buffer, len, nr_segments);
	if (err)
		return ERR_PTR(err);
	buffer_sges(&request->buffer, len, request->sges);
	/* The GSI QP is in the MAD layer's PD. */
	for (u32 i = 0; i < nr_segments; i++)
		request->sges[i].lkey = qp->ib->pd->local_dma_lkey;
	return request;
}

struct post_call {
	struct ib_qp *qp;
	const struct ib_send_wr *send, *bad_send;
	const struct ib_recv_wr *recv, *bad_recv;
};

static int call_post_send(void *context)
{
	struct post_call *call = context;

	return ib_post_send(call->qp, call->send, &call->bad_send);
}

static int call_post_recv(void *context)
{
	struct post_call *call = context;

	return ib_post_recv(call->qp, call->recv, &call->bad_recv);
}

static void reply_bad(struct command *cmd, struct ib_cqe *cqe)
{
	reply(cmd, "bad_wr_id", container_of(cqe, struct request, cqe)->wr_id);
}

/* Points the SGEs at an MR, or makes them invalid. */
static void override_sges(struct command *cmd, struct request *request)
{
	for (u32 i = 0; i < request->buffer.nr_segments; i++) {
		struct ib_sge *sge = &request->sges[i];

		sge->addr = arg(cmd, "sge_addr", sge->addr);
		sge->length = arg(cmd, "sge_length", sge->length);
		sge->lkey = arg(cmd, "sge_lkey", sge->lkey);
	}
}

static void set_ud_fields(struct command *cmd, struct request *request)
{
	struct ib_ud_wr *wr = &request->ud;

	wr->ah = arg_object(cmd, "ah", &client.ahs);
	wr->remote_qpn = arg(cmd, "remote_qpn", request->qp->qp_num);
	wr->remote_qkey = arg(cmd, "remote_qkey", CLIENT_QKEY);
	wr->pkey_index = arg(cmd, "pkey_index", 0);
	wr->port_num = CLIENT_PORT;
}

static int set_rc_fields(struct command *cmd, struct request *request)
{
	u32 key = arg(cmd, "rkey", 0);

	switch (request->send.opcode) {
	case IB_WR_REG_MR:
		request->reg.mr = arg_object(cmd, "mr", &client.mrs);
		if (!request->reg.mr)
			return -ENOENT;
		ib_update_fast_reg_key(request->reg.mr, key);
		request->reg.key = key;
		request->reg.access = arg(cmd, "access", 0);
		break;
	case IB_WR_LOCAL_INV:
	case IB_WR_SEND_WITH_INV:
		request->send.ex.invalidate_rkey = key;
		break;
	default:
		request->send.ex.imm_data = cpu_to_be32(arg(cmd, "imm_data", 0));
		request->rdma.remote_addr = arg(cmd, "remote_addr", 0);
		request->rdma.rkey = key;
	}
	return 0;
}

static int append_send(struct command *cmd, struct qp *qp, u32 wr_id)
{
	int num_sge = arg(cmd, "num_sge", 1);
	u32 len = arg(cmd, "length", 64);
	struct request *request = request_create(qp, wr_id, len, num_sge);

	if (IS_ERR(request))
		return PTR_ERR(request);

	request->send = (struct ib_send_wr){
		.wr_cqe = &request->cqe,
		.sg_list = request->sges,
		.num_sge = min(num_sge, MAX_SGES),
		.opcode = arg(cmd, "opcode", IB_WR_SEND),
		.send_flags = arg(cmd, "send_flags", IB_SEND_SIGNALED),
	};
	override_sges(cmd, request);
	if (request->send.opcode == IB_WR_RDMA_READ)
		request->read_len = len;
	else if (num_sge > 0)
		payload_write(&request->buffer, 0, len, wr_id);

	if (qp->ib->qp_type == IB_QPT_RC) {
		int err = set_rc_fields(cmd, request);

		if (err)
			return err;
	} else {
		set_ud_fields(cmd, request);
	}
	/* requests_wait_gsi() needs a completion for each send. */
	if (request->on_gsi)
		request->send.send_flags |= IB_SEND_SIGNALED;

	if (first_send)
		last_send->send.next = &request->send;
	else
		first_send = request;
	last_send = request;
	return 0;
}

static int append_recv(struct command *cmd, struct qp *qp, u32 wr_id)
{
	int num_sge = arg(cmd, "num_sge", 1);
	struct request *request = request_create(qp, wr_id, arg(cmd, "length", 128), num_sge);

	if (IS_ERR(request))
		return PTR_ERR(request);

	override_sges(cmd, request);
	request->is_recv = true;
	request->recv = (struct ib_recv_wr){
		.wr_cqe = &request->cqe,
		.sg_list = request->sges,
		.num_sge = min(num_sge, MAX_SGES),
	};

	if (first_recv)
		last_recv->recv.next = &request->recv;
	else
		first_recv = request;
	last_recv = request;
	return 0;
}

/* Appends "count" identical requests, numbered from "wr_id". */
static int append(struct command *cmd, struct qp *qp,
		  int (*append_one)(struct command *, struct qp *, u32))
{
	u32 wr_id = arg(cmd, "wr_id", 0), count = arg(cmd, "count", 1);
	int err = count ? 0 : -EBADMSG;

	for (u32 i = 0; i < count && !err; i++)
		err = append_one(cmd, qp, wr_id + i);
	return err;
}

int cmd_post_send(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct post_call call = {};
	int err;

	if (!qp)
		return -ENOENT;

	err = append(cmd, qp, append_send);
	if (!err && arg(cmd, "more", 0))
		return 0;
	if (!err) {
		call.qp = qp->ib;
		call.send = &first_send->send;
		err = meter_call(cmd, call_post_send, &call);
	}
	first_send = NULL;

	if (call.bad_send)
		reply_bad(cmd, call.bad_send->wr_cqe);
	if (qp->ib->qp_type == IB_QPT_GSI)
		for (const struct ib_send_wr *wr = call.send; wr && wr != call.bad_send;
		     wr = wr->next)
			atomic_inc(&gsi_pending);
	return err;
}

int cmd_post_recv(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct post_call call = {};
	int err;

	if (!qp)
		return -ENOENT;
	/* The MAD layer keeps that receive queue full. */
	if (qp->ib->qp_type == IB_QPT_GSI)
		return -EPERM;

	err = append(cmd, qp, append_recv);
	if (!err && arg(cmd, "more", 0))
		return 0;
	if (!err) {
		call.qp = qp->ib;
		call.recv = &first_recv->recv;
		err = meter_call(cmd, call_post_recv, &call);
	}
	first_recv = NULL;

	if (call.bad_recv)
		reply_bad(cmd, call.bad_recv->wr_cqe);
	return err;
}
