# SPDX-License-Identifier: GPL-2.0
"""Work requests, completions and the constants of rdma/ib_verbs.h."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from typing import Self

GRH = 40
"""The bytes that come before a datagram in its receive buffer."""

QPT_RC = 2

WR_RDMA_WRITE = 0
WR_RDMA_WRITE_WITH_IMM = 1
WR_SEND = 2
WR_SEND_WITH_IMM = 3
WR_RDMA_READ = 4
WR_LOCAL_INV = 7
WR_SEND_WITH_INV = 9
WR_REG_MR = 0x20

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


class Context(IntEnum):
    """Who polls a CQ: the script for RAW, and otherwise as in `enum ib_poll_context`."""

    RAW = -1
    SOFTIRQ = 0
    WORKQUEUE = 1
    UNBOUND_WORKQUEUE = 2
    DIRECT = 3


class State(IntEnum):
    """`enum ib_qp_state`."""

    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    SQD = 4
    SQE = 5
    ERR = 6


class Opcode(IntEnum):
    """The members of `enum ib_wc_opcode` that the device has."""

    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    LOCAL_INV = 6
    REG_MR = 10
    RECV = 128
    RECV_RDMA_WITH_IMM = 129


class Access(IntFlag):
    """`enum ib_access_flags`."""

    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    ALL = LOCAL_WRITE | REMOTE_WRITE | REMOTE_READ


class Status(IntEnum):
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


@dataclass(frozen=True)
class Peer:
    """A QP as others address it."""

    nic: int
    address: str
    qpn: int
    port: int = 1

    @property
    def mac(self) -> int:
        """The address that the model gives its port."""
        return 0x02_00_00_00_00_00 | (self.nic + 1) << 8 | self.port


@dataclass(frozen=True)
class Sge:
    """What each SGE of a request says, in place of the truth about the request's own buffer."""

    address: int | None = None
    length: int | None = None
    key: int | None = None


@dataclass(frozen=True)
class Send:
    """`count` sends with ids from `id` up. Each payload carries its send's id as a tag."""

    id: int
    count: int = 1
    to: Peer | None = None
    """By default a QP that does not exist, so that only the send completes."""
    flags: int = SEND_SIGNALED
    length: int = 64
    sges: int = 1
    opcode: int = WR_SEND
    qkey: int | None = None
    pkey_index: int = 0
    sge: Sge = Sge()


@dataclass(frozen=True)
class RcSend(Send):
    """Requests of any opcode for an RC QP. Those of a READ check their payload like a receive."""

    address: int | None = None
    key: int | None = None
    """The remote key, or the one to register or invalidate."""
    immediate: int | None = None
    mr: int | None = None
    access: int | None = None


@dataclass(frozen=True)
class Recv:
    """`count` receives with ids from `id` up. On UD, `length` includes the room for the GRH."""

    id: int
    count: int = 1
    length: int = 128
    sges: int = 1
    sge: Sge = Sge()


@dataclass(frozen=True)
class Wc:
    """A work completion. Only the first four fields have a meaning if it failed."""

    id: int
    qp: int
    """The `Qp.id` of the request, or -1 if the completion points to another QP."""
    status: Status
    vendor_err: int
    opcode: int
    byte_len: int
    src_qp: int
    flags: int
    pkey_index: int
    tag: int
    """The id of the send whose payload arrived intact, or -1."""
    extra: int
    """The immediate, or the key that was invalidated."""

    @classmethod
    def parse(cls, fields: list[int]) -> Self:
        """Makes one from the client's reply."""
        return cls(fields[0], fields[1], Status(fields[2]), *fields[3:])
