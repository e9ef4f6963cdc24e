// SPDX-License-Identifier: GPL-2.0
/*
 * Two RC QPs that each send to themselves. Their receive CQs share a vector, and
 * each has a completion channel.
 *
 * Usage: cq_waiters GID_INDEX. It prints both QP numbers, and then answers each
 * line "VERB QP NUMBER" of its input with one line. QP is 0 or 1.
 *
 *   send   sends NUMBER messages
 *   wait   waits NUMBER ms for an event, arms and polls. Prints the number of
 *          completions, or "asleep"
 *   spin   polls until it has NUMBER completions, ignoring events
 */
#include <poll.h>

#include "common.h"

#define DEPTH 16

static struct ibv_qp *create_armed_qp(struct ibv_pd *pd, int gid_index)
{
	struct ibv_comp_channel *channel = must(ibv_create_comp_channel(pd->context));
	struct ibv_cq *send_cq = must(ibv_create_cq(pd->context, DEPTH, NULL, NULL, 0));
	/* Its ring spans several pages. */
	struct ibv_cq *recv_cq = must(ibv_create_cq(pd->context, 256, NULL, channel, 0));
	struct ibv_qp *qp = create_rc_qp(pd, send_cq, recv_cq);

	connect_to_self(qp, gid_index, 0);
	must_succeed(ibv_req_notify_cq(recv_cq, 0));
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

	must_succeed(ibv_post_recv(qp, &recv, &bad_recv));
	must_succeed(ibv_post_send(qp, &send, &bad_send));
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
	must_succeed(ibv_get_cq_event(cq->channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	must_succeed(ibv_req_notify_cq(cq, 0));
	printf("%d", ibv_poll_cq(cq, DEPTH, wcs));
}

int main(int argc, char **argv)
{
	static char buffer[8];
	struct ibv_pd *pd = must(ibv_alloc_pd(open_device("mana_0")));
	struct ibv_mr *mr = must(ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE));
	struct ibv_qp *qps[2];
	unsigned int which, number;
	char verb[8];

	if (argc != 2)
		errx(2, "usage: cq_waiters GID_INDEX");
	setlinebuf(stdout);
	for (which = 0; which < 2; which++)
		qps[which] = create_armed_qp(pd, atoi(argv[1]));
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
