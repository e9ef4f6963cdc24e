// SPDX-License-Identifier: GPL-2.0
/*
 * Checked traffic: several threads send on one QP while another polls its CQ.
 *
 * The peer is another traffic job, or the QP itself. UD has no flow control, so each end limits how
 * far its sends run ahead of its receives, to half of the receive queue. After an error completion
 * the senders stop, and the job finishes once every posted request has completed.
 */
#include <linux/delay.h>
#include <linux/kthread.h>

#include "client.h"

#define MIN_PAYLOAD	8
#define MAX_PAYLOAD	200
#define SEQUENCE_BITS	24
#define MAX_SENDERS	(JOB_MAX_THREADS - 1)
#define MAX_SGES	15
#define POLL_BATCH	7

struct traffic;

/* A work request and its buffer, which are reused after each completion. */
struct slot {
	struct ib_cqe cqe;
	struct traffic *traffic;
	struct buffer buffer;
	u32 tag;
	union {
		struct ib_ud_wr send;
		struct ib_recv_wr recv;
	};
	struct ib_sge sges[MAX_SGES];
};

struct sender {
	struct slot *slots;
	u32 posted;
	u32 completed;
	/* The next sequence number expected from the peer's sender with this index. */
	u32 expected;
};

struct traffic {
	struct job job;
	struct qp *qp;
	struct ib_ah *ah;
	u32 peer_qpn;
	u32 nr_senders;
	u32 per_sender;
	u32 list_len;
	bool signal_each;
	bool use_events;
	u32 send_slots;
	u32 recv_slots;
	struct slot *receives;

	/* Protects the fields below. Not held in ib_post_send(), so that senders race there. */
	spinlock_t lock;
	struct sender senders[MAX_SENDERS];
	u32 senders_done;
	u32 sends_posted, sends_completed;
	u32 receives_posted, receives_completed, received;
	u32 cqes, failed, flushed, refused, misordered, corrupt;
	bool stopped;

	struct slot slots[];
};

static struct traffic *to_traffic(struct job *job)
{
	return container_of(job, struct traffic, job);
}

static u32 tag_sender(u32 tag)
{
	return tag >> SEQUENCE_BITS;
}

static u32 tag_sequence(u32 tag)
{
	return tag & (BIT(SEQUENCE_BITS) - 1);
}

/* Lengths vary, and with them the number of SGEs and the size of the WQE. */
static u32 tag_len(u32 tag)
{
	return MIN_PAYLOAD + tag_sequence(tag) * 37 % (MAX_PAYLOAD - MIN_PAYLOAD + 1);
}

static bool has_failed(const struct traffic *traffic)
{
	return traffic->failed || traffic->flushed || traffic->refused;
}

static void count_status(struct traffic *traffic, const struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		traffic->cqes++;
	else if (wc->status == IB_WC_WR_FLUSH_ERR)
		traffic->flushed++;
	else
		traffic->failed++;
}

static struct slot *send_slot(struct traffic *traffic, struct sender *sender, u32 sequence)
{
	return &sender->slots[sequence % traffic->send_slots];
}

static bool is_signalled(const struct slot *slot)
{
	return slot->send.wr.send_flags & IB_SEND_SIGNALED;
}

static bool send_in_order(struct traffic *traffic, struct slot *slot, const struct ib_wc *wc)
{
	struct sender *sender = &traffic->senders[tag_sender(slot->tag)];
	u32 sequence = tag_sequence(slot->tag);

	if (sequence < sender->completed || (wc->status == IB_WC_SUCCESS && !is_signalled(slot)))
		return false;
	for (u32 earlier = sender->completed; earlier < sequence; earlier++)
		if (is_signalled(send_slot(traffic, sender, earlier)))
			return false;
	return true;
}

