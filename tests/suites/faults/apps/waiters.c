// SPDX-License-Identifier: GPL-2.0
/*
 * Two RC QPs that each send to themselves. Their receive CQs share a vector, and
 * each has a completion channel.
 *
 * Usage: waiters GID_INDEX. It prints both QP numbers, and then answers each
 * line "VERB QP NUMBER" of its input with one line. QP is 0 or 1.
 *
 *   send   sends NUMBER messages
 *   wait   waits NUMBER ms for an event, arms and polls. Prints the number of
 *          completions, or "asleep"
 *   spin   polls until it has NUMBER completions, with no regard for events
 */
#include <poll.h>

#include "app.h"

#define DEPTH 16

static struct ibv_qp *connect_to_itself(struct ibv_pd *pd, int gid_index)
{
	struct ibv_context *context = pd->context;
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	struct ibv_qp_init_attr init = {
		.send_cq = MADE(ibv_create_cq(context, DEPTH, NULL, NULL, 0)),
		/* Several pages. */
		.recv_cq = MADE(ibv_create_cq(context, 256, NULL, channel, 0)),
		.cap = { DEPTH, DEPTH, 1, 1 },
		.qp_type = IBV_QPT_RC,
	};
	struct ibv_qp *qp = MADE(ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .sgid_index = gid_index, .hop_limit = 1 },
		},
	};

	DONE(ibv_query_gid(context, 1, gid_index, &attr.ah_attr.grh.dgid));
	attr.qp_state = IBV_QPS_INIT;
	DONE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			   IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	DONE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			   IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			   IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	DONE(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			   IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
	DONE(ibv_req_notify_cq(qp->recv_cq, 0));
	return qp;
}

static void spin(struct ibv_cq *cq, int completions)
{
	struct ibv_wc wc;

	while (completions) {
		int polled = ibv_poll_cq(cq, 1, &wc);

		if (polled < 0 || (polled && wc.status))
			errx(1, "a poll or a request has failed");
		completions -= polled;
	}
}

static void send_message(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	struct ibv_recv_wr recv = { .sg_list = &sge, .num_sge = 1 }, *bad_recv;
	struct ibv_send_wr send = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	}, *bad_send;

	DONE(ibv_post_recv(qp, &recv, &bad_recv));
	DONE(ibv_post_send(qp, &send, &bad_send));
	spin(qp->send_cq, 1);
}

static void wait_for_event(struct ibv_cq *cq, int timeout_ms)
{
	struct pollfd channel = { .fd = cq->channel->fd, .events = POLLIN };
	struct ibv_wc wcs[DEPTH];
	void *context;

	if (poll(&channel, 1, timeout_ms) != 1) {
		printf("asleep");
		return;
	}
	DONE(ibv_get_cq_event(cq->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	DONE(ibv_req_notify_cq(cq, 0));
	printf("%d", ibv_poll_cq(cq, DEPTH, wcs));
}

int main(int argc, char **argv)
{
	static char buffer[8];
	struct ibv_pd *pd = MADE(ibv_alloc_pd(open_device("mana_0")));
	struct ibv_mr *mr = MADE(ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp *qps[2];
	unsigned int which, number;
	char verb[8];

	if (argc != 2)
		errx(2, "usage: waiters GID_INDEX");
	setlinebuf(stdout);
	for (which = 0; which < 2; which++)
		qps[which] = connect_to_itself(pd, atoi(argv[1]));
	printf("%u %u\n", qps[0]->qp_num, qps[1]->qp_num);

	while (scanf("%7s %u %u", verb, &which, &number) == 3 && which < 2) {
		if (!strcmp(verb, "wait"))
			wait_for_event(qps[which]->recv_cq, number);
		else if (!strcmp(verb, "spin"))
			spin(qps[which]->recv_cq, number);
		else
			while (number--)
				send_message(qps[which], mr);
		putchar('\n');
	}
	return 0;
}
