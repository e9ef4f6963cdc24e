/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A kernel verbs client, scripted through debugfs. See README.md.
 */
#ifndef VERBS_CLIENT_H
#define VERBS_CLIENT_H

#include <linux/mutex.h>
#include <linux/scatterlist.h>
#include <linux/wait.h>
#include <linux/xarray.h>
#include <rdma/ib_verbs.h>

#define CLIENT_PORT	1
#define CLIENT_QKEY	0x11223344
#define GRH_BYTES	sizeof(struct ib_grh)
#define REMOTE_ACCESS	(IB_ACCESS_REMOTE_READ | IB_ACCESS_REMOTE_WRITE)

/**
 * struct client - the one device that the client is bound to
 * @lock: held while a script runs, and while the device comes or goes
 * @script_task: the task that runs a script, if any
 * @changed: woken by whatever a command may be waiting for
 * @leaving: the device is being removed, so commands must stop waiting
 * @device: the first device that has a GSI QP, or NULL
 * @pd: the protection domain of every object
 * @cqs: &struct cq by the id that the script chose
 * @qps: &struct qp, likewise
 * @ahs: &struct ib_ah, likewise
 * @mrs: &struct ib_mr, likewise
 * @regions: &struct region, likewise
 * @jobs: &struct job, likewise
 */
struct client {
	struct mutex lock;
	struct task_struct *script_task;
	wait_queue_head_t changed;
	bool leaving;
	struct ib_device *device;
	struct ib_pd *pd;
	struct xarray cqs;
	struct xarray qps;
	struct xarray ahs;
	struct xarray mrs;
	struct xarray regions;
	struct xarray jobs;
};

extern struct client client;

/* Waits as long as the command's "timeout" says, in milliseconds. */
#define client_wait(cmd, condition)					\
({									\
	long __limit = msecs_to_jiffies(arg(cmd, "timeout", 0));	\
									\
	wait_event_interruptible_timeout(client.changed,		\
		(condition) || READ_ONCE(client.leaving), __limit);	\
})

/* command.c */

#define COMMAND_MAX_ARGS 16

struct text {
	char *data;
	size_t len;
	size_t size;
	bool truncated;
};

struct command {
	const char *name;
	unsigned int nr_args;
	struct {
		const char *key;
		s64 value;
		bool used;
	} args[COMMAND_MAX_ARGS];
	struct text *reply;
};

char *text_reserve(struct text *text, size_t len);
void command_run(char *line, struct text *reply, int (*dispatch)(struct command *));
s64 arg(struct command *cmd, const char *key, s64 fallback);
__printf(2, 3) void reply_printf(struct command *cmd, const char *format, ...);
void reply(struct command *cmd, const char *key, s64 value);

/* Looks up the object that argument @key names. */
static inline void *arg_object(struct command *cmd, const char *key, struct xarray *table)
{
	return xa_load(table, arg(cmd, key, -1));
}

/* buffer.c */

/* Memory that the device may reach, cut into @pieces that lie in reverse order. */
struct buffer {
	u8 *cpu;
	dma_addr_t dma;
	u32 piece_len;
	u32 pieces;
};

int arena_create(void);
void arena_rewind(void);
void arena_destroy(void);
int buffer_alloc(struct buffer *buffer, u32 len, u32 pieces);
int buffer_sges(const struct buffer *buffer, u32 len, struct ib_sge *sges);
dma_addr_t buffer_piece_dma(const struct buffer *buffer, u32 piece);
bool buffer_is_blank(const struct buffer *buffer, u32 start, u32 end);
void payload_write(const struct buffer *buffer, u32 start, u32 end, u32 tag);
s64 payload_tag(const struct buffer *buffer, u32 start, u32 end);

/* cq.c */

/* The context of a CQ from ib_create_cq(), beside those of enum ib_poll_context. */
#define CQ_RAW (-1)

struct cq {
	struct ib_cq *ib;
	int context;
	unsigned int linger_us;
	/* Its share of a CQ from ib_cq_pool_get(), if it is one. */
	unsigned int pooled_entries;
	bool has_job;
	atomic_t events;
	atomic_t handlers_running;
	atomic_t overlaps;
	atomic_t inside_verb;
};

/* A work completion, as the script sees it. */
struct outcome {
	u32 id;
	s64 qp;
	s64 tag;
	struct ib_wc wc;
};

