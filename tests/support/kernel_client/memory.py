# SPDX-License-Identifier: GPL-2.0
"""Memory for fast registration, and the requests that name it."""

from dataclasses import dataclass
from typing import Any, Self

from .client import Client
from .verbs import (
    SEND_SIGNALED,
    WR_LOCAL_INV,
    WR_RDMA_READ,
    WR_RDMA_WRITE,
    WR_RDMA_WRITE_WITH_IMM,
    WR_REG_MR,
    Access,
    RcSend,
    Sge,
)

PAGE = 4096
_TAG = 0xFF
"""The part of a key that its owner chooses."""


class Region:
    """Zeroed memory that starts `offset` bytes into the first of its pages."""

    def __init__(
        self, client: Client, length: int = PAGE, offset: int = 0, page_size: int = PAGE
    ) -> None:
        self.client = client
        self.id = next(client.ids)
        self.pages = -(-(offset + length) // page_size)
        client.call("region", region=self.id, len=length, offset=offset, page_size=page_size)

    def fill(self, tag: int, at: int = 0, length: int = 64) -> None:
        """Writes a payload."""
        self.client.call("fill", region=self.id, tag=tag, at=at, len=length)

    def tag(self, at: int = 0, length: int = 64) -> int:
        """Returns the tag of an intact payload, or -1."""
        return int(self.client.call("check", region=self.id, at=at, len=length)["tag"])

    def holds_only(self, tag: int, at: int = 0, length: int = 64) -> bool:
        """Whether it has that payload, and nothing else in any of its pages."""
        reply = self.client.call("check", region=self.id, at=at, len=length)
        return bool(reply["tag"] == tag and reply["rest_blank"])

    def is_blank(self) -> bool:
        """Whether nothing has been written."""
        return self.holds_only(-1, length=0)


@dataclass
class Remote:
    """Memory as a peer names it. `more` is for the other fields of a request."""

    address: int
    rkey: int

    def write(self, id: int, at: int = 0, **more: Any) -> RcSend:
        """Returns a WRITE, with an immediate if one is given."""
        opcode = WR_RDMA_WRITE_WITH_IMM if "immediate" in more else WR_RDMA_WRITE
        return RcSend(id, opcode=opcode, address=self.address + at, key=self.rkey, **more)

    def read(self, id: int, at: int = 0, **more: Any) -> RcSend:
        """Returns a READ."""
        return RcSend(id, opcode=WR_RDMA_READ, address=self.address + at, key=self.rkey, **more)


class Mr(Remote):
    """An MR for fast registration."""

    def __init__(self, client: Client, pages: int = 1, **more: int) -> None:
        self.client = client
        self.id = next(client.ids)
        created = client.call("mr", mr=self.id, pages=pages, **more)
        self.lkey: int = created["lkey"]
        self.length = 0
        super().__init__(0, created["rkey"])

    @classmethod
    def over(cls, region: Region) -> Self:
        """Returns one that is mapped to a region, and not yet registered."""
        mr = cls(region.client, region.pages)
        mr.map(region)
        return mr

    def map(self, region: Region, shift: int = 0) -> int:
        """Maps a region, adds `shift` to its address, and returns how many pages were taken."""
        reply = self.client.call("map", mr=self.id, region=region.id, shift=shift)
        self.address, self.length = reply["address"], reply["len"]
        return int(reply["ret"])

    def register(self, id: int, flags: int = SEND_SIGNALED, access: int = Access.ALL) -> RcSend:
        """Moves on to the next key, and returns the request that registers it."""
        tag = (self.rkey + 1) & _TAG
        self.lkey, self.rkey = self.lkey & ~_TAG | tag, self.rkey & ~_TAG | tag
        fields: dict[str, Any] = {"mr": self.id, "key": self.rkey, "access": access}
        return RcSend(id, flags=flags, opcode=WR_REG_MR, length=0, sges=0, **fields)

    def invalidate(self, id: int, flags: int = SEND_SIGNALED) -> RcSend:
        """Returns the request that invalidates its present key."""
        return RcSend(id, flags=flags, opcode=WR_LOCAL_INV, length=0, sges=0, key=self.rkey)

    def sge(self, at: int = 0) -> Sge:
        """Returns what makes it the buffer of a request."""
        return Sge(address=self.address + at, key=self.lkey)

    def destroy(self) -> None:
        """Destroys it."""
        self.client.call("destroy_mr", mr=self.id)