static void send_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct slot *slot = container_of(wc->wr_cqe, struct slot, cqe);
	struct traffic *traffic = slot->traffic;

	scoped_guard(spinlock_irqsave, &traffic->lock) {
		struct sender *sender = &traffic->senders[tag_sender(slot->tag)];
		u32 completed = tag_sequence(slot->tag) + 1;

		count_status(traffic, wc);
		if (!send_in_order(traffic, slot, wc))
			traffic->misordered++;
		if (completed > sender->completed) {
			traffic->sends_completed += completed - sender->completed;
			sender->completed = completed;
		}
	}
	wake_up_all(&client.changed);
}

static void post_receive(struct traffic *traffic, struct slot *slot)
{
	if (ib_post_recv(traffic->qp->ib, &slot->recv, NULL))
		traffic->refused++;
	else
		traffic->receives_posted++;
}

static void check_message(struct traffic *traffic, struct slot *slot, const struct ib_wc *wc)
{
	const struct ib_qp *qp = traffic->qp->ib;
	s64 tag = payload_tag(&slot->buffer, grh_bytes(qp), wc->byte_len);
	struct sender *sender;

	traffic->received++;
	if (tag < 0 || tag_sender(tag) >= traffic->nr_senders ||
	    wc->byte_len != grh_bytes(qp) + tag_len(tag) || wc->opcode != IB_WC_RECV ||
	    wc->qp != qp || (qp->qp_type != IB_QPT_RC && wc->src_qp != traffic->peer_qpn)) {
		traffic->corrupt++;
		return;
	}

	sender = &traffic->senders[tag_sender(tag)];
	if (tag_sequence(tag) != sender->expected)
		traffic->misordered++;
	sender->expected = tag_sequence(tag) + 1;
}

static void receive_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct slot *slot = container_of(wc->wr_cqe, struct slot, cqe);
	struct traffic *traffic = slot->traffic;

	scoped_guard(spinlock_irqsave, &traffic->lock) {
		if (traffic->stopped)
			return;
		count_status(traffic, wc);
		if (slot != &traffic->receives[traffic->receives_completed++ % traffic->recv_slots])
			traffic->misordered++;
		if (wc->status == IB_WC_SUCCESS)
			check_message(traffic, slot, wc);
		if (!has_failed(traffic))
			post_receive(traffic, slot);
	}
	wake_up_all(&client.changed);
}

/* Reserves @len sends. Returns @len, 0 to try again later, or -1 to stop sending. */
static int reserve_sends(struct traffic *traffic, struct sender *sender, u32 len)
{
	guard(spinlock_irqsave)(&traffic->lock);

	if (has_failed(traffic) || kthread_should_stop())
		return -1;
	if (sender->posted + len > sender->completed + traffic->send_slots ||
	    traffic->sends_posted + len > traffic->received + traffic->recv_slots / 2)
		return 0;
	sender->posted += len;
	traffic->sends_posted += len;
	return len;
}

static void post_sends(struct traffic *traffic, u32 number, u32 first, u32 len)
{
	struct sender *sender = &traffic->senders[number];
	struct ib_send_wr *next = NULL;
	const struct ib_send_wr *bad = NULL;

	for (u32 i = len; i--;) {
		struct slot *slot = send_slot(traffic, sender, first + i);
		u32 tag = number << SEQUENCE_BITS | (first + i);

		slot->tag = tag;
		payload_write(&slot->buffer, 0, tag_len(tag), tag);
		slot->send.wr.num_sge = buffer_sges(&slot->buffer, tag_len(tag), slot->sges);
		slot->send.wr.send_flags = !next || traffic->signal_each ? IB_SEND_SIGNALED : 0;
		slot->send.wr.next = next;
		next = &slot->send.wr;
	}

	if (!ib_post_send(traffic->qp->ib, next, &bad))
		return;

	guard(spinlock_irqsave)(&traffic->lock);
	traffic->refused++;
	for (; bad; bad = bad->next) {
		sender->posted--;
		traffic->sends_posted--;
	}
}

