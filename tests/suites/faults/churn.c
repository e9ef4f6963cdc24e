// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: churn KIND ROUNDS
 *
 * Creates and destroys objects of mana_0, and prints a dot for each round.
 *
 *   all       a CQ, an MR and a QP
 *   armed-cq  a CQ, destroyed right after its first completion event. After arming it, and
 *             after destroying it, the program prints a line and waits for a character
 *   failed-qp a QP, destroyed right after its first fatal event
 */
#include "common.h"

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_pd *pd;

static void all(void)
{
	static char memory[16384];
	struct ibv_cq *cq = must(ibv_create_cq(context, 8, NULL, NULL, 0));
	struct ibv_mr *mr = must(ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE));

	must_succeed(ibv_destroy_qp(create_rc_qp(pd, cq, cq)));
	must_succeed(ibv_dereg_mr(mr));
	must_succeed(ibv_destroy_cq(cq));
}

static void announce(const char *step)
{
	puts(step);
	getchar();
}

static void armed_cq(void)
{
	struct ibv_cq *cq = must(ibv_create_cq(context, 8, NULL, channel, 0)), *woken;
	void *unused;

	must_succeed(ibv_req_notify_cq(cq, 0));
	announce("armed");
	if (ibv_get_cq_event(channel, &woken, &unused) || woken != cq)
		errx(1, "no event, or one of a CQ that is gone");
	ibv_ack_cq_events(cq, 1);
	must_succeed(ibv_destroy_cq(cq));
	announce("gone");
}

static void failed_qp(void)
{
	struct ibv_cq *cq = must(ibv_create_cq(context, 8, NULL, NULL, 0));
	struct ibv_qp *qp = create_rc_qp(pd, cq, cq);
	struct ibv_async_event event;

	if (ibv_get_async_event(context, &event) || event.event_type != IBV_EVENT_QP_FATAL ||
	    event.element.qp != qp)
		errx(1, "no event, or one of a QP that is gone");
	ibv_ack_async_event(&event);
	must_succeed(ibv_destroy_qp(qp));
	must_succeed(ibv_destroy_cq(cq));
}

static void (*round_of(const char *kind))(void)
{
	if (!strcmp(kind, "all"))
		return all;
	if (!strcmp(kind, "armed-cq"))
		return armed_cq;
	return strcmp(kind, "failed-qp") ? NULL : failed_qp;
}

int main(int argc, char **argv)
{
	void (*round)(void) = argc == 3 ? round_of(argv[1]) : NULL;

	if (!round)
		errx(2, "usage: churn all|armed-cq|failed-qp ROUNDS");
	setbuf(stdout, NULL);
	context = open_device("mana_0");
	channel = must(ibv_create_comp_channel(context));
	pd = must(ibv_alloc_pd(context));

	for (int left = atoi(argv[2]); left > 0; left--) {
		round();
		putchar('.');
	}
	return 0;
}
