# SPDX-License-Identifier: GPL-2.0
"""Fast registration: buffers, MRs, and the work requests that use their keys."""

from dataclasses import dataclass
from typing import Any, Self

from tests.support import verbs
from tests.support.mana import PAGE
from tests.support.verbs import SEND_SIGNALED, Access

from .client import Client
from .work_requests import NO_TAG, RcSend, Sge

_CONSUMER_KEY_MASK = 0xFF
"""The byte of an lkey or rkey that `ib_update_fast_reg_key` changes."""


class SgBuffer:
    """Zeroed DMA memory with a scatterlist. It starts `offset` bytes into its first page."""

    def __init__(
        self, client: Client, length: int = PAGE, offset: int = 0, page_size: int = PAGE
    ) -> None:
        self.client = client
        self.id = next(client.ids)
        self.pages = -(-(offset + length) // page_size)
        layout = {"length": length, "offset": offset, "page_size": page_size}
        client.call("alloc_buffer", buffer=self.id, **layout)

    def fill(self, tag: int, offset: int = 0, length: int = 64) -> None:
        """Writes a payload with this tag."""
        self.client.call("fill_buffer", buffer=self.id, tag=tag, offset=offset, length=length)

    def tag(self, offset: int = 0, length: int = 64) -> int:
        """Returns the tag of the payload at `offset`, or NO_TAG."""
        reply = self.client.call("check_buffer", buffer=self.id, offset=offset, length=length)
        return int(reply["tag"])

    def holds_only(self, tag: int, offset: int = 0, length: int = 64) -> bool:
        """Whether this payload is at `offset`, and all other bytes of the pages are zero."""
        reply = self.client.call("check_buffer", buffer=self.id, offset=offset, length=length)
        return bool(reply["tag"] == tag and reply["rest_is_zero"])

    def is_zero(self) -> bool:
        return self.holds_only(NO_TAG, length=0)


@dataclass
class RemoteBuffer:
    """The target of RDMA READs and WRITEs. `fields` are further fields of the `RcSend`."""

    iova: int
    rkey: int

    def write(self, wr_id: int, offset: int = 0, **fields: Any) -> RcSend:
        """Returns an RDMA_WRITE request, or with `imm_data` an RDMA_WRITE_WITH_IMM."""
        opcode = verbs.WR_RDMA_WRITE_WITH_IMM if "imm_data" in fields else verbs.WR_RDMA_WRITE
        return self._request(wr_id, offset, opcode=opcode, **fields)

    def read(self, wr_id: int, offset: int = 0, **fields: Any) -> RcSend:
        """Returns an RDMA_READ request."""
        return self._request(wr_id, offset, opcode=verbs.WR_RDMA_READ, **fields)

    def _request(self, wr_id: int, offset: int, **fields: Any) -> RcSend:
        return RcSend(wr_id, remote_addr=self.iova + offset, rkey=self.rkey, **fields)


class Mr(RemoteBuffer):
    """An MR from `ib_alloc_mr`."""

    def __init__(self, client: Client, max_num_sg: int = 1, mr_type: int | None = None) -> None:
        self.client = client
        self.id = next(client.ids)
        created = client.call("alloc_mr", mr=self.id, max_num_sg=max_num_sg, mr_type=mr_type)
        self.lkey: int = created["lkey"]
        self.length = 0
        super().__init__(0, created["rkey"])

    @classmethod
    def mapped_to(cls, buffer: SgBuffer) -> Self:
        """Returns a new MR that is mapped to `buffer`, but not yet registered."""
        mr = cls(buffer.client, buffer.pages)
        mr.map(buffer)
        return mr

    def map(self, buffer: SgBuffer, iova_offset: int = 0) -> int:
        """Calls `ib_map_mr_sg`, and adds to the MR's iova. Returns the number of mapped pages."""
        reply = self.client.call("map_mr_sg", mr=self.id, buffer=buffer.id, iova_offset=iova_offset)
        self.iova, self.length = reply["iova"], reply["length"]
        return int(reply["ret"])

    def register(
        self, wr_id: int, send_flags: int = SEND_SIGNALED, access: int = Access.READ_WRITE
    ) -> RcSend:
        """Increments the MR's keys, and returns the REG_MR request for the new ones."""
        consumer_key = (self.rkey + 1) & _CONSUMER_KEY_MASK
        self.lkey = self.lkey & ~_CONSUMER_KEY_MASK | consumer_key
        self.rkey = self.rkey & ~_CONSUMER_KEY_MASK | consumer_key
        return self._key_request(wr_id, verbs.WR_REG_MR, send_flags, mr=self.id, access=access)

    def invalidate(self, wr_id: int, send_flags: int = SEND_SIGNALED) -> RcSend:
        """Returns the LOCAL_INV request for the MR's current key."""
        return self._key_request(wr_id, verbs.WR_LOCAL_INV, send_flags)

    def sge(self, offset: int = 0) -> Sge:
        """Returns the `sge` with which a request uses this MR as its local buffer."""
        return Sge(addr=self.iova + offset, lkey=self.lkey)

    def destroy(self) -> None:
        self.client.call("dereg_mr", mr=self.id)

    def _key_request(self, wr_id: int, opcode: int, send_flags: int, **fields: Any) -> RcSend:
        fields |= {"length": 0, "num_sge": 0, "rkey": self.rkey}
        return RcSend(wr_id, opcode=opcode, send_flags=send_flags, **fields)
