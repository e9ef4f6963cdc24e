// SPDX-License-Identifier: GPL-2.0
/*
 * Threads that create, use, fail, reset and destroy QPs with requests pending.
 *
 * Either all threads share and poll two CQs, and half of the threads swap the send and the receive
 * CQ; or each round has an armed CQ of its own. No request may complete twice, and each new or
 * reset QP must carry traffic.
 */
#include <linux/bitmap.h>
#include <linux/delay.h>
#include <linux/kthread.h>

#include "client.h"

#define BURST		2
/* Two bursts of receives and sends. We wait for one, and leave the other pending. */
#define ROUND_REQUESTS	(4 * BURST)
#define PAYLOAD		32
#define MAX_ROUNDS	10000
#define TIMEOUT	(20 * HZ)

enum round_type { DESTROY_IN_RTS, DESTROY_IN_ERR, RESET_AND_REUSE, NR_ROUND_TYPES };

struct churn {
	struct job job;
	/* UD QPs send through @ah. Without one, the QPs are RC and have @rc_attr. */
	struct ib_ah *ah;
	struct ib_qp_attr rc_attr;
	struct ib_cq *shared[2];
	struct ib_sge send_sge, recv_sge;
	u32 rounds;
	/* Bitmaps by wr_id. */
	unsigned long *completed, *succeeded;
	struct cq_context *cq_contexts;
	atomic_t passed, refused, timed_out, duplicates, late_events;
};

/* The context of a round's own CQ. */
struct cq_context {
	struct churn *churn;
	bool destroyed;
};

static struct churn *to_churn(struct job *job)
{
	return container_of(job, struct churn, job);
}

static u64 nr_requests(const struct churn *churn)
{
	return (u64)churn->job.nr_threads * churn->rounds * ROUND_REQUESTS;
}

static void poll_once(struct churn *churn, struct ib_cq *cq)
{
	struct ib_wc wcs[4];
	int polled = ib_poll_cq(cq, ARRAY_SIZE(wcs), wcs);

	for (int i = 0; i < polled; i++) {
		u64 id = wcs[i].wr_id;

		if (id >= nr_requests(churn) || test_and_set_bit(id, churn->completed))
			atomic_inc(&churn->duplicates);
		else if (wcs[i].status == IB_WC_SUCCESS)
			set_bit(id, churn->succeeded);
	}
}

static int post_burst(struct churn *churn, struct ib_qp *qp, u64 first)
{
	struct ib_recv_wr recv = { .sg_list = &churn->recv_sge, .num_sge = 1 };
	struct ib_ud_wr send = {
		.wr.sg_list = &churn->send_sge,
		.wr.num_sge = 1,
		.wr.opcode = IB_WR_SEND,
		.wr.send_flags = IB_SEND_SIGNALED,
		.ah = churn->ah,
		.remote_qpn = qp->qp_num,
		.remote_qkey = CLIENT_QKEY,
	};
	int err = 0;

	for (int i = 0; i < BURST && !err; i++) {
		recv.wr_id = first + 2 * i;
		send.wr.wr_id = recv.wr_id + 1;
		err = ib_post_recv(qp, &recv, NULL) ?: ib_post_send(qp, &send.wr, NULL);
	}
	return err;
}

static int exchange(struct churn *churn, struct ib_qp *qp, u64 first)
{
	unsigned long deadline = jiffies + TIMEOUT;
	u64 end = first + 2 * BURST;
	int err = post_burst(churn, qp, first);

	while (!err && find_next_zero_bit(churn->succeeded, end, first) < end) {
		if (kthread_should_stop())
			return -EINTR;
		if (time_after(jiffies, deadline))
			return -ETIME;
		poll_once(churn, qp->send_cq);
		poll_once(churn, qp->recv_cq);
		usleep_range(50, 100);
	}
	return err;
}

static int modify_qp(struct churn *churn, struct ib_qp *qp, enum ib_qp_state state)
{
	return churn->ah ? ud_modify_qp(qp, state, 0) :
			   rc_modify_qp(qp, &churn->rc_attr, state);
}

static int move_to_rts(struct churn *churn, struct ib_qp *qp)
{
	return modify_qp(churn, qp, IB_QPS_INIT) ?: modify_qp(churn, qp, IB_QPS_RTR) ?:
	       modify_qp(churn, qp, IB_QPS_RTS);
}

static int use_qp(struct churn *churn, struct ib_qp *qp, u64 first, enum round_type type)
{
	u64 second = first + 2 * BURST;
	int err = move_to_rts(churn, qp);

	if (err)
		return err;
	if (type == RESET_AND_REUSE)
		return post_burst(churn, qp, first) ?: modify_qp(churn, qp, IB_QPS_RESET) ?:
		       move_to_rts(churn, qp) ?: exchange(churn, qp, second);

	err = exchange(churn, qp, first);
	if (err)
		return err;
	if (!churn->shared[0])
		ib_req_notify_cq(qp->send_cq, IB_CQ_NEXT_COMP);
	if (type == DESTROY_IN_ERR)
		err = modify_qp(churn, qp, IB_QPS_ERR);
	return err ?: post_burst(churn, qp, second);
}

