/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the scenarios share. A scenario prints what it observes as lines of "what: value", and
 * ends with status 1 if a step that it builds on fails.
 */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <err.h>
#include <errno.h>
#include <infiniband/manadv.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define PAGE 4096UL
#define HUGE_PAGE (2UL << 20)
#define READ_WRITE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* Yields a value that must not be 0 or NULL. */
#define must(value) ({						\
	typeof(value) result = (value);				\
	if (!result)						\
		err(1, "%s:%d: %s", __FILE__, __LINE__, #value);	\
	result;							\
})

/* Prints "ok", or the name of an errno. */
void observe(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Likewise for a verb that returns an object. */
void *observe_created(void *object, const char *what);

struct ibv_context *open_device(const char *name);
/* Memory whose physical layout is the same in every run, aligned to its size or a huge page. */
void *huge_memory(size_t size);

/* Two QPs of mana_0 that are connected to each other. */
struct loop {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qps[2];
	int port;
	const char *address;
};

void loop_create(struct loop *loop, enum ibv_qp_type type, int port, const char *address);
void loop_connect(struct loop *loop);
void loop_destroy(struct loop *loop);
struct ibv_wc loop_wait(struct loop *loop);
/* Reads or writes all of the local MR, and returns the completion's status. */
int loop_rdma(struct loop *loop, enum ibv_wr_opcode opcode, struct ibv_mr *local, uint32_t rkey,
	      uint64_t remote);

/* The scenarios. Each takes the words that follow its name. */
void regions(char **words);
void device_memory(char **words);
void windows(char **words);
void short_pd(char **words);
void connect_qps(char **words);
void await_event(char **words);
void steering(char **words);
void vport_owners(char **words);
void reuse_wqs(char **words);
void reuse_cq(char **words);
void share_cq(char **words);
void refusals(char **words);
void create_cq(char **words);
void create_qp(char **words);
void modify_qp(char **words);
void request_lengths(char **words);
void request_word(char **words);

#endif
