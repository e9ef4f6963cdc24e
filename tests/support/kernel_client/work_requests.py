# SPDX-License-Identifier: GPL-2.0
"""Work requests and work completions. Fields have their names from rdma/ib_verbs.h."""

from dataclasses import dataclass
from typing import Self

from tests.support.verbs import SEND_SIGNALED, WR_SEND, WcStatus

NO_TAG = -1
"""The tag of memory that holds no intact payload."""


@dataclass(frozen=True)
class Peer:
    """The address of a QP."""

    nic: int
    address: str
    qpn: int
    port: int = 1

    @property
    def mac(self) -> int:
        """The MAC address that the model assigns to the QP's port."""
        return 0x02_00_00_00_00_00 | (self.nic + 1) << 8 | self.port


@dataclass(frozen=True)
class Sge:
    """Overrides these fields in every SGE of a request. By default SGEs describe its own buffer."""

    addr: int | None = None
    length: int | None = None
    lkey: int | None = None


@dataclass(frozen=True)
class Send:
    """`count` sends, numbered from `wr_id`. Each payload is tagged with its send's `wr_id`."""

    wr_id: int
    count: int = 1
    to: Peer | None = None
    """The destination on UD. By default it does not exist, so the datagram is dropped."""
    send_flags: int = SEND_SIGNALED
    length: int = 64
    num_sge: int = 1
    opcode: int = WR_SEND
    remote_qkey: int | None = None
    pkey_index: int = 0
    sge: Sge = Sge()


@dataclass(frozen=True)
class RcSend(Send):
    """Requests of any opcode for an RC QP. The completion of a READ has the tag that it read."""

    remote_addr: int | None = None
    rkey: int | None = None
    """Also the key to register or invalidate."""
    imm_data: int | None = None
    mr: int | None = None
    access: int | None = None


@dataclass(frozen=True)
class Recv:
    """`count` receives, numbered from `wr_id`. On UD, `length` includes the GRH."""

    wr_id: int
    count: int = 1
    length: int = 128
    num_sge: int = 1
    sge: Sge = Sge()


@dataclass(frozen=True)
class Wc:
    """A work completion. If the request failed, only the first four fields are valid."""

    wr_id: int
    qp_id: int
    """The `Qp.id` of the QP that the request was posted to, or -1 if `wc->qp` is another QP."""
    status: WcStatus
    vendor_err: int
    opcode: int
    byte_len: int
    src_qp: int
    wc_flags: int
    pkey_index: int
    tag: int
    """The tag of the payload that arrived, or NO_TAG."""
    ex: int
    """`imm_data` or `invalidate_rkey`, as `wc_flags` says."""

    @classmethod
    def parse(cls, fields: list[int]) -> Self:
        """Converts an entry of a reply's `wcs`."""
        return cls(fields[0], fields[1], WcStatus(fields[2]), *fields[3:])
