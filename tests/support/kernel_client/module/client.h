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
 * @changed: woken on every completion, event and end of a job's thread
 * @removing: the device is being removed, so commands must stop waiting
 * @device: the first device that has a GSI QP, or NULL
 * @pd: the protection domain of every object
 * @cqs: &struct cq by the id that the script chose
 * @qps: &struct qp by id
 * @ahs: &struct ib_ah by id
 * @mrs: &struct ib_mr by id
 * @sg_buffers: &struct sg_buffer by id
 * @jobs: &struct job by id
 */
struct client {
	struct mutex lock;
	struct task_struct *script_task;
	wait_queue_head_t changed;
	bool removing;
	struct ib_device *device;
	struct ib_pd *pd;
	struct xarray cqs;
	struct xarray qps;
	struct xarray ahs;
	struct xarray mrs;
	struct xarray sg_buffers;
	struct xarray jobs;
};

extern struct client client;

/* Waits for @condition, for at most the command's "timeout_ms". */
#define client_wait(cmd, condition)					\
({									\
	long __limit = msecs_to_jiffies(arg(cmd, "timeout_ms", 0));	\
									\
	wait_event_interruptible_timeout(client.changed,		\
		(condition) || READ_ONCE(client.removing), __limit);	\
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

/* DMA memory that is split into segments, which are laid out in reverse order. */
struct buffer {
	u8 *cpu;
	dma_addr_t dma;
	u32 segment_len;
	u32 nr_segments;
};

int arena_create(void);
void arena_reset(void);
void arena_destroy(void);
int buffer_alloc(struct buffer *buffer, u32 len, u32 nr_segments);
int buffer_sges(const struct buffer *buffer, u32 len, struct ib_sge *sges);
dma_addr_t buffer_segment_dma(const struct buffer *buffer, u32 segment);
bool buffer_is_zero(const struct buffer *buffer, u32 start, u32 end);
void payload_write(const struct buffer *buffer, u32 start, u32 end, u32 tag);
s64 payload_tag(const struct buffer *buffer, u32 start, u32 end);

/* cq.c */

/* Extends enum ib_poll_context: a CQ from ib_create_cq(), which only we poll. */
#define CQ_MANUAL (-1)

struct cq {
	struct ib_cq *ib;
	int poll_ctx;
	unsigned int handler_delay_us;
	/* The nr_cqe for ib_cq_pool_get(), or 0 if the CQ is not from the pool. */
	unsigned int pooled_entries;
	bool has_job;
	atomic_t events;
	atomic_t handlers_running;
	atomic_t overlaps;
	atomic_t inside_verb;
};

/* A work completion, as the script sees it. */
struct wc_record {
	u32 wr_id;
	s64 qp_id;
	s64 tag;
	struct ib_wc wc;
};

void wc_log(const struct wc_record *record);
void wc_log_clear(void);
void cqs_destroy(void);
int cmd_create_cq(struct command *cmd);
int cmd_destroy_cq(struct command *cmd);
int cmd_req_notify_cq(struct command *cmd);
int cmd_events(struct command *cmd);
int cmd_poll_cq(struct command *cmd);
int cmd_process_cq_direct(struct command *cmd);
int cmd_completions(struct command *cmd);

/* qp.c */

/**
 * struct qp - a UD or RC QP, or the MAD layer's GSI QP
 * @ib: the QP
 * @id: the id that the script chose
 * @send_cq: NULL for the GSI QP, whose CQ is the MAD layer's
 * @recv_cq: NULL for the GSI QP too
 * @cap: the capacities that creation reported
 * @rc_attr: the attributes for moving an RC QP to RTS
 * @has_job: a job posts to the QP, so only "clear" may destroy it
 * @fatal_events: how often IB_EVENT_QP_FATAL came
 */
struct qp {
	struct ib_qp *ib;
	u32 id;
	struct cq *send_cq;
	struct cq *recv_cq;
	struct ib_qp_cap cap;
	struct ib_qp_attr rc_attr;
	bool has_job;
	atomic_t fatal_events;
};

/* The offset of the payload in a receive buffer. */
static inline u32 grh_bytes(const struct ib_qp *qp)
{
	return qp->qp_type == IB_QPT_RC ? 0 : GRH_BYTES;
}

int ud_modify_qp(struct ib_qp *qp, enum ib_qp_state state, u32 psn);
int arg_ah_attr(struct command *cmd, struct rdma_ah_attr *attr);
void qps_destroy(void);
void ahs_destroy(void);
int cmd_create_qp(struct command *cmd);
int cmd_gsi_qp(struct command *cmd);
int cmd_destroy_qp(struct command *cmd);
int cmd_modify_qp(struct command *cmd);
int cmd_query_qp(struct command *cmd);
int cmd_drain_qp(struct command *cmd);
int cmd_create_ah(struct command *cmd);

/* rc.c */

int rc_modify_qp(struct ib_qp *qp, const struct ib_qp_attr *rc_attr, enum ib_qp_state state);
void reply_rc_attr(struct command *cmd, const struct ib_qp_attr *attr);
int cmd_set_rc_attr(struct command *cmd);

/* mr.c */

/* Memory for an MR: bytes @start to @end of @pages. @list has an entry for each page. */
struct sg_buffer {
	struct buffer pages;
	u32 start;
	u32 end;
	struct scatterlist list[];
};

struct sg_buffer *sg_buffer_create(u32 offset, u32 len, u32 page_size);
void sg_buffer_free(struct sg_buffer *sg_buffer);
int sg_buffer_map(struct sg_buffer *sg_buffer, struct ib_mr *mr);
void mrs_destroy(void);
int cmd_alloc_buffer(struct command *cmd);
int cmd_fill_buffer(struct command *cmd);
int cmd_check_buffer(struct command *cmd);
int cmd_alloc_mr(struct command *cmd);
int cmd_map_mr_sg(struct command *cmd);
int cmd_dereg_mr(struct command *cmd);

/* post.c */

void request_record(const struct ib_wc *wc, struct wc_record *record);
void requests_wait_gsi(struct ib_qp *gsi);
void requests_free(void);
int cmd_post_send(struct command *cmd);
int cmd_post_recv(struct command *cmd);

/* mad.c */

struct ib_qp *mad_gsi_qp(void);
void mad_close(void);
int cmd_block_mad_polling(struct command *cmd);
int cmd_send_mad(struct command *cmd);

/* job.c, and the kinds of job */

#define JOB_MAX_THREADS 8

struct job;

struct job_ops {
	void (*run)(struct job *job, unsigned int thread);
	/* Optional. Stops the job's completion handlers from posting more requests. */
	void (*quiesce)(struct job *job);
	void (*report)(struct job *job, struct command *cmd);
	void (*free)(struct job *job);
};

/* Work that runs in kernel threads, in parallel with scripts. */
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
int cmd_noop(struct command *cmd);
int cmd_busy_clock(struct command *cmd);

#endif
