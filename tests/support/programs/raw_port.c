// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: raw_port PORT
 *
 * Uses a port of manae_0 as DPDK does, one step for each character of the input:
 *
 *   c, C  create or destroy a send CQ, and a receive CQ with its WQ
 *   q, Q  create or destroy a raw QP and an RSS QP on them
 *
 * Each step prints a line. For `q`, the line has the ids of the two CQs.
 */
#include <infiniband/manadv.h>
#include <stdint.h>

#include "common.h"

#define DEPTH 64

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_wq *wq;
static struct ibv_rwq_ind_table *table;
static struct ibv_qp *sender, *receiver;

static void *allocate(size_t size, void *)
{
	return aligned_alloc(4096, size);
}

static void release(void *memory, void *)
{
	free(memory);
}

static void open_port(uintptr_t port)
{
	struct manadv_ctx_allocators allocators = { .alloc = allocate, .free = release };
	struct ibv_parent_domain_init_attr domain = {
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.pd_context = (void *)port,
	};

	context = open_device("manae_0");
	must_succeed(manadv_set_context_attr(context, MANADV_CTX_ATTR_BUF_ALLOCATORS, &allocators));
	domain.pd = must(ibv_alloc_pd(context));
	pd = must(ibv_alloc_parent_domain(context, &domain));
}

static void create_cqs(void)
{
	struct ibv_wq_init_attr wq_attr = { .max_wr = DEPTH, .max_sge = 1, .pd = pd };
	struct ibv_rwq_ind_table_init_attr table_attr = { .ind_tbl = &wq };

	send_cq = must(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	recv_cq = must(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	wq_attr.cq = recv_cq;
	wq = must(ibv_create_wq(context, &wq_attr));
	table = must(ibv_create_rwq_ind_table(context, &table_attr));
}

static void destroy_cqs(void)
{
	must_succeed(ibv_destroy_rwq_ind_table(table));
	must_succeed(ibv_destroy_wq(wq));
	must_succeed(ibv_destroy_cq(recv_cq));
	must_succeed(ibv_destroy_cq(send_cq));
}

static uint32_t cq_id(struct ibv_cq *cq)
{
	struct manadv_cq details;
	struct manadv_obj object = { .cq = { .in = cq, .out = &details } };

	must_succeed(manadv_init_obj(&object, MANADV_OBJ_CQ));
	return details.cq_id;
}

static void create_qps(void)
{
	uint8_t key[40] = { 1 };
	struct ibv_qp_init_attr raw = {
		.send_cq = send_cq,
		.recv_cq = send_cq,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RAW_PACKET,
	};
	struct ibv_qp_init_attr_ex rss = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = pd,
		.rwq_ind_tbl = table,
		.rx_hash_conf = {
			.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
			.rx_hash_key_len = sizeof(key),
			.rx_hash_key = key,
		},
	};

	sender = must(ibv_create_qp(pd, &raw));
	receiver = must(ibv_create_qp_ex(context, &rss));
	printf("%u %u", cq_id(send_cq), cq_id(recv_cq));
}

static void destroy_qps(void)
{
	must_succeed(ibv_destroy_qp(receiver));
	must_succeed(ibv_destroy_qp(sender));
}

int main(int argc, char **argv)
{
	int step;

	if (argc != 2)
		errx(2, "usage: raw_port PORT");
	setlinebuf(stdout);
	open_port(atoi(argv[1]));

	while ((step = getchar()) != EOF) {
		if (step == 'c')
			create_cqs();
		else if (step == 'C')
			destroy_cqs();
		else if (step == 'q')
			create_qps();
		else if (step == 'Q')
			destroy_qps();
		else
			errx(2, "there is no step %c", step);
		putchar('\n');
	}
	return 0;
}
