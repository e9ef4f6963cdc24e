// SPDX-License-Identifier: GPL-2.0
/*
 * One RC QP and one buffer in a process, driven by lines on the standard input.
 *
 * Takes the index of its GID, and the peer's GID, QP number and PSN. Both ends start at that PSN.
 * Prints its own QP number, and the buffer's address and key. Each line then gets one back:
 *
 *   recv                                        ok
 *   send OPCODE LENGTH ADDRESS KEY IMMEDIATE    ok
 *   wait                                        STATUS OPCODE LENGTH IMMEDIATE
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

static char buffer[16384];

static void *created(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "%s: %s", what, strerror(error));
}

static struct ibv_qp *create_qp(void)
{
	struct ibv_device **device = created(ibv_get_device_list(NULL), "devices");
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ibv_context *context;

	while (strcmp(ibv_get_device_name(created(*device, "mana_0")), "mana_0"))
		device++;
	context = created(ibv_open_device(*device), "context");
	init.send_cq = created(ibv_create_cq(context, 64, NULL, NULL, 0), "CQ");
	init.recv_cq = init.send_cq;
	return created(ibv_create_qp(created(ibv_alloc_pd(context), "PD"), &init), "QP");
}

static void connect_qp(struct ibv_qp *qp, char **words)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = atoi(words[2]),
		.sq_psn = atoi(words[3]),
		.rq_psn = atoi(words[3]),
		.max_rd_atomic = 8,
		.max_dest_rd_atomic = 8,
		.rnr_retry = 7,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	attr.ah_attr.grh.sgid_index = atoi(words[0]);
	attr.ah_attr.grh.hop_limit = 64;
	if (inet_pton(AF_INET6, words[1], attr.ah_attr.grh.dgid.raw) != 1)
		errx(1, "%s is no GID", words[1]);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]), "modify");
}

static void post_send(struct ibv_qp *qp, struct ibv_sge sge, const char *line)
{
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.send_flags = IBV_SEND_SIGNALED,
	};
	unsigned int opcode, immediate;

	if (sscanf(line, "send %u %u %" SCNu64 " %u %u", &opcode, &sge.length,
		   &wr.wr.rdma.remote_addr, &wr.wr.rdma.rkey, &immediate) != 5)
		errx(1, "cannot read %s", line);
	wr.opcode = opcode;
	wr.imm_data = htonl(immediate);
	check(ibv_post_send(qp, &wr, &bad), "send");
	puts("ok");
}

static void post_recv(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	check(ibv_post_recv(qp, &wr, &bad), "receive");
	puts("ok");
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc = {};
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)))
		usleep(1000);
	check(polled < 0 ? EIO : 0, "poll");
	printf("%u %u %u %u\n", wc.status, wc.opcode, wc.byte_len,
	       wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0);
}

int main(int argc, char **argv)
{
	struct ibv_sge sge = { (uintptr_t)buffer, sizeof(buffer), 0 };
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char line[128];

	if (argc != 5)
		errx(2, "usage: user_peer GID_INDEX GID QPN PSN");
	setlinebuf(stdout);
	qp = create_qp();
	mr = ibv_reg_mr(qp->pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
	created(mr, "MR");
	sge.lkey = mr->lkey;
	connect_qp(qp, argv + 1);
	printf("%u %" PRIu64 " %u\n", qp->qp_num, (uint64_t)sge.addr, mr->rkey);

	while (fgets(line, sizeof(line), stdin)) {
		if (!strcmp(line, "recv\n"))
			post_recv(qp, sge);
		else if (!strcmp(line, "wait\n"))
			await_completion(qp->send_cq);
		else
			post_send(qp, sge, line);
	}
	return 0;
}