void outcome_log(const struct outcome *outcome);
void outcomes_clear(void);
void cqs_destroy(void);
int cmd_cq(struct command *cmd);
int cmd_destroy_cq(struct command *cmd);
int cmd_arm(struct command *cmd);
int cmd_events(struct command *cmd);
int cmd_poll(struct command *cmd);
int cmd_process(struct command *cmd);
int cmd_completions(struct command *cmd);

/* qp.c */

/**
 * struct qp - a UD or RC QP, or the MAD layer's GSI QP
 * @ib: the QP
 * @id: its name in scripts
 * @send_cq: NULL for the GSI QP, whose CQ is the MAD layer's
 * @recv_cq: likewise
 * @cap: the capacities that creation reported
 * @connection: the attributes that an RC QP gets on its way to RTS
 * @has_job: a job posts to it, so it lives until the next "clear"
 * @fatal_events: how often IB_EVENT_QP_FATAL came
 */
struct qp {
	struct ib_qp *ib;
	u32 id;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct ib_qp_cap cap;
	struct ib_qp_attr connection;
	bool has_job;
	atomic_t fatal_events;
};

/* What comes before the payload in a receive buffer. */
static inline u32 header_bytes(const struct ib_qp *qp)
{
	return qp->qp_type == IB_QPT_RC ? 0 : GRH_BYTES;
}

int datagram_move(struct ib_qp *qp, enum ib_qp_state state, u32 psn);
int arg_route(struct command *cmd, struct rdma_ah_attr *attr);
void qps_destroy(void);
void ahs_destroy(void);
int cmd_qp(struct command *cmd);
int cmd_gsi(struct command *cmd);
int cmd_destroy_qp(struct command *cmd);
int cmd_modify(struct command *cmd);
int cmd_query(struct command *cmd);
int cmd_drain(struct command *cmd);
int cmd_ah(struct command *cmd);

/* rc.c */

int rc_move(struct ib_qp *qp, const struct ib_qp_attr *connection, enum ib_qp_state state);
void reply_connection(struct command *cmd, const struct ib_qp_attr *attr);
int cmd_connection(struct command *cmd);

/* mr.c */

/* Bytes @start to @end of some pages, with a scatterlist that has an entry for each page. */
struct region {
	struct buffer pages;
	u32 start;
	u32 end;
	struct scatterlist list[];
};

struct region *region_create(u32 offset, u32 len, u32 page_size);
void region_free(struct region *region);
int region_map(struct region *region, struct ib_mr *mr);
void mrs_destroy(void);
int cmd_region(struct command *cmd);
int cmd_fill(struct command *cmd);
int cmd_check(struct command *cmd);
int cmd_mr(struct command *cmd);
int cmd_map(struct command *cmd);
int cmd_destroy_mr(struct command *cmd);

/* post.c */

void request_outcome(const struct ib_wc *wc, struct outcome *outcome);
void requests_end_gsi(struct ib_qp *gsi);
void requests_free(void);
int cmd_send(struct command *cmd);
int cmd_recv(struct command *cmd);

/* mad.c */

struct ib_qp *mad_gsi_qp(void);
void mad_close(void);
int cmd_mad(struct command *cmd);

/* job.c, and the kinds of job */

#define JOB_MAX_THREADS 8

struct job;

struct job_ops {
	void (*run)(struct job *job, unsigned int thread);
	/* Optional. After it, completions make the job post nothing more. */
	void (*quiesce)(struct job *job);
	void (*report)(struct job *job, struct command *cmd);
	void (*free)(struct job *job);
};

/* Work that goes on in kernel threads while scripts come and go. */
struct job {
	const struct job_ops *ops;
	unsigned int nr_threads;
	struct job_thread {
		struct job *job;
		struct task_struct *task;
	} threads[JOB_MAX_THREADS];
	atomic_t running;
	bool started;
};

int job_add(struct command *cmd, struct job *job, const struct job_ops *ops,
	    unsigned int nr_threads);
bool in_client_task(void);
void jobs_stop(void);
void jobs_free(void);
int cmd_start(struct command *cmd);
int cmd_stop(struct command *cmd);
int cmd_join(struct command *cmd);
int cmd_traffic(struct command *cmd);
int cmd_transfers(struct command *cmd);
int cmd_churn(struct command *cmd);
int cmd_poller(struct command *cmd);
int cmd_rcu_reader(struct command *cmd);

/* busy_clock.c */

int busy_clock_start(void);
void busy_clock_stop(void);
u64 busy_clock(void);

/* meter.c */

int meter_call(struct command *cmd, int (*verb)(void *), void *context);
int cmd_nothing(struct command *cmd);
int cmd_busy(struct command *cmd);

#endif
