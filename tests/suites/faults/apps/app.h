/* SPDX-License-Identifier: GPL-2.0 */
/* What the verbs applications in this folder share. */
#ifndef APP_H
#define APP_H

#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Yields the result of a verb that creates something, or ends the program. */
#define MADE(call) ({ typeof(call) made_ = (call); if (!made_) err(1, #call); made_; })

/* Ends the program if a verb returns an error number. */
#define DONE(call) do { errno = (call); if (errno) err(1, #call); } while (0)

static inline struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = MADE(ibv_get_device_list(NULL));

	for (struct ibv_device **device = devices; *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return MADE(ibv_open_device(*device));
	errx(1, "there is no %s", name);
}

static inline struct ibv_qp *create_rc_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 4, .max_send_sge = 1, .max_recv_wr = 4, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	return MADE(ibv_create_qp(pd, &attr));
}

#endif
