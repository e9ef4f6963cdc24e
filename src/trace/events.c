// SPDX-License-Identifier: GPL-2.0

#include "../bindings/helpers.h"

#define CREATE_TRACE_POINTS
#include "events.h"

unsigned int rs_trace_users;

/* The tracepoint core calls these two under its mutex. */
int rs_trace_register(void)
{
	WRITE_ONCE(rs_trace_users, rs_trace_users + 1);
	return 0;
}

void rs_trace_unregister(void)
{
	WRITE_ONCE(rs_trace_users, rs_trace_users - 1);
}

void rs_trace_command(const struct device *device, const char *name, size_t name_size, u32 opcode,
		      const u8 *body, size_t size)
{
	trace_mana_ib_command(device, name, name_size, opcode, body, size);
}

void rs_trace_reply(const struct device *device, const char *name, size_t name_size, u32 status,
		    int error, const u8 *body, size_t size)
{
	trace_mana_ib_reply(device, name, name_size, status, error, body, size);
}

void rs_trace_qp_state(const struct device *device, u32 qp_num, u32 old_state, u32 new_state,
		       u32 attr_mask, int error)
{
	trace_mana_ib_qp_state(device, qp_num, old_state, new_state, attr_mask, error);
}

static u64 total_length(const struct ib_sge *sg_list, int num_sge)
{
	u64 length = 0;

	for (int i = 0; sg_list && i < num_sge; i++)
		length += sg_list[i].length;
	return length;
}

/* Consumers may leave the SGE list of a registration or an invalidation unset. */
static int send_num_sge(const struct ib_send_wr *wr)
{
	return wr->opcode == IB_WR_REG_MR || wr->opcode == IB_WR_LOCAL_INV ? 0 : wr->num_sge;
}

void rs_trace_post_send(const struct ib_qp *qp, const struct ib_send_wr *wr)
{
	for (; wr; wr = wr->next)
		trace_mana_ib_post_send(qp, wr, send_num_sge(wr),
					total_length(wr->sg_list, send_num_sge(wr)));
}

void rs_trace_post_recv(const struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	for (; wr; wr = wr->next)
		trace_mana_ib_post_recv(qp, wr, total_length(wr->sg_list, wr->num_sge));
}

void rs_trace_completions(const struct ib_wc *wc, int count)
{
	for (int i = 0; i < count; i++)
		trace_mana_ib_completion(&wc[i]);
}
