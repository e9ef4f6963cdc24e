// SPDX-License-Identifier: GPL-2.0
/*
 * Connects RC QPs without a connection manager, so that a script picks every attribute.
 */
#include "client.h"

#define RNR_RETRY_FOREVER	7
#define MAX_RD_ATOMIC	8

/* Makes one state transition. Without a dest_qp_num, the QP connects to itself. */
int rc_modify_qp(struct ib_qp *qp, const struct ib_qp_attr *rc_attr, enum ib_qp_state state)
{
	struct ib_qp_attr attr = *rc_attr;
	int mask = IB_QP_STATE;

	attr.qp_state = state;
	attr.dest_qp_num = rc_attr->dest_qp_num ?: qp->qp_num;

	if (state == IB_QPS_INIT)
		mask |= IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS;
	if (state == IB_QPS_RTR)
		mask |= IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
	if (state == IB_QPS_RTS)
		mask |= IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			IB_QP_MAX_QP_RD_ATOMIC;
	return ib_modify_qp(qp, &attr, mask);
}

void reply_rc_attr(struct command *cmd, const struct ib_qp_attr *attr)
{
	reply(cmd, "dest_qp_num", attr->dest_qp_num);
	reply(cmd, "sq_psn", attr->sq_psn);
	reply(cmd, "rq_psn", attr->rq_psn);
	reply(cmd, "path_mtu", ib_mtu_enum_to_int(attr->path_mtu));
	reply(cmd, "qp_access_flags", attr->qp_access_flags);
	reply(cmd, "timeout", attr->timeout);
	reply(cmd, "retry_cnt", attr->retry_cnt);
	reply(cmd, "rnr_retry", attr->rnr_retry);
}

/* Only stores the attributes. Each later "modify_qp" applies those of its transition. */
int cmd_set_rc_attr(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);

	if (!qp || qp->ib->qp_type != IB_QPT_RC)
		return -ENOENT;

	qp->rc_attr = (struct ib_qp_attr){
		.port_num = arg(cmd, "port_num", CLIENT_PORT),
		.dest_qp_num = arg(cmd, "dest_qp_num", 0),
		.sq_psn = arg(cmd, "sq_psn", 0),
		.rq_psn = arg(cmd, "rq_psn", 0),
		.path_mtu = ib_mtu_int_to_enum(arg(cmd, "path_mtu", 1024)),
		.qp_access_flags = arg(cmd, "qp_access_flags", REMOTE_ACCESS),
		.timeout = arg(cmd, "timeout", 0),
		.retry_cnt = arg(cmd, "retry_cnt", 0),
		.rnr_retry = arg(cmd, "rnr_retry", RNR_RETRY_FOREVER),
		.min_rnr_timer = IB_RNR_TIMER_000_01,
		.max_rd_atomic = MAX_RD_ATOMIC,
		.max_dest_rd_atomic = MAX_RD_ATOMIC,
	};
	return arg_ah_attr(cmd, &qp->rc_attr.ah_attr);
}
