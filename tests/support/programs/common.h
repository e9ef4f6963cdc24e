/* SPDX-License-Identifier: GPL-2.0 */
/* Helpers for the tests' libibverbs programs. All of them exit with status 1 on an error. */
#ifndef COMMON_H
#define COMMON_H

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RNR_RETRY_FOREVER 7

/* Evaluates to @value, which must not be 0 or NULL. */
#define must(value) ({							\
	typeof(value) result_ = (value);				\
	if (!result_)							\
		err(1, "%s:%d: %s", __FILE__, __LINE__, #value);	\
	result_;							\
})

/* Calls a verb that returns 0 or an errno. */
#define must_succeed(verb) ((void)must(!(errno = (verb))))

struct ibv_context *open_device(const char *name);

/* Creates a small RC QP with one SGE for each request. */
struct ibv_qp *create_rc_qp(struct ibv_pd *pd, struct ibv_cq *send_cq, struct ibv_cq *recv_cq);

/* Moves an RC or UC QP from RESET to RTS. Each transition takes its attributes from @attr. */
void connect_qp(struct ibv_qp *qp, struct ibv_qp_attr attr);

/* Connects an RC QP to itself, through a GID of port 1. */
void connect_to_self(struct ibv_qp *qp, int gid_index, int qp_access_flags);

#endif
