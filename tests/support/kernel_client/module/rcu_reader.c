// SPDX-License-Identifier: GPL-2.0
/*
 * Stays in an RCU read-side critical section until it is stopped. A verb that
 * waits for a grace period returns only once this job has given up.
 */
#include <linux/kthread.h>

#include "client.h"

/* Well short of an RCU stall warning. */
#define TIMEOUT (10 * HZ)

struct rcu_reader {
	struct job job;
	bool reading;
	bool gave_up;
};

static struct rcu_reader *to_reader(struct job *job)
{
	return container_of(job, struct rcu_reader, job);
}

static void reader_run(struct job *job, unsigned int thread)
{
	struct rcu_reader *reader = to_reader(job);
	unsigned long deadline = jiffies + TIMEOUT;

	guard(rcu)();
	WRITE_ONCE(reader->reading, true);
	while (!kthread_should_stop()) {
		if (time_after(jiffies, deadline)) {
			WRITE_ONCE(reader->gave_up, true);
			break;
		}
		cpu_relax();
	}
}

static void reader_report(struct job *job, struct command *cmd)
{
	reply(cmd, "reading", READ_ONCE(to_reader(job)->reading));
	reply(cmd, "gave_up", READ_ONCE(to_reader(job)->gave_up));
}

static void reader_free(struct job *job)
{
	kfree(to_reader(job));
}

static const struct job_ops reader_ops = {
	.run = reader_run,
	.report = reader_report,
	.free = reader_free,
};

int cmd_rcu_reader(struct command *cmd)
{
	struct rcu_reader *reader = kzalloc_obj(*reader);

	return reader ? job_add(cmd, &reader->job, &reader_ops, 1) : -ENOMEM;
}
