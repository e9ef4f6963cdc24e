// SPDX-License-Identifier: GPL-2.0
/* Polls a CQ on one CPU, while a script runs other verbs on another. */
#include <linux/delay.h>
#include <linux/kthread.h>

#include "client.h"

struct poller {
	struct job job;
	struct ib_cq *cq;
	u32 pause_us;
	u32 polled;
};

static struct poller *to_poller(struct job *job)
{
	return container_of(job, struct poller, job);
}

static void poller_run(struct job *job, unsigned int thread)
{
	struct poller *poller = to_poller(job);
	struct ib_wc wc;

	while (!kthread_should_stop()) {
		if (ib_poll_cq(poller->cq, 1, &wc) > 0) {
			wc.wr_cqe->done(poller->cq, &wc);
			WRITE_ONCE(poller->polled, poller->polled + 1);
			udelay(poller->pause_us);
		}
		cond_resched();
	}
}

static void poller_report(struct job *job, struct command *cmd)
{
	reply(cmd, "polled", READ_ONCE(to_poller(job)->polled));
}

static void poller_free(struct job *job)
{
	kfree(to_poller(job));
}

static const struct job_ops poller_ops = {
	.run = poller_run,
	.report = poller_report,
	.free = poller_free,
};

int cmd_poller(struct command *cmd)
{
	struct cq *cq = arg_object(cmd, "cq", &client.cqs);
	struct poller *poller;

	if (!cq || cq->poll_ctx != CQ_MANUAL)
		return -ENOENT;
	poller = kzalloc_obj(*poller);
	if (!poller)
		return -ENOMEM;
	poller->cq = cq->ib;
	poller->pause_us = arg(cmd, "pause_us", 0);
	cq->has_job = true;
	return job_add(cmd, &poller->job, &poller_ops, 1);
}
