/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM mana_ib

#if !defined(MANA_IB_EVENTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define MANA_IB_EVENTS_H

#include <linux/tracepoint.h>
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm.h>
#include <trace/misc/rdma.h> /* needs the two headers above */

TRACE_DEFINE_ENUM(IB_QPS_RESET);
TRACE_DEFINE_ENUM(IB_QPS_INIT);
TRACE_DEFINE_ENUM(IB_QPS_RTR);
TRACE_DEFINE_ENUM(IB_QPS_RTS);
TRACE_DEFINE_ENUM(IB_QPS_SQD);
TRACE_DEFINE_ENUM(IB_QPS_SQE);
TRACE_DEFINE_ENUM(IB_QPS_ERR);

#define show_qp_state(value) __print_symbolic(value, \
	{ IB_QPS_RESET, "RESET" }, \
	{ IB_QPS_INIT, "INIT" }, \
	{ IB_QPS_RTR, "RTR" }, \
	{ IB_QPS_RTS, "RTS" }, \
	{ IB_QPS_SQD, "SQD" }, \
	{ IB_QPS_SQE, "SQE" }, \
	{ IB_QPS_ERR, "ERR" })

TRACE_DEFINE_ENUM(IB_WR_SEND);
TRACE_DEFINE_ENUM(IB_WR_SEND_WITH_IMM);
TRACE_DEFINE_ENUM(IB_WR_SEND_WITH_INV);
TRACE_DEFINE_ENUM(IB_WR_RDMA_WRITE);
TRACE_DEFINE_ENUM(IB_WR_RDMA_WRITE_WITH_IMM);
TRACE_DEFINE_ENUM(IB_WR_RDMA_READ);
TRACE_DEFINE_ENUM(IB_WR_REG_MR);
TRACE_DEFINE_ENUM(IB_WR_LOCAL_INV);

#define show_wr_opcode(value) __print_symbolic(value, \
	{ IB_WR_SEND, "SEND" }, \
	{ IB_WR_SEND_WITH_IMM, "SEND_WITH_IMM" }, \
	{ IB_WR_SEND_WITH_INV, "SEND_WITH_INV" }, \
	{ IB_WR_RDMA_WRITE, "RDMA_WRITE" }, \
	{ IB_WR_RDMA_WRITE_WITH_IMM, "RDMA_WRITE_WITH_IMM" }, \
	{ IB_WR_RDMA_READ, "RDMA_READ" }, \
	{ IB_WR_REG_MR, "REG_MR" }, \
	{ IB_WR_LOCAL_INV, "LOCAL_INV" })

TRACE_DEFINE_ENUM(IB_WC_SEND);
TRACE_DEFINE_ENUM(IB_WC_RDMA_WRITE);
TRACE_DEFINE_ENUM(IB_WC_RDMA_READ);
TRACE_DEFINE_ENUM(IB_WC_REG_MR);
TRACE_DEFINE_ENUM(IB_WC_LOCAL_INV);
TRACE_DEFINE_ENUM(IB_WC_RECV);
TRACE_DEFINE_ENUM(IB_WC_RECV_RDMA_WITH_IMM);

#define show_wc_opcode(value) __print_symbolic(value, \
	{ IB_WC_SEND, "SEND" }, \
	{ IB_WC_RDMA_WRITE, "RDMA_WRITE" }, \
	{ IB_WC_RDMA_READ, "RDMA_READ" }, \
	{ IB_WC_REG_MR, "REG_MR" }, \
	{ IB_WC_LOCAL_INV, "LOCAL_INV" }, \
	{ IB_WC_RECV, "RECV" }, \
	{ IB_WC_RECV_RDMA_WITH_IMM, "RECV_RDMA_WITH_IMM" })

/* A firmware command, without its header and without any page addresses after its body. */
TRACE_EVENT_FN(mana_ib_command,
	TP_PROTO(const struct device *device, const char *name, size_t name_size, u32 opcode,
		 const u8 *body, size_t size),
	TP_ARGS(device, name, name_size, opcode, body, size),
	TP_STRUCT__entry(
		__string(device, dev_name(device))
		__string_len(name, name, name_size)
		__field(u32, opcode)
		__dynamic_array(u8, body, size)
	),
	TP_fast_assign(
		__assign_str(device);
		__assign_str(name);
		__entry->opcode = opcode;
		memcpy(__get_dynamic_array(body), body, size);
	),
	TP_printk("%s %s opcode=%#x body=%s",
		  __get_str(device), __get_str(name), __entry->opcode,
		  __print_hex_str(__get_dynamic_array(body), __get_dynamic_array_len(body))),
	rs_trace_register, rs_trace_unregister
);

