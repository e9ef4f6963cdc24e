// SPDX-License-Identifier: GPL-2.0
/* Helpers for the scenarios. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "scenario.h"

#define ARENA (16 * HUGE_PAGE)

void observe(int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf(": %s\n", error ? strerrorname_np(error) : "ok");
}

void *observe_created(void *object, const char *what)
{
	observe(object ? 0 : errno, "%s", what);
	return object;
}

void *huge_memory(size_t size)
{
	static char *arena;
	static size_t used;
	size_t alignment = PAGE;

	if (!arena) {
		arena = mmap(NULL, ARENA, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
		must(arena != MAP_FAILED);
	}
	while (alignment < size && alignment < HUGE_PAGE)
		alignment *= 2;
	used = (used + alignment - 1) / alignment * alignment + size;
	must(used <= ARENA);
	return arena + used - size;
}

void loop_create(struct loop *loop, enum ibv_qp_type type, int port, const char *address)
{
	struct ibv_qp_init_attr init = {
		.qp_type = type,
		.cap = { .max_send_wr = 9, .max_recv_wr = 7, .max_send_sge = 3, .max_recv_sge = 2 },
	};

	*loop = (struct loop){ .context = open_device("mana_0"), .port = port, .address = address };
	loop->pd = must(ibv_alloc_pd(loop->context));
	loop->cq = must(ibv_create_cq(loop->context, 64, NULL, NULL, 1));
	init.send_cq = loop->cq;
	init.recv_cq = loop->cq;
	for (int i = 0; i < 2; i++)
		loop->qps[i] = must(ibv_create_qp(loop->pd, &init));
}

/* No two attributes have the same value, so that a mix-up shows in the firmware's commands. */
static struct ibv_qp_attr attributes(struct loop *loop, int end)
{
	struct ibv_qp_attr attr = {
		.port_num = loop->port,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = loop->qps[!end]->qp_num,
		.sq_psn = end ? 0x123456 : 0xfedcba,
		.rq_psn = end ? 0xfedcba : 0x123456,
		.max_rd_atomic = 8,
		.max_dest_rd_atomic = 11,
		.min_rnr_timer = 12,
		.timeout = 19,
		.retry_cnt = 5,
		.rnr_retry = RNR_RETRY_FOREVER,
		.ah_attr = {
			.is_global = 1,
			.port_num = loop->port,
			/* Without a flow label, the QP numbers give the UDP port. */
			.grh = { .hop_limit = 33, .traffic_class = 0x68, .flow_label = end * 0xabcde },
		},
	};
	struct ibv_global_route *route = &attr.ah_attr.grh;
	union ibv_gid gid;

	must(inet_pton(AF_INET6, loop->address, route->dgid.raw) == 1);
	for (;; route->sgid_index++) {
		must(!ibv_query_gid(loop->context, loop->port, route->sgid_index, &gid));
		if (!memcmp(&gid, &route->dgid, sizeof(gid)))
			return attr;
	}
}

void loop_connect(struct loop *loop)
{
	for (int end = 0; end < 2; end++)
		connect_qp(loop->qps[end], attributes(loop, end));
}

void loop_destroy(struct loop *loop)
{
	for (int i = 0; i < 2; i++)
		must(!ibv_destroy_qp(loop->qps[i]));
	must(!ibv_destroy_cq(loop->cq));
	must(!ibv_dealloc_pd(loop->pd));
	must(!ibv_close_device(loop->context));
}

struct ibv_wc loop_wait(struct loop *loop)
{
	struct ibv_wc wc;
	int count;

	do {
		count = ibv_poll_cq(loop->cq, 1, &wc);
	} while (!count);
	must(count == 1);
	return wc;
}

int loop_rdma(struct loop *loop, enum ibv_wr_opcode opcode, struct ibv_mr *local, uint32_t rkey,
	      uint64_t remote)
{
	struct ibv_sge sge = { (uintptr_t)local->addr, local->length, local->lkey };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { remote, rkey },
	};

	must(!ibv_post_send(loop->qps[0], &wr, &bad));
	return loop_wait(loop).status;
}
