// SPDX-License-Identifier: GPL-2.0
/*
 * Checked RDMA transfers, like those of a storage protocol, from several threads on one RC QP whose
 * peer belongs to this client too.
 *
 * A transfer is one list of requests: REG_MR with a new key, a WRITE to that MR, a READ of the same
 * bytes, and LOCAL_INV. Successive transfers cycle through every combination of signalled and
 * fenced requests. A thread stops at its first failure.
 */
#include <linux/kthread.h>

#include "client.h"

/* The payload crosses a page boundary and needs two packets. */
#define BUFFER_OFFSET	(PAGE_SIZE - 500)
#define PAYLOAD		1100
#define BUFFER_PAGES	2
#define THREAD_SHIFT	24

enum { REG_MR, RDMA_WRITE, RDMA_READ, LOCAL_INV, NR_STEPS };

struct worker;

struct step {
	struct ib_cqe cqe;
	struct worker *worker;
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
	};
};

/* The state of one thread. */
struct worker {
	struct transfers *transfers;
	struct ib_mr *mr;
	struct sg_buffer *sg_buffer;
	struct buffer source, sink;
	struct ib_sge source_sge, sink_sge;
	struct step steps[NR_STEPS];
	/* How many requests of the current transfer have completed, and whether one failed. */
	unsigned int completed;
	bool failed;
};

struct transfers {
	struct job job;
	struct ib_qp *qp;
	u32 per_thread;
	atomic_t posted, completed, intact, failed, flushed, refused, misordered, corrupt;
	struct worker workers[JOB_MAX_THREADS];
};

static struct transfers *to_transfers(struct job *job)
{
	return container_of(job, struct transfers, job);
}

static bool is_signalled(const struct step *step)
{
	return step->wr.send_flags & IB_SEND_SIGNALED;
}

/* Only a successful unsignalled request may lack a completion. No success follows a failure. */
static bool in_order(const struct worker *worker, unsigned int index, bool success)
{
	if (index < worker->completed ||
	    (success && (worker->failed || !is_signalled(&worker->steps[index]))))
		return false;
	for (unsigned int earlier = worker->completed; earlier < index; earlier++)
		if (worker->failed || is_signalled(&worker->steps[earlier]))
			return false;
	return true;
}

static void step_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct step *step = container_of(wc->wr_cqe, struct step, cqe);
	struct worker *worker = step->worker;
	struct transfers *transfers = worker->transfers;
	unsigned int index = step - worker->steps;

	if (!in_order(worker, index, wc->status == IB_WC_SUCCESS))
		atomic_inc(&transfers->misordered);
	if (wc->status != IB_WC_SUCCESS) {
		worker->failed = true;
		atomic_inc(wc->status == IB_WC_WR_FLUSH_ERR ? &transfers->flushed :
							      &transfers->failed);
	}
	if (index >= worker->completed) {
		atomic_add(index + 1 - worker->completed, &transfers->completed);
		/* Lets the thread reuse its requests. */
		smp_store_release(&worker->completed, index + 1);
	}
	wake_up_all(&client.changed);
}

static bool all_completed(struct worker *worker)
{
	/* Pairs with step_done(). */
	return smp_load_acquire(&worker->completed) == NR_STEPS;
}

static struct ib_rdma_wr rdma_request(struct worker *worker, enum ib_wr_opcode opcode,
				      struct ib_sge *sge)
{
	return (struct ib_rdma_wr){
		.wr = { .opcode = opcode, .sg_list = sge, .num_sge = 1 },
		.remote_addr = worker->mr->iova,
		.rkey = worker->mr->rkey,
	};
}

static void build_requests(struct worker *worker, u32 flag_bits)
{
	struct step *steps = worker->steps;

	steps[REG_MR].reg = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = worker->mr,
		.key = worker->mr->rkey,
		.access = IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
	};
	steps[RDMA_WRITE].rdma = rdma_request(worker, IB_WR_RDMA_WRITE, &worker->source_sge);
	steps[RDMA_READ].rdma = rdma_request(worker, IB_WR_RDMA_READ, &worker->sink_sge);
	/* Without the fence, the key could become invalid while the READ still uses it. */
	steps[LOCAL_INV].wr = (struct ib_send_wr){
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_FENCE | IB_SEND_SIGNALED,
		.ex.invalidate_rkey = worker->mr->rkey,
	};

	for (unsigned int i = 0; i < NR_STEPS; i++, flag_bits >>= 2) {
		steps[i].worker = worker;
		steps[i].cqe.done = step_done;
		steps[i].wr.wr_cqe = &steps[i].cqe;
		steps[i].wr.send_flags |= flag_bits & (IB_SEND_FENCE | IB_SEND_SIGNALED);
		steps[i].wr.next = i + 1 < NR_STEPS ? &steps[i + 1].wr : NULL;
	}
}

