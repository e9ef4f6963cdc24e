// SPDX-License-Identifier: GPL-2.0
/* Raw packet QPs of manae_0. The netdev of port 1 must be up, and that of port 2 down. */
#include "scenario.h"

#define KEY_SIZE 40
#define MAX_QUEUES 128

static void *allocate(size_t size, void *)
{
	return huge_memory(size);
}

static void keep(void *, void *)
{
}

static struct ibv_pd *open_pd(void)
{
	struct manadv_ctx_allocators allocators = { .alloc = allocate, .free = keep };
	struct ibv_context *context = open_device("manae_0");

	must(!manadv_set_context_attr(context, MANADV_CTX_ATTR_BUF_ALLOCATORS, &allocators));
	return must(ibv_alloc_pd(context));
}

/* The provider takes a QP's port from its parent domain. */
static struct ibv_pd *on_port(struct ibv_pd *pd, uintptr_t port)
{
	struct ibv_parent_domain_init_attr attr = {
		.pd = pd,
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.pd_context = (void *)port,
	};

	return must(ibv_alloc_parent_domain(pd->context, &attr));
}

static struct ibv_cq *new_cq(struct ibv_pd *pd)
{
	static int count;

	return must(ibv_create_cq(pd->context, 128, NULL, NULL,
				  count++ % pd->context->num_comp_vectors));
}

static struct ibv_qp *sender(struct ibv_pd *pd, int port, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 256, .max_send_sge = 2 },
	};

	return ibv_create_qp(on_port(pd, port), &init);
}

/* Each WQ has a CQ of its own, unless @cq is given. */
static struct ibv_rwq_ind_table *new_table(struct ibv_pd *pd, int log_size, struct ibv_cq *cq)
{
	struct ibv_wq_init_attr init = { .max_wr = 128, .max_sge = 1, .pd = pd };
	struct ibv_wq *wqs[MAX_QUEUES];
	struct ibv_rwq_ind_table_init_attr attr = { .log_ind_tbl_size = log_size, .ind_tbl = wqs };

	must(1 << log_size <= MAX_QUEUES);
	for (int i = 0; i < 1 << log_size; i++) {
		init.cq = cq ?: new_cq(pd);
		wqs[i] = must(ibv_create_wq(pd->context, &init));
	}
	return must(ibv_create_rwq_ind_table(pd->context, &attr));
}

static struct ibv_qp *receiver(struct ibv_pd *pd, int port, struct ibv_rwq_ind_table *table)
{
	uint8_t key[KEY_SIZE];
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = on_port(pd, port),
		.rwq_ind_tbl = table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, KEY_SIZE, key, IBV_RX_HASH_DST_IPV4 },
	};

	for (int i = 0; i < KEY_SIZE; i++)
		key[i] = 0xa0 + i;
	return ibv_create_qp_ex(pd->context, &init);
}

/* Takes a port, and the logarithm of the number of receive queues. */
void steering(char **args)
{
	struct ibv_pd *pd = open_pd();
	int port = atoi(args[0]);
	struct ibv_qp *tx = must(sender(pd, port, new_cq(pd)));
	struct ibv_qp *rx = receiver(pd, port, new_table(pd, atoi(args[1]), NULL));

	observe_created(rx, "RSS QP");
	/* DPDK destroys them in this order. */
	must(!ibv_destroy_qp(tx) && !(rx && ibv_destroy_qp(rx)));
}

void vport_owners(char **)
{
	struct ibv_pd *pd = open_pd(), *other = open_pd();
	struct ibv_rwq_ind_table *table = new_table(pd, 0, NULL);
	struct ibv_cq *cq = new_cq(pd), *other_cq = new_cq(other);
	struct ibv_qp *tx, *rx;

	observe_created(sender(pd, 0, cq), "port 0");
	observe_created(sender(pd, 3, cq), "a port past the last");
	observe_created(sender(pd, 1, cq), "a port whose netdev is up");
	observe_created(receiver(pd, 2, table), "RSS before any sender");
	tx = must(sender(pd, 2, cq));
	observe_created(sender(pd, 1, new_cq(pd)), "a second port for a PD");
	observe_created(sender(other, 2, other_cq), "a second PD for a port");
	observe_created(receiver(pd, 1, table), "RSS on another port");
	rx = must(receiver(pd, 2, table));
	observe_created(receiver(pd, 2, new_table(pd, 0, NULL)), "a second RSS QP");

	must(!ibv_destroy_qp(tx) && !ibv_destroy_cq(cq));
	observe_created(sender(other, 2, other_cq), "a second PD while the RSS QP lives");
	must(!ibv_destroy_qp(rx));
	tx = observe_created(sender(other, 2, other_cq), "a second PD after the last QP");
	must(!ibv_destroy_qp(must(tx)) && !ibv_destroy_cq(other_cq));
}

void reuse_wqs(char **)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_rwq_ind_table *table = new_table(pd, 0, NULL);

	must(sender(pd, 2, new_cq(pd)));
	must(!ibv_destroy_qp(must(receiver(pd, 2, table))));
	observe_created(receiver(pd, 2, table), "create");
}

void reuse_cq(char **)
{
	struct ibv_pd *pd = open_pd();
	struct ibv_cq *cq = new_cq(pd);

	must(!ibv_destroy_qp(must(sender(pd, 2, cq))));
	observe_created(sender(pd, 2, cq), "create");
}

void share_cq(char **)
{
	struct ibv_pd *pd = open_pd();

	must(sender(pd, 2, new_cq(pd)));
	observe_created(receiver(pd, 2, new_table(pd, 1, new_cq(pd))), "create");
}
