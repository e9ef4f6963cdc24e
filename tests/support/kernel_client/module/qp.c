// SPDX-License-Identifier: GPL-2.0
/*
 * Queue pairs and address handles.
 */
#include <linux/etherdevice.h>
#include <net/ipv6.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>

#include "client.h"

/* Makes one state transition, with the attributes that it requires. */
int ud_modify_qp(struct ib_qp *qp, enum ib_qp_state state, u32 psn)
{
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = CLIENT_PORT,
		.qkey = qp->qp_type == IB_QPT_GSI ? IB_QP1_QKEY : CLIENT_QKEY,
		.sq_psn = psn,
	};
	int mask = IB_QP_STATE;

	if (state == IB_QPS_INIT)
		mask |= IB_QP_PKEY_INDEX | IB_QP_QKEY | (qp->qp_type == IB_QPT_UD ? IB_QP_PORT : 0);
	if (state == IB_QPS_RTS)
		mask |= IB_QP_SQ_PSN;
	return ib_modify_qp(qp, &attr, mask);
}

static void qp_event(struct ib_event *event, void *context)
{
	struct qp *qp = context;

	if (event->event == IB_EVENT_QP_FATAL)
		atomic_inc(&qp->fatal_events);
	wake_up_all(&client.changed);
}

static void reply_cap(struct command *cmd, const struct ib_qp_cap *cap)
{
	reply(cmd, "max_send_wr", cap->max_send_wr);
	reply(cmd, "max_recv_wr", cap->max_recv_wr);
	reply(cmd, "max_send_sge", cap->max_send_sge);
	reply(cmd, "max_recv_sge", cap->max_recv_sge);
}

static int call_create(void *context)
{
	struct ib_qp_init_attr *attr = context;
	struct qp *qp = attr->qp_context;

	qp->ib = ib_create_qp(client.pd, attr);
	return PTR_ERR_OR_ZERO(qp->ib);
}

static int call_destroy(void *context)
{
	struct qp *qp = context;

	if (qp->ib->qp_type != IB_QPT_GSI)
		return ib_destroy_qp(qp->ib);
	requests_wait_gsi(qp->ib);
	return 0;
}

/* Takes ownership of @qp, even on failure. */
static int qp_add(struct command *cmd, struct qp *qp)
{
	int err;

	qp->id = arg(cmd, "qp", 0);
	err = xa_insert(&client.qps, qp->id, qp, GFP_KERNEL);
	if (err) {
		call_destroy(qp);
		kfree(qp);
		return err;
	}
	reply(cmd, "qpn", qp->ib->qp_num);
	return 0;
}

int cmd_create_qp(struct command *cmd)
{
	struct qp *qp __free(kfree) = kzalloc_obj(*qp);
	struct ib_qp_init_attr attr = {
		.event_handler = qp_event,
		.qp_context = qp,
		.cap.max_send_wr = arg(cmd, "max_send_wr", 16),
		.cap.max_recv_wr = arg(cmd, "max_recv_wr", 16),
		.cap.max_send_sge = arg(cmd, "max_send_sge", 1),
		.cap.max_recv_sge = arg(cmd, "max_recv_sge", 1),
		.cap.max_inline_data = arg(cmd, "max_inline_data", 0),
		.sq_sig_type = arg(cmd, "sq_sig_all", 0) ? IB_SIGNAL_ALL_WR : IB_SIGNAL_REQ_WR,
		.qp_type = arg(cmd, "qp_type", IB_QPT_UD),
		.port_num = CLIENT_PORT,
	};
	int err;

	if (!qp)
		return -ENOMEM;
	qp->send_cq = arg_object(cmd, "send_cq", &client.cqs);
	qp->recv_cq = arg_object(cmd, "recv_cq", &client.cqs);
	if (!qp->send_cq || !qp->recv_cq)
		return -ENOENT;
	attr.send_cq = qp->send_cq->ib;
	attr.recv_cq = qp->recv_cq->ib;

	err = meter_call(cmd, call_create, &attr);
	if (err)
		return err;
	qp->cap = attr.cap;
	reply_cap(cmd, &qp->cap);
	return qp_add(cmd, no_free_ptr(qp));
}