static bool transfer(struct transfers *transfers, struct worker *worker, u32 tag)
{
	payload_write(&worker->source, 0, PAYLOAD, tag);
	ib_update_fast_reg_key(worker->mr, ib_inc_rkey(worker->mr->rkey));
	if (sg_buffer_map(worker->sg_buffer, worker->mr) != BUFFER_PAGES)
		goto refused;
	build_requests(worker, tag);

	worker->completed = 0;
	if (ib_post_send(transfers->qp, &worker->steps[0].wr, NULL))
		goto refused;
	atomic_add(NR_STEPS, &transfers->posted);

	/* No time-out, so that a lost completion stalls the job and fails the test. */
	wait_event_idle(client.changed, all_completed(worker) || kthread_should_stop());
	if (!all_completed(worker) || worker->failed)
		return false;
	atomic_inc(payload_tag(&worker->sink, 0, PAYLOAD) == tag ? &transfers->intact :
								   &transfers->corrupt);
	return true;

refused:
	atomic_inc(&transfers->refused);
	return false;
}

static void transfers_run(struct job *job, unsigned int thread)
{
	struct transfers *transfers = to_transfers(job);

	for (u32 i = 0; i < transfers->per_thread && !kthread_should_stop(); i++)
		if (!transfer(transfers, &transfers->workers[thread], thread << THREAD_SHIFT | i))
			break;
}

static void transfers_report(struct job *job, struct command *cmd)
{
	struct transfers *transfers = to_transfers(job);

	reply(cmd, "sends_posted", atomic_read(&transfers->posted));
	reply(cmd, "sends_completed", atomic_read(&transfers->completed));
	reply(cmd, "received", atomic_read(&transfers->intact));
	reply(cmd, "failed", atomic_read(&transfers->failed));
	reply(cmd, "flushed", atomic_read(&transfers->flushed));
	reply(cmd, "refused", atomic_read(&transfers->refused));
	reply(cmd, "misordered", atomic_read(&transfers->misordered));
	reply(cmd, "corrupt", atomic_read(&transfers->corrupt));
}

static void transfers_free(struct job *job)
{
	struct transfers *transfers = to_transfers(job);

	for (unsigned int i = 0; i < JOB_MAX_THREADS; i++) {
		struct worker *worker = &transfers->workers[i];

		if (!IS_ERR_OR_NULL(worker->mr))
			WARN_ON(ib_dereg_mr(worker->mr));
		if (!IS_ERR_OR_NULL(worker->sg_buffer))
			sg_buffer_free(worker->sg_buffer);
	}
	kvfree(transfers);
}

static const struct job_ops transfers_ops = {
	.run = transfers_run,
	.report = transfers_report,
	.free = transfers_free,
};

static int worker_init(struct transfers *transfers, struct worker *worker)
{
	int err = buffer_alloc(&worker->source, PAYLOAD, 1) ?:
		  buffer_alloc(&worker->sink, PAYLOAD, 1);

	if (err)
		return err;
	buffer_sges(&worker->source, PAYLOAD, &worker->source_sge);
	buffer_sges(&worker->sink, PAYLOAD, &worker->sink_sge);

	worker->transfers = transfers;
	worker->sg_buffer = sg_buffer_create(BUFFER_OFFSET, PAYLOAD, PAGE_SIZE);
	worker->mr = ib_alloc_mr(client.pd, IB_MR_TYPE_MEM_REG, BUFFER_PAGES);
	return PTR_ERR_OR_ZERO(worker->sg_buffer) ?: PTR_ERR_OR_ZERO(worker->mr);
}

int cmd_transfers(struct command *cmd)
{
	struct qp *qp = arg_object(cmd, "qp", &client.qps);
	u32 nr_threads = arg(cmd, "threads", 1), per_thread = arg(cmd, "count", 1);
	struct transfers *transfers;
	int err = 0;

	if (!qp || qp->ib->qp_type != IB_QPT_RC)
		return -ENOENT;
	/* The RDMA core must poll the CQ. */
	if (qp->send_cq->poll_ctx == CQ_MANUAL || qp->send_cq->poll_ctx == IB_POLL_DIRECT ||
	    !in_range(nr_threads, 1, JOB_MAX_THREADS) || per_thread >= BIT(THREAD_SHIFT))
		return -EDOM;

	transfers = kvzalloc_obj(*transfers);
	if (!transfers)
		return -ENOMEM;
	transfers->qp = qp->ib;
	transfers->per_thread = per_thread;
	for (u32 i = 0; i < nr_threads && !err; i++)
		err = worker_init(transfers, &transfers->workers[i]);
	if (err) {
		transfers_free(&transfers->job);
		return err;
	}
	qp->has_job = true;
	return job_add(cmd, &transfers->job, &transfers_ops, nr_threads);
}
