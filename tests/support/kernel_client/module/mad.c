// SPDX-License-Identifier: GPL-2.0
/*
 * Management datagrams of a vendor class, through the MAD layer and the GSI QP.
 */
#include <rdma/ib_mad.h>

#include "client.h"

#define VENDOR_CLASS	0x09
#define CLASS_VERSION	1
#define GSI_QPN		1

/* A MAD agent for each port that has a GSI QP, by port number. */
static DEFINE_XARRAY(agents);

/* A send handler runs in the MAD layer's poll loop, so waiting in it stops the polling of QP 1. */
static bool polling_blocked;
static DECLARE_WAIT_QUEUE_HEAD(polling_unblocked);

static void block_polling(bool block)
{
	WRITE_ONCE(polling_blocked, block);
	wake_up_all(&polling_unblocked);
}

static struct buffer mad_data(struct ib_mad *mad)
{
	return (struct buffer){ .cpu = mad->data, .segment_len = sizeof(mad->data), .nr_segments = 1 };
}

static void mad_sent(struct ib_mad_agent *agent, struct ib_mad_send_wc *sent)
{
	struct ib_mad_hdr *header = sent->send_buf->mad;
	struct wc_record record = {
		.wr_id = be32_to_cpu(header->attr_mod),
		.tag = -1,
		.wc.status = sent->status,
		.wc.opcode = IB_WC_SEND,
		.wc.vendor_err = sent->vendor_err,
	};

	ib_free_send_mad(sent->send_buf);
	wc_log(&record);
	wait_event(polling_unblocked, !READ_ONCE(polling_blocked));
}

static void mad_received(struct ib_mad_agent *agent, struct ib_mad_send_buf *request,
			 struct ib_mad_recv_wc *received)
{
	struct ib_mad *mad = received->recv_buf.mad;
	struct buffer data = mad_data(mad);
	struct wc_record record = {
		.wr_id = be32_to_cpu(mad->mad_hdr.attr_mod),
		.tag = payload_tag(&data, 0, data.segment_len),
		.wc = *received->wc,
	};

	ib_free_recv_mad(received);
	wc_log(&record);
}

static int agent_open(u32 port)
{
	struct ib_mad_reg_req wanted = {
		.mgmt_class = VENDOR_CLASS,
		.mgmt_class_version = CLASS_VERSION,
	};
	struct ib_mad_agent *agent;
	int err;

	set_bit(IB_MGMT_METHOD_SEND, wanted.method_mask);
	agent = ib_register_mad_agent(client.device, port, IB_QPT_GSI, &wanted, 0, mad_sent,
				      mad_received, NULL, 0);
	if (IS_ERR(agent))
		return PTR_ERR(agent);
	err = xa_insert(&agents, port, agent, GFP_KERNEL);
	if (err)
		ib_unregister_mad_agent(agent);
	return err;
}

/* Registers agents on all ports, so that each can receive. Returns that of port @wanted. */
static struct ib_mad_agent *mad_open(u32 wanted)
{
	u32 port;
	int err;

	rdma_for_each_port(client.device, port) {
		if (!rdma_cap_ib_cm(client.device, port) || xa_load(&agents, port))
			continue;
		err = agent_open(port);
		if (err)
			return ERR_PTR(err);
	}
	return xa_load(&agents, wanted) ?: ERR_PTR(-EPROTONOSUPPORT);
}

struct ib_qp *mad_gsi_qp(void)
{
	struct ib_mad_agent *agent = mad_open(CLIENT_PORT);

	return IS_ERR(agent) ? ERR_CAST(agent) : agent->qp;
}

/* Waits until every sent MAD has completed, as the CM does when a device is removed. */
void mad_close(void)
{
	struct ib_mad_agent *agent;
	unsigned long port;

	block_polling(false);
	xa_for_each(&agents, port, agent)
		ib_unregister_mad_agent(agent);
	xa_destroy(&agents);
}

static int mad_send(struct ib_mad_agent *agent, struct ib_ah *ah, u16 pkey_index, u32 wr_id)
{
	struct ib_mad_send_buf *send;
	struct buffer data;
	struct ib_mad *mad;
	int err;

	send = ib_create_send_mad(agent, GSI_QPN, pkey_index, 0, IB_MGMT_MAD_HDR,
				  IB_MGMT_MAD_DATA, GFP_KERNEL, IB_MGMT_BASE_VERSION);
	if (IS_ERR(send))
		return PTR_ERR(send);

	mad = send->mad;
	mad->mad_hdr = (struct ib_mad_hdr){
		.base_version = IB_MGMT_BASE_VERSION,
		.mgmt_class = VENDOR_CLASS,
		.class_version = CLASS_VERSION,
		.method = IB_MGMT_METHOD_SEND,
		.tid = cpu_to_be64((u64)agent->hi_tid << 32 | wr_id),
		.attr_mod = cpu_to_be32(wr_id),
	};
	data = mad_data(mad);
	payload_write(&data, 0, data.segment_len, wr_id);
	send->ah = ah;

	err = ib_post_send_mad(send, NULL);
	if (err)
		ib_free_send_mad(send);
	return err;
}

int cmd_block_mad_polling(struct command *cmd)
{
	block_polling(arg(cmd, "block", 1));
	return 0;
}

int cmd_send_mad(struct command *cmd)
{
	struct ib_ah *ah = arg_object(cmd, "ah", &client.ahs);
	u32 wr_id = arg(cmd, "wr_id", 0), count = arg(cmd, "count", 1);
	u16 pkey_index = arg(cmd, "pkey_index", 0);
	struct ib_mad_agent *agent = ah ? mad_open(ah->sgid_attr->port_num) : ERR_PTR(-ENOENT);
	int err = PTR_ERR_OR_ZERO(agent);

	for (u32 i = 0; i < count && !err; i++)
		err = mad_send(agent, ah, pkey_index, wr_id + i);
	return err;
}
