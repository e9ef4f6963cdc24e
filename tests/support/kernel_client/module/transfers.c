// SPDX-License-Identifier: GPL-2.0
/*
 * Checked transfers, as a storage protocol makes them, from several threads on
 * one RC QP that is connected within this client.
 *
 * A transfer is one list: it registers a region under a new key, writes to it,
 * reads it back and invalidates the key. Successive transfers go through every
 * choice of signalled and fenced requests. A thread ends at its first failure.
 */
#include <linux/kthread.h>

#include "client.h"

/* The payload crosses a page boundary and needs two packets. */
#define REGION_OFFSET	(PAGE_SIZE - 500)
#define PAYLOAD		1100
#define REGION_PAGES	2
#define THREAD_SHIFT	24

enum { REGISTER, WRITE_OUT, READ_BACK, INVALIDATE, NR_STEPS };

struct lane;

struct step {
	struct ib_cqe cqe;
	struct lane *lane;
	union {
		struct ib_send_wr wr;
		struct ib_rdma_wr rdma;
		struct ib_reg_wr reg;
	};
};

/* What one thread works with. */
struct lane {
	struct transfers *transfers;
	struct ib_mr *mr;
	struct region *region;
	struct buffer source, sink;
	struct ib_sge source_sge, sink_sge;
	struct step steps[NR_STEPS];
	/* How many steps of this transfer have ended, and whether one did so badly. */
	unsigned int ended;
	bool broken;
};

struct transfers {
	struct job job;
	struct ib_qp *qp;
	u32 per_thread;
	atomic_t posted, ended, intact, failed, flushed, refused, misordered, corrupt;
	struct lane lanes[JOB_MAX_THREADS];
};

static struct transfers *to_transfers(struct job *job)
{
	return container_of(job, struct transfers, job);
}

static bool is_signalled(const struct step *step)
{
	return step->wr.send_flags & IB_SEND_SIGNALED;
}

/* Only an unsignalled success may end in silence, and no success follows a failure. */
static bool in_order(const struct lane *lane, unsigned int index, bool success)
{
	if (index < lane->ended || (success && (lane->broken || !is_signalled(&lane->steps[index]))))
		return false;
	for (unsigned int earlier = lane->ended; earlier < index; earlier++)
		if (lane->broken || is_signalled(&lane->steps[earlier]))
			return false;
	return true;
}

static void step_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct step *step = container_of(wc->wr_cqe, struct step, cqe);
	struct lane *lane = step->lane;
	struct transfers *transfers = lane->transfers;
	unsigned int index = step - lane->steps;

	if (!in_order(lane, index, wc->status == IB_WC_SUCCESS))
		atomic_inc(&transfers->misordered);
	if (wc->status != IB_WC_SUCCESS) {
		lane->broken = true;
		atomic_inc(wc->status == IB_WC_WR_FLUSH_ERR ? &transfers->flushed :
							      &transfers->failed);
	}
	if (index >= lane->ended) {
		atomic_add(index + 1 - lane->ended, &transfers->ended);
		/* Hands the lane back to its thread. */
		smp_store_release(&lane->ended, index + 1);
	}
	wake_up_all(&client.changed);
}

static bool has_ended(struct lane *lane)
{
	/* Pairs with step_done(). */
	return smp_load_acquire(&lane->ended) == NR_STEPS;
}

static struct ib_rdma_wr rdma_request(struct lane *lane, enum ib_wr_opcode opcode,
				      struct ib_sge *sge)
{
	return (struct ib_rdma_wr){
		.wr = { .opcode = opcode, .sg_list = sge, .num_sge = 1 },
		.remote_addr = lane->mr->iova,
		.rkey = lane->mr->rkey,
	};
}

