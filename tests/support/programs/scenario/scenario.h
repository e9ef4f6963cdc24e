/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Helpers for the scenarios. A scenario prints a line "step: result" for each step that it tests,
 * and exits with status 1 if any other step fails.
 */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <infiniband/manadv.h>

#include "common.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof(*(array)))
#define PAGE 4096UL
#define HUGE_PAGE (2UL << 20)
#define READ_WRITE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

/* Prints the step that @format names, with "ok" or the name of @error. */
void observe(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* As observe(), for a verb that returns an object or NULL. Returns @object. */
void *observe_created(void *object, const char *what);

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
/* Posts one request for all of @local on the first QP. Returns the completion's status. */
int loop_rdma(struct loop *loop, enum ibv_wr_opcode opcode, struct ibv_mr *local, uint32_t rkey,
	      uint64_t remote);

/* The scenarios. Each takes the command-line arguments that follow its name. */
void regions(char **args);
void device_memory(char **args);
void windows(char **args);
void short_pd(char **args);
void connect_qps(char **args);
void await_event(char **args);
void steering(char **args);
void vport_owners(char **args);
void reuse_wqs(char **args);
void reuse_cq(char **args);
void share_cq(char **args);
void refusals(char **args);
void create_cq(char **args);
void create_qp(char **args);
void modify_qp(char **args);
void request_lengths(char **args);
void request_word(char **args);

#endif
