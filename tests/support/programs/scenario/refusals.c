// SPDX-License-Identifier: GPL-2.0
/* Verbs that a device may refuse. */
#include <sys/mman.h>

#include "scenario.h"

static int mapping_error(struct ibv_context *context, size_t size, int sharing, off_t offset)
{
	void *page = mmap(NULL, size, PROT_WRITE, sharing, context->cmd_fd, offset);

	return page == MAP_FAILED ? errno : 0;
}

/* Takes a device. */
void refusals(char **args)
{
	struct ibv_context *context = open_device(args[0]);
	struct ibv_pd *pd = must(ibv_alloc_pd(context));
	struct ibv_alloc_dm_attr too_much = { .length = 1UL << 40 };
	char *bytes = huge_memory(PAGE);
	struct ibv_port_attr port;
	__be16 pkey;

	observe(ibv_query_port(context, 0, &port), "query port 0");
	observe(ibv_query_port(context, 3, &port), "query a port past the last");
	observe(ibv_query_pkey(context, 1, 1, &pkey) ? errno : 0, "query the second P_Key");
	observe(mapping_error(context, PAGE, MAP_SHARED, 0), "map the doorbell again");
	observe(mapping_error(context, PAGE, MAP_SHARED, PAGE), "map at an offset");
	observe(mapping_error(context, 2 * PAGE, MAP_SHARED, 0), "map two pages");
	observe(mapping_error(context, PAGE, MAP_PRIVATE, 0), "map privately");
	observe_created(ibv_reg_mr(pd, bytes, PAGE, 0), "register a page");
	observe_created(ibv_reg_mr(pd, bytes, 0, 0), "register nothing");
	observe_created(ibv_reg_mr(pd, (void *)PAGE, PAGE, 0), "register unmapped memory");
	observe_created(ibv_reg_mr(pd, bytes, PAGE, IBV_ACCESS_ON_DEMAND), "register on demand");
	observe_created(ibv_reg_mr(pd, bytes, PAGE, IBV_ACCESS_HUGETLB), "register as hugetlb");
	observe_created(ibv_reg_mr(pd, bytes, PAGE, IBV_ACCESS_REMOTE_WRITE),
			"register for remote writes alone");
	observe_created(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, context->cmd_fd, 0),
			"register a file as a dma-buf");
	observe_created(ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, context->cmd_fd, IBV_ACCESS_ZERO_BASED),
			"register a zero-based dma-buf");
	observe_created(ibv_alloc_mw(pd, 3), "allocate a window of type 3");
	observe_created(ibv_alloc_dm(context, &too_much), "allocate too much device memory");
	observe_created(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors),
			"create a CQ on a vector past the last");
}

/* Takes a device and a number of entries. */
void create_cq(char **args)
{
	int entries = atoi(args[1]);
	struct ibv_cq *cq = ibv_create_cq(open_device(args[0]), entries, NULL, NULL, 0);

	if (observe_created(cq, "create"))
		printf("cqe: %d\n", cq->cqe);
}

static struct ibv_qp *new_qp(const char *device, enum ibv_qp_type type, int max_send_wr,
			     int max_send_sge)
{
	struct ibv_context *context = open_device(device);
	struct ibv_cq *cq = must(ibv_create_cq(context, 64, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = max_send_wr, .max_send_sge = max_send_sge,
			 .max_recv_wr = 1, .max_recv_sge = 1 },
	};

	return ibv_create_qp(must(ibv_alloc_pd(context)), &init);
}

/* Takes a device, "rc" or "uc", max_send_wr and max_send_sge. */
void create_qp(char **args)
{
	enum ibv_qp_type type = strcmp(args[1], "uc") ? IBV_QPT_RC : IBV_QPT_UC;

	observe_created(new_qp(args[0], type, atoi(args[2]), atoi(args[3])), "create");
}

/* Takes a state and a P_Key index. Moves a new RC QP there, with the attributes for INIT. */
void modify_qp(char **args)
{
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	struct ibv_qp_attr attr = {
		.qp_state = atoi(args[0]),
		.pkey_index = atoi(args[1]),
		.port_num = 1,
	};

	observe(ibv_modify_qp(must(new_qp("mana_0", IBV_QPT_RC, 1, 1)), &attr, mask), "modify");
}