static void run_sender(struct traffic *traffic, u32 number)
{
	struct sender *sender = &traffic->senders[number];
	int len;

	for (u32 sent = 0; sent < traffic->per_sender; sent += len) {
		u32 wanted = min(traffic->list_len, traffic->per_sender - sent);

		wait_event_idle(client.changed, (len = reserve_sends(traffic, sender, wanted)));
		if (len < 0)
			break;
		post_sends(traffic, number, sent, len);
		cond_resched();
	}

	scoped_guard(spinlock_irqsave, &traffic->lock)
		traffic->senders_done++;
	wake_up_all(&client.changed);
}

static bool finished(struct traffic *traffic)
{
	guard(spinlock_irqsave)(&traffic->lock);

	if (kthread_should_stop())
		return true;
	if (traffic->senders_done < traffic->nr_senders ||
	    traffic->sends_completed < traffic->sends_posted)
		return false;
	if (has_failed(traffic))
		return traffic->receives_completed >= traffic->receives_posted;
	return traffic->received >= traffic->sends_posted;
}

static int poll_once(struct cq *cq)
{
	struct ib_wc wcs[POLL_BATCH];
	int polled;

	if (cq->poll_ctx == IB_POLL_DIRECT)
		return ib_process_cq_direct(cq->ib, POLL_BATCH);

	polled = ib_poll_cq(cq->ib, POLL_BATCH, wcs);
	for (int i = 0; i < polled; i++)
		wcs[i].wr_cqe->done(cq->ib, &wcs[i]);
	return polled;
}

/* Has no time-out, so that a lost wake-up stalls the job and fails the test. */
static void await_event(struct traffic *traffic, struct cq *cq)
{
	int events = atomic_read(&cq->events);

	if (ib_req_notify_cq(cq->ib, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS) <= 0)
		wait_event_idle(client.changed,
				atomic_read(&cq->events) != events || finished(traffic));
}

static void run_poller(struct traffic *traffic)
{
	struct cq *cq = traffic->qp->send_cq;

	/* The RDMA core polls in every other context. */
	if (cq->poll_ctx != CQ_MANUAL && cq->poll_ctx != IB_POLL_DIRECT) {
		wait_event_idle(client.changed, finished(traffic));
		return;
	}

	while (!finished(traffic)) {
		int polled = poll_once(cq);

		if (polled > 0)
			cond_resched();
		else if (polled == 0 && traffic->use_events)
			await_event(traffic, cq);
		else
			usleep_range(200, 400);
	}
}

static void traffic_run(struct job *job, unsigned int thread)
{
	struct traffic *traffic = to_traffic(job);

	if (thread < traffic->nr_senders)
		run_sender(traffic, thread);
	else
		run_poller(traffic);
}

static void traffic_quiesce(struct job *job)
{
	struct traffic *traffic = to_traffic(job);

	guard(spinlock_irqsave)(&traffic->lock);
	traffic->stopped = true;
}

static void traffic_report(struct job *job, struct command *cmd)
{
	struct traffic *traffic = to_traffic(job);

	reply(cmd, "sends_posted", READ_ONCE(traffic->sends_posted));
	reply(cmd, "sends_completed", READ_ONCE(traffic->sends_completed));
	reply(cmd, "receives_posted", READ_ONCE(traffic->receives_posted));
	reply(cmd, "receives_completed", READ_ONCE(traffic->receives_completed));
	reply(cmd, "received", READ_ONCE(traffic->received));
	reply(cmd, "cqes", READ_ONCE(traffic->cqes));
	reply(cmd, "failed", READ_ONCE(traffic->failed));
	reply(cmd, "flushed", READ_ONCE(traffic->flushed));
	reply(cmd, "refused", READ_ONCE(traffic->refused));
	reply(cmd, "misordered", READ_ONCE(traffic->misordered));
	reply(cmd, "corrupt", READ_ONCE(traffic->corrupt));
}

static void traffic_free(struct job *job)
{
	kvfree(to_traffic(job));
}

static const struct job_ops traffic_ops = {
	.run = traffic_run,
	.quiesce = traffic_quiesce,
	.report = traffic_report,
	.free = traffic_free,
};