static void describe_transfer(struct lane *lane, u32 choice)
{
	struct step *steps = lane->steps;

	steps[REGISTER].reg = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = lane->mr,
		.key = lane->mr->rkey,
		.access = IB_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
	};
	steps[WRITE_OUT].rdma = rdma_request(lane, IB_WR_RDMA_WRITE, &lane->source_sge);
	steps[READ_BACK].rdma = rdma_request(lane, IB_WR_RDMA_READ, &lane->sink_sge);
	/* Without its fence, it could take the key away from the READ. */
	steps[INVALIDATE].wr = (struct ib_send_wr){
		.opcode = IB_WR_LOCAL_INV,
		.send_flags = IB_SEND_FENCE | IB_SEND_SIGNALED,
		.ex.invalidate_rkey = lane->mr->rkey,
	};

	for (unsigned int i = 0; i < NR_STEPS; i++, choice >>= 2) {
		steps[i].lane = lane;
		steps[i].cqe.done = step_done;
		steps[i].wr.wr_cqe = &steps[i].cqe;
		steps[i].wr.send_flags |= choice & (IB_SEND_FENCE | IB_SEND_SIGNALED);
		steps[i].wr.next = i + 1 < NR_STEPS ? &steps[i + 1].wr : NULL;
	}
}

static bool transfer(struct transfers *transfers, struct lane *lane, u32 tag)
{
	payload_write(&lane->source, 0, PAYLOAD, tag);
	ib_update_fast_reg_key(lane->mr, ib_inc_rkey(lane->mr->rkey));
	if (region_map(lane->region, lane->mr) != REGION_PAGES)
		goto refused;
	describe_transfer(lane, tag);

	lane->ended = 0;
	if (ib_post_send(transfers->qp, &lane->steps[0].wr, NULL))
		goto refused;
	atomic_add(NR_STEPS, &transfers->posted);

	/* There is no time limit, so a lost completion stalls the job for all to see. */
	wait_event_idle(client.changed, has_ended(lane) || kthread_should_stop());
	if (!has_ended(lane) || lane->broken)
		return false;
	atomic_inc(payload_tag(&lane->sink, 0, PAYLOAD) == tag ? &transfers->intact :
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
		if (!transfer(transfers, &transfers->lanes[thread], thread << THREAD_SHIFT | i))
			break;
}

static void transfers_report(struct job *job, struct command *cmd)
{
	struct transfers *transfers = to_transfers(job);

	reply(cmd, "sends_posted", atomic_read(&transfers->posted));
	reply(cmd, "sends_ended", atomic_read(&transfers->ended));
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
		struct lane *lane = &transfers->lanes[i];

		if (!IS_ERR_OR_NULL(lane->mr))
			WARN_ON(ib_dereg_mr(lane->mr));
		if (!IS_ERR_OR_NULL(lane->region))
			region_free(lane->region);
	}
	kvfree(transfers);
}

static const struct job_ops transfers_ops = {
	.run = transfers_run,
	.report = transfers_report,
	.free = transfers_free,
};

static int lane_init(struct transfers *transfers, struct lane *lane)
{
	int err = buffer_alloc(&lane->source, PAYLOAD, 1) ?: buffer_alloc(&lane->sink, PAYLOAD, 1);

	if (err)
		return err;
	buffer_sges(&lane->source, PAYLOAD, &lane->source_sge);
	buffer_sges(&lane->sink, PAYLOAD, &lane->sink_sge);

	lane->transfers = transfers;
	lane->region = region_create(REGION_OFFSET, PAYLOAD, PAGE_SIZE);
	lane->mr = ib_alloc_mr(client.pd, IB_MR_TYPE_MEM_REG, REGION_PAGES);
	return PTR_ERR_OR_ZERO(lane->region) ?: PTR_ERR_OR_ZERO(lane->mr);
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
	if (qp->send_cq->context == CQ_RAW || qp->send_cq->context == IB_POLL_DIRECT ||
	    !in_range(nr_threads, 1, JOB_MAX_THREADS) || per_thread >= BIT(THREAD_SHIFT))
		return -EDOM;

	transfers = kvzalloc_obj(*transfers);
	if (!transfers)
		return -ENOMEM;
	transfers->qp = qp->ib;
	transfers->per_thread = per_thread;
	for (u32 i = 0; i < nr_threads && !err; i++)
		err = lane_init(transfers, &transfers->lanes[i]);
	if (err) {
		transfers_free(&transfers->job);
		return err;
	}
	qp->has_job = true;
	return job_add(cmd, &transfers->job, &transfers_ops, nr_threads);
}
