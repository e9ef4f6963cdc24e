# SPDX-License-Identifier: GPL-2.0
"""Constants of the kernel's rdma/ib_verbs.h, without their IB_ prefix."""

from enum import IntEnum, IntFlag

GRH_SIZE = 40
"""A UD receive buffer starts with this many bytes for the global route header."""

QP1_QKEY = 0x80010000
MAX_PSN = 0xFFFFFF

WR_RDMA_WRITE = 0
WR_RDMA_WRITE_WITH_IMM = 1
WR_SEND = 2
WR_SEND_WITH_IMM = 3
WR_RDMA_READ = 4
WR_ATOMIC_CMP_AND_SWP = 5
WR_ATOMIC_FETCH_AND_ADD = 6
WR_LOCAL_INV = 7
WR_BIND_MW = 8
WR_SEND_WITH_INV = 9
WR_RDMA_READ_WITH_INV = 11
WR_MASKED_ATOMIC_CMP_AND_SWP = 12
WR_MASKED_ATOMIC_FETCH_AND_ADD = 13
WR_ATOMIC_WRITE = 15
WR_REG_MR = 0x20
WR_REG_MR_INTEGRITY = 0x21

UNSIGNALLED = 0
"""`send_flags` without SEND_SIGNALED."""
SEND_FENCE = 1
SEND_SIGNALED = 2
SEND_SOLICITED = 4
SEND_INLINE = 8

WC_GRH = 1
WC_WITH_IMM = 2
WC_WITH_INVALIDATE = 4

CQ_SOLICITED = 1
CQ_NEXT_COMP = 2
CQ_REPORT_MISSED_EVENTS = 4

MR_TYPE_SG_GAPS = 1
MTU_1024 = 3
EVENT_QP_FATAL = 1


class Access(IntFlag):
    """`enum ib_access_flags`."""

    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    ZERO_BASED = 1 << 5
    RELAXED_ORDERING = 1 << 20
    READ_WRITE = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ


class PollContext(IntEnum):
    """`enum ib_poll_context`, plus MANUAL: a CQ from `ib_create_cq`, which the test polls."""

    MANUAL = -1
    SOFTIRQ = 0
    WORKQUEUE = 1
    UNBOUND_WORKQUEUE = 2
    DIRECT = 3


class QpAttr(IntFlag):
    """`enum ib_qp_attr_mask`."""

    STATE = 1 << 0
    ACCESS_FLAGS = 1 << 3
    PKEY_INDEX = 1 << 4
    PORT = 1 << 5
    QKEY = 1 << 6
    AV = 1 << 7
    PATH_MTU = 1 << 8
    TIMEOUT = 1 << 9
    RETRY_CNT = 1 << 10
    RNR_RETRY = 1 << 11
    RQ_PSN = 1 << 12
    MAX_QP_RD_ATOMIC = 1 << 13
    MIN_RNR_TIMER = 1 << 15
    SQ_PSN = 1 << 16
    MAX_DEST_RD_ATOMIC = 1 << 17
    DEST_QPN = 1 << 20


class QpState(IntEnum):
    """`enum ib_qp_state`, without SQD and SQE."""

    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    ERR = 6


STATES_TO_RTS = (QpState.INIT, QpState.RTR, QpState.RTS)


class QpType(IntEnum):
    """`enum ib_qp_type`."""

    RC = 2
    UC = 3
    UD = 4
    RAW_PACKET = 8


class WcOpcode(IntEnum):
    """The members of `enum ib_wc_opcode` that the device supports."""

    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    LOCAL_INV = 6
    REG_MR = 10
    RECV = 128
    RECV_RDMA_WITH_IMM = 129


class WcStatus(IntEnum):
    """`enum ib_wc_status`."""

    SUCCESS = 0
    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_EEC_OP_ERR = 3
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    MW_BIND_ERR = 6
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    LOC_RDD_VIOL_ERR = 14
    REM_INV_RD_REQ_ERR = 15
    REM_ABORT_ERR = 16
    INV_EECN_ERR = 17
    INV_EEC_STATE_ERR = 18
    FATAL_ERR = 19
    RESP_TIMEOUT_ERR = 20
    GENERAL_ERR = 21