static int init_send_slot(struct traffic *traffic, struct slot *slot)
{
	slot->cqe.done = send_done;
	slot->traffic = traffic;
	slot->send = (struct ib_ud_wr){
		.wr.wr_cqe = &slot->cqe,
		.wr.sg_list = slot->sges,
		.wr.opcode = IB_WR_SEND,
		.ah = traffic->ah,
		.remote_qpn = traffic->peer_qpn,
		.remote_qkey = CLIENT_QKEY,
	};
	return buffer_alloc(&slot->buffer, MAX_PAYLOAD,
			    clamp(traffic->qp->cap.max_send_sge, 1, MAX_SGES));
}

static int init_receive_slot(struct traffic *traffic, struct slot *slot, u32 index)
{
	u32 nr_segments = 1 + index % clamp(traffic->qp->cap.max_recv_sge, 1, MAX_SGES);
	int err = buffer_alloc(&slot->buffer, GRH_BYTES + MAX_PAYLOAD, nr_segments);

	if (err)
		return err;
	slot->cqe.done = receive_done;
	slot->traffic = traffic;
	slot->recv = (struct ib_recv_wr){
		.wr_cqe = &slot->cqe,
		.sg_list = slot->sges,
		.num_sge = buffer_sges(&slot->buffer, GRH_BYTES + MAX_PAYLOAD, slot->sges),
	};
	return 0;
}

static int init_slots(struct traffic *traffic)
{
	u32 sends = traffic->nr_senders * traffic->send_slots;
	int err = 0;

	for (u32 i = 0; i < traffic->nr_senders; i++)
		traffic->senders[i].slots = &traffic->slots[i * traffic->send_slots];
	traffic->receives = &traffic->slots[sends];

	for (u32 i = 0; i < sends && !err; i++)
		err = init_send_slot(traffic, &traffic->slots[i]);
	for (u32 i = 0; i < traffic->recv_slots && !err; i++)
		err = init_receive_slot(traffic, &traffic->receives[i], i);
	return err;
}

/* Posts the receives at once, so that both ends can be ready before either starts. */
int cmd_traffic(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	struct ib_ah *ah = arg_object(cmd, "ah", &client.ahs);
	u32 nr_senders = arg(cmd, "senders", 1), per_sender = arg(cmd, "count", 1);
	u32 list_len = arg(cmd, "list_len", 1);
	struct traffic *traffic;
	int err;

	if (!qp || (!ah && qp->ib->qp_type != IB_QPT_RC))
		return -ENOENT;
	if (qp->has_job || !qp->send_cq || qp->send_cq != qp->recv_cq ||
	    !in_range(nr_senders, 1, MAX_SENDERS) || per_sender >= BIT(SEQUENCE_BITS) ||
	    !in_range(list_len, 1, min(qp->cap.max_send_wr / nr_senders, qp->cap.max_recv_wr / 2)))
		return -EDOM;

	traffic = kvzalloc_flex(*traffic, slots, qp->cap.max_send_wr + qp->cap.max_recv_wr);
	if (!traffic)
		return -ENOMEM;
	spin_lock_init(&traffic->lock);
	traffic->qp = qp;
	traffic->ah = ah;
	traffic->peer_qpn = arg(cmd, "remote_qpn", qp->ib->qp_num);
	traffic->nr_senders = nr_senders;
	traffic->per_sender = per_sender;
	traffic->list_len = list_len;
	traffic->signal_each = arg(cmd, "signal_each", 1);
	traffic->use_events = arg(cmd, "use_events", 0) && qp->send_cq->poll_ctx == CQ_MANUAL;
	traffic->send_slots = qp->cap.max_send_wr / nr_senders;
	traffic->recv_slots = qp->cap.max_recv_wr;

	err = init_slots(traffic);
	if (err) {
		kvfree(traffic);
		return err;
	}
	err = job_add(cmd, &traffic->job, &traffic_ops, nr_senders + 1);
	if (err)
		return err;
	qp->has_job = true;

	for (u32 i = 0; i < traffic->recv_slots; i++)
		scoped_guard(spinlock_irqsave, &traffic->lock)
			post_receive(traffic, &traffic->receives[i]);
	return 0;
}
