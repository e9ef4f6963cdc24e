// SPDX-License-Identifier: GPL-2.0
/*
 * One RC QP and one buffer in a process, driven by lines on the standard input.
 *
 * Takes the index of its GID, and the peer's GID, QP number and PSN. Both ends start at that PSN.
 * Prints its own QP number, and the buffer's address and rkey. Then it answers each line:
 *
 *   recv                                        ok
 *   send OPCODE LENGTH ADDRESS RKEY IMM_DATA     ok
 *   wait                                        STATUS OPCODE BYTE_LEN IMM_DATA
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <unistd.h>

#include "common.h"

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

static char buffer[16384];

static void connect_to_peer(struct ibv_qp *qp, char **words)
{
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = REMOTE_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = atoi(words[2]),
		.sq_psn = atoi(words[3]),
		.rq_psn = atoi(words[3]),
		.max_rd_atomic = 8,
		.max_dest_rd_atomic = 8,
		.rnr_retry = RNR_RETRY_FOREVER,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	attr.ah_attr.grh.sgid_index = atoi(words[0]);
	attr.ah_attr.grh.hop_limit = 64;
	if (inet_pton(AF_INET6, words[1], attr.ah_attr.grh.dgid.raw) != 1)
		errx(1, "%s is no GID", words[1]);
	connect_qp(qp, attr);
}

static void post_send(struct ibv_qp *qp, struct ibv_sge sge, const char *line)
{
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.send_flags = IBV_SEND_SIGNALED,
	};
	unsigned int opcode, imm_data;

	if (sscanf(line, "send %u %u %" SCNu64 " %u %u", &opcode, &sge.length,
		   &wr.wr.rdma.remote_addr, &wr.wr.rdma.rkey, &imm_data) != 5)
		errx(1, "cannot read %s", line);
	wr.opcode = opcode;
	wr.imm_data = htonl(imm_data);
	must_succeed(ibv_post_send(qp, &wr, &bad));
	puts("ok");
}

static void post_recv(struct ibv_qp *qp, struct ibv_sge sge)
{
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	must_succeed(ibv_post_recv(qp, &wr, &bad));
	puts("ok");
}

static void await_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc = {};
	int polled;

	while (!(polled = ibv_poll_cq(cq, 1, &wc)))
		usleep(1000);
	must(polled > 0);
	printf("%u %u %u %u\n", wc.status, wc.opcode, wc.byte_len,
	       wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0);
}

int main(int argc, char **argv)
{
	struct ibv_sge sge = { (uintptr_t)buffer, sizeof(buffer), 0 };
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char line[128];

	if (argc != 5)
		errx(2, "usage: user_peer GID_INDEX GID QPN PSN");
	setlinebuf(stdout);
	context = open_device("mana_0");
	cq = must(ibv_create_cq(context, 64, NULL, NULL, 0));
	qp = create_rc_qp(must(ibv_alloc_pd(context)), cq, cq);
	mr = ibv_reg_mr(qp->pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
	must(mr);
	sge.lkey = mr->lkey;
	connect_to_peer(qp, argv + 1);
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
