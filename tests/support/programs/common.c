// SPDX-License-Identifier: GPL-2.0
#include "common.h"

struct ibv_context *open_device(const char *name)
{
	for (struct ibv_device **device = must(ibv_get_device_list(NULL)); *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return must(ibv_open_device(*device));
	errx(1, "there is no %s", name);
}

struct ibv_qp *create_rc_qp(struct ibv_pd *pd, struct ibv_cq *send_cq, struct ibv_cq *recv_cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { .max_send_wr = 16, .max_send_sge = 1, .max_recv_wr = 16, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	return must(ibv_create_qp(pd, &attr));
}

void connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};

	if (qp->qp_type == IBV_QPT_RC) {
		masks[IBV_QPS_RTR] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		masks[IBV_QPS_RTS] |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_MAX_QP_RD_ATOMIC;
	}
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		must_succeed(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

void connect_to_self(struct ibv_qp *qp, int gid_index, int qp_access_flags)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = qp_access_flags,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = RNR_RETRY_FOREVER,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .sgid_index = gid_index, .hop_limit = 64 },
		},
	};

	must(!ibv_query_gid(qp->context, 1, gid_index, &attr.ah_attr.grh.dgid));
	connect_qp(qp, attr);
}