/* The end of that command. Only a success has a body. */
TRACE_EVENT_FN(mana_ib_reply,
	TP_PROTO(const struct device *device, const char *name, size_t name_size, u32 status,
		 int error, const u8 *body, size_t size),
	TP_ARGS(device, name, name_size, status, error, body, size),
	TP_STRUCT__entry(
		__string(device, dev_name(device))
		__string_len(name, name, name_size)
		__field(u32, status)
		__field(int, error)
		__dynamic_array(u8, body, size)
	),
	TP_fast_assign(
		__assign_str(device);
		__assign_str(name);
		__entry->status = status;
		__entry->error = error;
		memcpy(__get_dynamic_array(body), body, size);
	),
	TP_printk("%s %s status=%#x error=%d body=%s",
		  __get_str(device), __get_str(name), __entry->status, __entry->error,
		  __print_hex_str(__get_dynamic_array(body), __get_dynamic_array_len(body))),
	rs_trace_register, rs_trace_unregister
);

/* A change of a QP that was sent to the firmware, for its consumer or by the driver itself. */
TRACE_EVENT_FN(mana_ib_qp_state,
	TP_PROTO(const struct device *device, u32 qp_num, u32 old_state, u32 new_state,
		 u32 attr_mask, int error),
	TP_ARGS(device, qp_num, old_state, new_state, attr_mask, error),
	TP_STRUCT__entry(
		__string(device, dev_name(device))
		__field(u32, qp_num)
		__field(u32, old_state)
		__field(u32, new_state)
		__field(u32, attr_mask)
		__field(int, error)
	),
	TP_fast_assign(
		__assign_str(device);
		__entry->qp_num = qp_num;
		__entry->old_state = old_state;
		__entry->new_state = new_state;
		__entry->attr_mask = attr_mask;
		__entry->error = error;
	),
	TP_printk("%s qp_num=%u %s -> %s attr_mask=%#x error=%d",
		  __get_str(device), __entry->qp_num, show_qp_state(__entry->old_state),
		  show_qp_state(__entry->new_state), __entry->attr_mask, __entry->error),
	rs_trace_register, rs_trace_unregister
);

/* A WR that is about to be posted. Most consumers put a pointer in wr_id, hence the %p. */
TRACE_EVENT_FN(mana_ib_post_send,
	TP_PROTO(const struct ib_qp *qp, const struct ib_send_wr *wr, int num_sge, u64 length),
	TP_ARGS(qp, wr, num_sge, length),
	TP_STRUCT__entry(
		__string(device, qp->device->name)
		__field(u32, qp_num)
		__field(const void *, wr_id)
		__field(u32, opcode)
		__field(int, send_flags)
		__field(int, num_sge)
		__field(u64, length)
	),
	TP_fast_assign(
		__assign_str(device);
		__entry->qp_num = qp->qp_num;
		__entry->wr_id = wr->wr_cqe;
		__entry->opcode = wr->opcode;
		__entry->send_flags = wr->send_flags;
		__entry->num_sge = num_sge;
		__entry->length = length;
	),
	TP_printk("%s qp_num=%u wr_id=%p %s send_flags=%#x num_sge=%d length=%llu",
		  __get_str(device), __entry->qp_num, __entry->wr_id,
		  show_wr_opcode(__entry->opcode), __entry->send_flags, __entry->num_sge,
		  __entry->length),
	rs_trace_register, rs_trace_unregister
);

/* As mana_ib_post_send. */
TRACE_EVENT_FN(mana_ib_post_recv,
	TP_PROTO(const struct ib_qp *qp, const struct ib_recv_wr *wr, u64 length),
	TP_ARGS(qp, wr, length),
	TP_STRUCT__entry(
		__string(device, qp->device->name)
		__field(u32, qp_num)
		__field(const void *, wr_id)
		__field(int, num_sge)
		__field(u64, length)
	),
	TP_fast_assign(
		__assign_str(device);
		__entry->qp_num = qp->qp_num;
		__entry->wr_id = wr->wr_cqe;
		__entry->num_sge = wr->num_sge;
		__entry->length = length;
	),
	TP_printk("%s qp_num=%u wr_id=%p num_sge=%d length=%llu",
		  __get_str(device), __entry->qp_num, __entry->wr_id, __entry->num_sge,
		  __entry->length),
	rs_trace_register, rs_trace_unregister
);

/* A work completion that a poll returns. */
TRACE_EVENT_FN(mana_ib_completion,
	TP_PROTO(const struct ib_wc *wc),
	TP_ARGS(wc),
	TP_STRUCT__entry(
		__string(device, wc->qp->device->name)
		__field(u32, qp_num)
		__field(const void *, wr_id)
		__field(u32, opcode)
		__field(u32, status)
		__field(u32, vendor_err)
		__field(u32, byte_len)
	),
	TP_fast_assign(
		__assign_str(device);
		__entry->qp_num = wc->qp->qp_num;
		__entry->wr_id = wc->wr_cqe;
		__entry->opcode = wc->opcode;
		__entry->status = wc->status;
		__entry->vendor_err = wc->vendor_err;
		__entry->byte_len = wc->byte_len;
	),
	TP_printk("%s qp_num=%u wr_id=%p %s status=%s vendor_err=%#x byte_len=%u",
		  __get_str(device), __entry->qp_num, __entry->wr_id,
		  show_wc_opcode(__entry->opcode), rdma_show_wc_status(__entry->status),
		  __entry->vendor_err, __entry->byte_len),
	rs_trace_register, rs_trace_unregister
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE events
#include <trace/define_trace.h>
