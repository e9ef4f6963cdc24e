// SPDX-License-Identifier: GPL-2.0
/* Connecting, resetting and failing RC and UC QPs. */
#include "scenario.h"

#define MESSAGE 3000

static enum ibv_qp_type type_named(const char *name)
{
	return strcmp(name, "uc") ? IBV_QPT_RC : IBV_QPT_UC;
}

static void move(struct ibv_qp *qp, enum ibv_qp_state state)
{
	must_succeed(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static void post_receive(struct ibv_qp *qp, struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, mr->length, mr->lkey };
	struct ibv_recv_wr *bad, wr = { .sg_list = &sge, .num_sge = 1 };

	must(!ibv_post_recv(qp, &wr, &bad));
}

static struct ibv_mr *buffer(struct loop *loop)
{
	return must(ibv_reg_mr(loop->pd, huge_memory(MESSAGE), MESSAGE, IBV_ACCESS_LOCAL_WRITE));
}

/* Takes "rc" or "uc", a port and its address. Sends before and after a trip through RESET. */
void connect_qps(char **args)
{
	struct ibv_mr *source, *sink;
	struct loop loop;

	loop_create(&loop, type_named(args[0]), atoi(args[1]), args[2]);
	source = buffer(&loop);
	sink = buffer(&loop);
	for (int round = 1; round <= 2; round++) {
		loop_connect(&loop);
		memset(source->addr, round, MESSAGE);
		post_receive(loop.qps[1], sink);
		must(!loop_rdma(&loop, IBV_WR_SEND, source, 0, 0) && !loop_wait(&loop).status);
		printf("message %d: %s\n", round,
		       memcmp(source->addr, sink->addr, MESSAGE) ? "corrupt" : "intact");
		for (int i = 0; i < 2; i++) {
			move(loop.qps[i], IBV_QPS_ERR);
			move(loop.qps[i], IBV_QPS_RESET);
		}
	}
	must(!ibv_dereg_mr(source) && !ibv_dereg_mr(sink));
	loop_destroy(&loop);
}

/* Takes "rc" or "uc" and an address of port 1. Waits for an event, with a receive pending. */
void await_event(char **args)
{
	struct ibv_async_event event;
	struct loop loop;

	loop_create(&loop, type_named(args[0]), 1, args[1]);
	loop_connect(&loop);
	post_receive(loop.qps[0], buffer(&loop));
	/* A firmware command returns only once the device has seen the doorbell. */
	must(ibv_alloc_pd(loop.context));
	fprintf(stderr, "waiting with QP %u\n", loop.qps[0]->qp_num);

	must(!ibv_get_async_event(loop.context, &event));
	printf("event: %s\n", ibv_event_type_str(event.event_type));
	if (event.event_type == IBV_EVENT_QP_FATAL) {
		printf("for: %s\n", event.element.qp == loop.qps[0] ? "that QP" : "another QP");
		printf("receive: %s\n", ibv_wc_status_str(loop_wait(&loop).status));
	} else {
		/* The device's removal must finish while this process is still running. */
		must(getchar() == EOF);
		observe_created(ibv_alloc_pd(loop.context), "a further verb");
	}
	ibv_ack_async_event(&event);
}
