// SPDX-License-Identifier: GPL-2.0
/*
 * Posts the lists of work requests that a script describes, sound or not.
 */
#include "client.h"

#define MAX_SGES 32

/*
 * A request outlives its completion and its QP, so that a completion that
 * comes twice or too late is reported instead of crashing the guest.
 */
struct request {
	struct ib_cqe cqe;
	struct list_head link;
	u32 id;
	u32 qp_id;
	struct ib_qp *qp;
	bool is_recv;
	/* The length of a READ, whose payload is checked like that of a receive. */
	u32 read_len;
	u32 header;
	bool on_gsi;
	struct buffer buffer;
	union {
		struct ib_send_wr send;
		struct ib_ud_wr datagram;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
		struct ib_recv_wr recv;
	};
	struct ib_sge sges[];
};

static LIST_HEAD(requests);

/* Lists under construction: a command with "more=1" adds to one and posts nothing. */
static struct request *first_send, *last_send, *first_recv, *last_recv;

/* Requests that the MAD layer's CQ, which we cannot destroy, has yet to give back. */
static atomic_t gsi_pending;

void request_outcome(const struct ib_wc *wc, struct outcome *outcome)
{
	const struct request *request = container_of(wc->wr_cqe, struct request, cqe);

	outcome->id = request->id;
	outcome->qp = wc->qp == request->qp ? (s64)request->qp_id : -1;
	outcome->tag = -1;
	outcome->wc = *wc;
	if (wc->status == IB_WC_SUCCESS)
		outcome->tag = payload_tag(&request->buffer, request->header,
					   request->is_recv ? wc->byte_len : request->read_len);
}

static void request_done(struct ib_cq *cq, struct ib_wc *wc)
{
	const struct request *request = container_of(wc->wr_cqe, struct request, cqe);
	struct outcome outcome;

	request_outcome(wc, &outcome);
	if (request->on_gsi)
		atomic_dec(&gsi_pending);
	outcome_log(&outcome);
}

void requests_end_gsi(struct ib_qp *gsi)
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

static struct request *request_create(struct qp *qp, u32 id, u32 len, int nr_sges)
{
	u32 pieces = clamp(nr_sges, 0, MAX_SGES);
	struct request *request = kzalloc_flex(*request, sges, pieces);
	int err;

	if (!request)
		return ERR_PTR(-ENOBUFS);
	list_add(&request->link, &requests);

	request->cqe.done = request_done;
	request->id = id;
	request->qp_id = qp->id;
	request->qp = qp->ib;
	request->header = header_bytes(qp->ib);
	request->on_gsi = qp->ib->qp_type == IB_QPT_GSI;

	err = buffer_alloc(&request->buffer, len, pieces);
	if (err)
		return ERR_PTR(err);
	buffer_sges(&request->buffer, len, request->sges);
	/* The GSI QP is in the MAD layer's PD. */
	for (u32 i = 0; i < pieces; i++)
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
	reply(cmd, "bad", container_of(cqe, struct request, cqe)->id);
}

/* Makes the SGEs name other memory than the request's buffer, or lie about that. */
static void override_sges(struct command *cmd, struct request *request)
{
	for (u32 i = 0; i < request->buffer.pieces; i++) {
		struct ib_sge *sge = &request->sges[i];

		sge->addr = arg(cmd, "sge_address", sge->addr);
		sge->length = arg(cmd, "sge_len", sge->length);
		sge->lkey = arg(cmd, "sge_key", sge->lkey);
	}
}

static void address_datagram(struct command *cmd, struct request *request)
{
	struct ib_ud_wr *wr = &request->datagram;

	wr->ah = arg_object(cmd, "ah", &client.ahs);
	wr->remote_qpn = arg(cmd, "qpn", request->qp->qp_num);
	wr->remote_qkey = arg(cmd, "qkey", CLIENT_QKEY);
	wr->pkey_index = arg(cmd, "pkey_index", 0);
	wr->port_num = CLIENT_PORT;
}

static int describe_rc_operation(struct command *cmd, struct request *request)
{
	u32 key = arg(cmd, "key", 0);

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
		request->send.ex.imm_data = cpu_to_be32(arg(cmd, "immediate", 0));
		request->rdma.remote_addr = arg(cmd, "address", 0);
		request->rdma.rkey = key;
	}
	return 0;
}

static int stage_send(struct command *cmd, struct qp *qp, u32 id)
{
	int nr_sges = arg(cmd, "sges", 1);
	u32 len = arg(cmd, "len", 64);
	struct request *request = request_create(qp, id, len, nr_sges);

	if (IS_ERR(request))
		return PTR_ERR(request);

	request->send = (struct ib_send_wr){
		.wr_cqe = &request->cqe,
		.sg_list = request->sges,
		.num_sge = min(nr_sges, MAX_SGES),
		.opcode = arg(cmd, "opcode", IB_WR_SEND),
		.send_flags = arg(cmd, "flags", IB_SEND_SIGNALED),
	};
	override_sges(cmd, request);
	if (request->send.opcode == IB_WR_RDMA_READ)
		request->read_len = len;
	else if (nr_sges > 0)
		payload_write(&request->buffer, 0, len, id);

	if (qp->ib->qp_type == IB_QPT_RC) {
		int err = describe_rc_operation(cmd, request);

		if (err)
			return err;
	} else {
		address_datagram(cmd, request);
	}
	/* requests_end_gsi() counts on a completion for each. */
	if (request->on_gsi)
		request->send.send_flags |= IB_SEND_SIGNALED;

	if (first_send)
		last_send->send.next = &request->send;
	else
		first_send = request;
	last_send = request;
	return 0;
}

static int stage_recv(struct command *cmd, struct qp *qp, u32 id)
{
	int nr_sges = arg(cmd, "sges", 1);
	struct request *request = request_create(qp, id, arg(cmd, "len", 128), nr_sges);

	if (IS_ERR(request))
		return PTR_ERR(request);

	override_sges(cmd, request);
	request->is_recv = true;
	request->recv = (struct ib_recv_wr){
		.wr_cqe = &request->cqe,
		.sg_list = request->sges,
		.num_sge = min(nr_sges, MAX_SGES),
	};

	if (first_recv)
		last_recv->recv.next = &request->recv;
	else
		first_recv = request;
	last_recv = request;
	return 0;
}

/* Adds "count" like requests, with ids from "id" up. */
static int stage(struct command *cmd, struct qp *qp,
		 int (*stage_one)(struct command *, struct qp *, u32))
{
	u32 id = arg(cmd, "id", 0), count = arg(cmd, "count", 1);
	int err = count ? 0 : -EBADMSG;

	for (u32 i = 0; i < count && !err; i++)
		err = stage_one(cmd, qp, id + i);
	return err;
}

int cmd_send(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct post_call call = {};
	int err;

	if (!qp)
		return -ENOENT;

	err = stage(cmd, qp, stage_send);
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

int cmd_recv(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct post_call call = {};
	int err;

	if (!qp)
		return -ENOENT;
	/* The MAD layer keeps that receive queue full. */
	if (qp->ib->qp_type == IB_QPT_GSI)
		return -EPERM;

	err = stage(cmd, qp, stage_recv);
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