/* We can post to the MAD layer's QP, because its CQ calls the done() of any request. */
int cmd_gsi_qp(struct command *cmd)
{
	struct ib_qp *gsi = mad_gsi_qp();
	struct qp *qp;

	if (IS_ERR(gsi))
		return PTR_ERR(gsi);
	qp = kzalloc_obj(*qp);
	if (!qp)
		return -ENOMEM;
	qp->ib = gsi;
	return qp_add(cmd, qp);
}

int cmd_destroy_qp(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	int err;

	if (!qp)
		return -ENOENT;
	if (qp->has_job)
		return -EBUSY;

	err = meter_call(cmd, call_destroy, qp);
	if (!err)
		kfree(xa_erase(&client.qps, qp->id));
	return err;
}

void qps_destroy(void)
{
	unsigned long id;
	struct qp *qp;

	xa_for_each(&client.qps, id, qp) {
		WARN_ON(call_destroy(qp));
		kfree(qp);
	}
	xa_destroy(&client.qps);
}

int cmd_modify_qp(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);

	if (!qp)
		return -ENOENT;
	if (qp->ib->qp_type == IB_QPT_RC)
		return rc_modify_qp(qp->ib, &qp->rc_attr, arg(cmd, "qp_state", 0));
	return ud_modify_qp(qp->ib, arg(cmd, "qp_state", 0), arg(cmd, "sq_psn", 0));
}

int cmd_query_qp(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct ib_qp_init_attr init_attr = {};
	struct ib_qp_attr attr = {};
	int err;

	if (!qp)
		return -ENOENT;
	err = ib_query_qp(qp->ib, &attr, ~0, &init_attr);
	if (err)
		return err;

	reply(cmd, "qp_state", attr.qp_state);
	reply_cap(cmd, &attr.cap);
	reply(cmd, "fatal_events", atomic_read(&qp->fatal_events));
	if (qp->ib->qp_type == IB_QPT_RC) {
		reply(cmd, "sq_sig_all", init_attr.sq_sig_type == IB_SIGNAL_ALL_WR);
		reply_rc_attr(cmd, &attr);
	}
	return 0;
}

static bool is_manual(const struct cq *cq)
{
	return cq && cq->poll_ctx == CQ_MANUAL;
}

int cmd_drain_qp(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);

	if (!qp)
		return -ENOENT;
	/* The drain would wait forever for someone to poll the CQ. */
	if (is_manual(qp->send_cq) || is_manual(qp->recv_cq))
		return -EDEADLK;
	ib_drain_qp(qp->ib);
	return 0;
}

/* Builds @attr from the command's path arguments. @attr holds no GID reference. */
int arg_ah_attr(struct command *cmd, struct rdma_ah_attr *attr)
{
	u32 port = arg(cmd, "port_num", CLIENT_PORT);
	const struct ib_gid_attr *source;
	union ib_gid gid;

	ipv6_addr_set_v4mapped(htonl(arg(cmd, "src_ip", 0)), (struct in6_addr *)&gid);
	source = rdma_find_gid_by_port(client.device, &gid, IB_GID_TYPE_ROCE_UDP_ENCAP, port, NULL);
	if (IS_ERR(source))
		return -EADDRNOTAVAIL;

	ipv6_addr_set_v4mapped(htonl(arg(cmd, "dst_ip", 0)), (struct in6_addr *)&gid);
	*attr = (struct rdma_ah_attr){ .type = RDMA_AH_ATTR_TYPE_ROCE };
	rdma_ah_set_port_num(attr, port);
	rdma_ah_set_grh(attr, &gid, 0, source->index, IPV6_DEFAULT_HOPLIMIT, 0);
	u64_to_ether_addr(arg(cmd, "dmac", 0), attr->roce.dmac);
	rdma_put_gid_attr(source);
	return 0;
}

int cmd_create_ah(struct command *cmd)
{
	struct rdma_ah_attr attr;
	struct ib_ah *ah;
	int err = arg_ah_attr(cmd, &attr);

	if (err)
		return err;
	ah = rdma_create_ah(client.pd, &attr, RDMA_CREATE_AH_SLEEPABLE);
	if (IS_ERR(ah))
		return PTR_ERR(ah);

	err = xa_insert(&client.ahs, arg(cmd, "ah", 0), ah, GFP_KERNEL);
	if (err)
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	return err;
}

void ahs_destroy(void)
{
	unsigned long id;
	struct ib_ah *ah;

	xa_for_each(&client.ahs, id, ah)
		rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	xa_destroy(&client.ahs);
}
