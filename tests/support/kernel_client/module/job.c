// SPDX-License-Identifier: GPL-2.0
/*
 * Jobs: work for several CPUs at once, or too much of it for a script.
 */
#include <linux/kthread.h>

#include "client.h"

static int job_thread(void *context)
{
	struct job_thread *thread = context;
	struct job *job = thread->job;

	job->ops->run(job, thread - job->threads);
	atomic_dec(&job->running);
	wake_up_all(&client.changed);
	return 0;
}

/*
 * Whether we are inside a verb: our tasks enter the driver in no other way. An interrupt that
 * arrives during a verb does not count.
 */
bool in_client_task(void)
{
	return in_task() &&
	       (current == READ_ONCE(client.script_task) || kthread_func(current) == job_thread);
}

/* Takes ownership of @job, even on failure. */
int job_add(struct command *cmd, struct job *job, const struct job_ops *ops,
	    unsigned int nr_threads)
{
	int err;

	job->ops = ops;
	job->nr_threads = nr_threads;
	err = xa_insert(&client.jobs, arg(cmd, "job", 0), job, GFP_KERNEL);
	if (err)
		ops->free(job);
	return err;
}

static void job_stop(struct job *job)
{
	for (unsigned int i = 0; i < job->nr_threads; i++) {
		if (job->threads[i].task)
			kthread_stop_put(job->threads[i].task);
		job->threads[i].task = NULL;
	}
	/* A thread that is stopped before it first runs never decrements the count. */
	atomic_set(&job->running, 0);
	if (job->ops->quiesce)
		job->ops->quiesce(job);
}

int cmd_start(struct command *cmd)
{
	struct job *job = arg_object(cmd, "job", &client.jobs);

	if (!job)
		return -ENOENT;
	if (job->started)
		return -EALREADY;
	job->started = true;
	atomic_set(&job->running, job->nr_threads);

	for (unsigned int i = 0; i < job->nr_threads; i++) {
		struct job_thread *thread = &job->threads[i];
		struct task_struct *task = kthread_create(job_thread, thread, "verbs_job/%u", i);

		if (IS_ERR(task)) {
			job_stop(job);
			return PTR_ERR(task);
		}
		thread->job = job;
		thread->task = get_task_struct(task);
		/* Unbound threads that wake each other would all stay on one CPU. */
		kthread_bind(task, cpumask_nth(i % num_online_cpus(), cpu_online_mask));
		wake_up_process(task);
	}
	return 0;
}

int cmd_stop(struct command *cmd)
{
	struct job *job = arg_object(cmd, "job", &client.jobs);

	if (!job)
		return -ENOENT;
	job_stop(job);
	return 0;
}

int cmd_join(struct command *cmd)
{
	struct job *job = arg_object(cmd, "job", &client.jobs);

	if (!job)
		return -ENOENT;

	client_wait(cmd, !atomic_read(&job->running));
	reply(cmd, "running", atomic_read(&job->running));
	job->ops->report(job, cmd);
	return 0;
}

void jobs_stop(void)
{
	unsigned long id;
	struct job *job;

	xa_for_each(&client.jobs, id, job)
		job_stop(job);
}

void jobs_free(void)
{
	unsigned long id;
	struct job *job;

	xa_for_each(&client.jobs, id, job)
		job->ops->free(job);
	xa_destroy(&client.jobs);
}