static int qp_round(struct churn *churn, struct ib_cq *send_cq, struct ib_cq *recv_cq, u64 round)
{
	struct ib_qp_init_attr attr = {
		.send_cq = send_cq,
		.recv_cq = recv_cq,
		.cap = { .max_send_wr = 2 * BURST, .max_send_sge = 1,
			 .max_recv_wr = 2 * BURST, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = churn->ah ? IB_QPT_UD : IB_QPT_RC,
		.port_num = CLIENT_PORT,
	};
	struct ib_qp *qp = ib_create_qp(client.pd, &attr);
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	err = use_qp(churn, qp, round * ROUND_REQUESTS, round % NR_ROUND_TYPES);
	WARN_ON(ib_destroy_qp(qp));
	return err;
}

static void own_cq_handler(struct ib_cq *cq, void *context)
{
	struct cq_context *cq_context = context;

	/* Long enough for a destroy that fails to wait for this handler to return. */
	udelay(500);
	if (READ_ONCE(cq_context->destroyed))
		atomic_inc(&cq_context->churn->late_events);
}

static int own_cq_round(struct churn *churn, u64 round)
{
	struct cq_context *cq_context = &churn->cq_contexts[round];
	struct ib_cq_init_attr attr = { .cqe = ROUND_REQUESTS };
	struct ib_cq *cq;
	int err;

	cq_context->churn = churn;
	cq = ib_create_cq(client.device, own_cq_handler, NULL, cq_context, &attr);
	if (IS_ERR(cq))
		return PTR_ERR(cq);

	err = qp_round(churn, cq, cq, round);
	ib_destroy_cq(cq);
	WRITE_ONCE(cq_context->destroyed, true);
	return err;
}

static void churn_run(struct job *job, unsigned int thread)
{
	struct churn *churn = to_churn(job);
	struct ib_cq *send_cq = churn->shared[thread % 2];
	struct ib_cq *recv_cq = churn->shared[!(thread % 2)];

	for (u32 i = 0; i < churn->rounds && !kthread_should_stop(); i++) {
		u64 round = (u64)thread * churn->rounds + i;
		int err = send_cq ? qp_round(churn, send_cq, recv_cq, round) :
				    own_cq_round(churn, round);

		if (!err)
			atomic_inc(&churn->passed);
		else if (err == -ETIME)
			atomic_inc(&churn->timed_out);
		else if (err != -EINTR)
			atomic_inc(&churn->refused);
		cond_resched();
	}
}

static void churn_report(struct job *job, struct command *cmd)
{
	struct churn *churn = to_churn(job);

	reply(cmd, "rounds_passed", atomic_read(&churn->passed));
	reply(cmd, "refused", atomic_read(&churn->refused));
	reply(cmd, "timed_out", atomic_read(&churn->timed_out));
	reply(cmd, "duplicates", atomic_read(&churn->duplicates));
	reply(cmd, "late_events", atomic_read(&churn->late_events));
}

static void churn_free(struct job *job)
{
	struct churn *churn = to_churn(job);

	for (size_t i = 0; i < ARRAY_SIZE(churn->shared); i++)
		if (churn->shared[i])
			ib_destroy_cq(churn->shared[i]);
	bitmap_free(churn->completed);
	bitmap_free(churn->succeeded);
	kvfree(churn->cq_contexts);
	kfree(churn);
}

static const struct job_ops churn_ops = {
	.run = churn_run,
	.report = churn_report,
	.free = churn_free,
};

static int scratch_sge(struct ib_sge *sge, u32 len)
{
	struct buffer buffer;
	int err = buffer_alloc(&buffer, len, 1);

	if (!err)
		buffer_sges(&buffer, len, sge);
	return err;
}

static int churn_init(struct churn *churn, bool share_cqs)
{
	/* Large enough for the unpolled completions of many rounds. */
	struct ib_cq_init_attr attr = { .cqe = 256 };

	churn->completed = bitmap_zalloc(nr_requests(churn), GFP_KERNEL);
	churn->succeeded = bitmap_zalloc(nr_requests(churn), GFP_KERNEL);
	churn->cq_contexts = kvzalloc_objs(*churn->cq_contexts,
					   churn->job.nr_threads * churn->rounds);
	if (!churn->completed || !churn->succeeded || !churn->cq_contexts)
		return -ENOMEM;

	for (size_t i = 0; share_cqs && i < ARRAY_SIZE(churn->shared); i++) {
		struct ib_cq *cq = ib_create_cq(client.device, NULL, NULL, NULL, &attr);

		if (IS_ERR(cq))
			return PTR_ERR(cq);
		churn->shared[i] = cq;
	}
	return scratch_sge(&churn->send_sge, PAYLOAD) ?:
	       scratch_sge(&churn->recv_sge, GRH_BYTES + PAYLOAD);
}

int cmd_churn(struct command *cmd)
{
	struct ib_ah *ah = arg_object(cmd, "ah", &client.ahs);
	struct qp *template = arg_object(cmd, "template_qp", &client.qps);
	u32 nr_threads = arg(cmd, "threads", 2), rounds = arg(cmd, "rounds", 1);
	struct churn *churn;
	int err;

	if (!ah == !template)
		return -ENOENT;
	if (!in_range(nr_threads, 1, JOB_MAX_THREADS) || !in_range(rounds, 1, MAX_ROUNDS))
		return -EDOM;

	churn = kzalloc_obj(*churn);
	if (!churn)
		return -ENOMEM;
	churn->job.nr_threads = nr_threads;
	churn->ah = ah;
	if (template)
		churn->rc_attr = template->rc_attr;
	churn->rounds = rounds;

	err = churn_init(churn, arg(cmd, "share_cqs", 0));
	if (err) {
		churn_free(&churn->job);
		return err;
	}
	return job_add(cmd, &churn->job, &churn_ops, nr_threads);
}
