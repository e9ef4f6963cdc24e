// SPDX-License-Identifier: GPL-2.0
/*
 * Connects RC QPs without a connection manager, so that a script picks every attribute.
 */
#include "client.h"

#define RNR_FOR_EVER	7
#define READS_IN_FLIGHT	8

/* Makes one transition. A connection without a destination leads back to the QP itself. */
int rc_move(struct ib_qp *qp, const struct ib_qp_attr *connection, enum ib_qp_state state)
{
	struct ib_qp_attr attr = *connection;
	int mask = IB_QP_STATE;

	attr.qp_state = state;
	attr.dest_qp_num = connection->dest_qp_num ?: qp->qp_num;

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

void reply_connection(struct command *cmd, const struct ib_qp_attr *attr)
{
	reply(cmd, "qpn", attr->dest_qp_num);
	reply(cmd, "send_psn", attr->sq_psn);
	reply(cmd, "recv_psn", attr->rq_psn);
	reply(cmd, "mtu", ib_mtu_enum_to_int(attr->path_mtu));
	reply(cmd, "access", attr->qp_access_flags);
	reply(cmd, "ack_timeout", attr->timeout);
	reply(cmd, "retries", attr->retry_cnt);
	reply(cmd, "rnr_retries", attr->rnr_retry);
}

/* Only takes note: each later "modify" applies its share. */
int cmd_connection(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);

	if (!qp || qp->ib->qp_type != IB_QPT_RC)
		return -ENOENT;

	qp->connection = (struct ib_qp_attr){
		.port_num = arg(cmd, "port", CLIENT_PORT),
		.dest_qp_num = arg(cmd, "qpn", 0),
		.sq_psn = arg(cmd, "send_psn", 0),
		.rq_psn = arg(cmd, "recv_psn", 0),
		.path_mtu = ib_mtu_int_to_enum(arg(cmd, "mtu", 1024)),
		.qp_access_flags = arg(cmd, "access", REMOTE_ACCESS),
		.timeout = arg(cmd, "ack_timeout", 0),
		.retry_cnt = arg(cmd, "retries", 0),
		.rnr_retry = arg(cmd, "rnr_retries", RNR_FOR_EVER),
		.min_rnr_timer = IB_RNR_TIMER_000_01,
		.max_rd_atomic = READS_IN_FLIGHT,
		.max_dest_rd_atomic = READS_IN_FLIGHT,
	};
	return arg_route(cmd, &qp->connection.ah_attr);
}
