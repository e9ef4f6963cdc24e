# SPDX-License-Identifier: GPL-2.0
"""The verbs. The driver's structures are those of <rdma/mana-abi.h>."""

import mmap
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from ipaddress import IPv6Address

from harness.guest import NETDEV, Guest

from .channel import Channel, Verb
from .process import PAGE, Process

RSS_KEY = bytes(range(1, 41))

_MR, _DM = 7, 14
"""Kinds of object, for `ioctl`."""
_ROLLBACK_TRAILER = 16
"""Follows the send ring of an RC QP."""


class Access(IntFlag):
    LOCAL_WRITE = 1
    REMOTE_WRITE = 2
    REMOTE_READ = 4
    ZERO_BASED = 1 << 5
    RELAXED_ORDERING = 1 << 20


class QpType(IntEnum):
    RC = 2
    UC = 3
    UD = 4
    RAW = 8


class State(IntEnum):
    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    ERR = 6


@dataclass
class Object:
    """Something that a verb has created."""

    handle: int
    destroy: Callable[[], object]
    response: bytes = b""
    """The driver's part."""
    size: int = 0
    """The entries of a CQ, as reported."""

    @property
    def ids(self) -> list[int]:
        """The driver's response, as 32-bit words."""
        return [word for (word,) in struct.iter_unpack("I", self.response)]


class Qp(Object):
    """A queue pair."""

    RC_MASKS = {  # noqa: RUF012
        State.INIT: 0x39,
        State.RTR: 0x129181,
        State.RTS: 0x12E01,
    }
    """The attributes that an RC QP needs on its way to each state."""

    def __init__(self, context: "Context", core: bytes, response: bytes) -> None:
        handle, self.number, *self.capacities = struct.unpack_from("7I", core)
        self._context = context
        super().__init__(handle, context.destroyer(Verb.DESTROY_QP, handle), response)

    def modify(self, state: State, mask: int | None = None, traffic_class: int = 0) -> None:
        """Moves an RC QP to `state`. It is connected to itself."""
        context = self._context
        gid = IPv6Address(f"::ffff:{context.process.guest.address}").packed
        index = context.gid_index if state == State.RTR else 0
        path = struct.pack("16s8x8B", gid, index, 64, traffic_class, 0, 0, 0, 1, 1)
        mask = self.RC_MASKS.get(state, 1) if mask is None else mask
        attributes = struct.pack("II12xI8x", self.handle, mask, self.number)
        attributes += struct.pack("BxB2x7B4x", state, 3, 1, 1, 12, 1, 14, 7, 7)
        context.channel.write(Verb.MODIFY_QP, path + bytes(32) + attributes)

    def query(self) -> bytes:
        """Returns a `struct ib_uverbs_query_qp_resp`."""
        return self._context.channel.write(Verb.QUERY_QP, struct.pack("II", self.handle, 1), 128)[0]


class Context:
    """A process's opening of a device. No work is posted, so all queues share their memory."""

    def __init__(self, process: Process, device: str, *, start: bool = True) -> None:
        self.process = process
        self.device = device
        self.memory = process.map(64 * PAGE)
        self.channel = Channel(process, _device_file(process, device))
        self._gid_index: int | None = None
        if start:
            self.start()

    def start(self) -> Object:
        """Allocates the context in the kernel. Destroying that leaves this ready for another."""
        core, response = self.channel.write(Verb.GET_CONTEXT, b"", 8, room=8)
        (self.async_fd,) = struct.unpack_from("I", core)
        return Object(0, self._reopen, response)

    def _reopen(self) -> None:
        self.process.call("close", self.channel.fd)
        self.process.call("close", self.async_fd)
        self.channel = Channel(self.process, _device_file(self.process, self.device))

    @property
    def gid_index(self) -> int:
        """The index of the GID of the guest's IPv4 address."""
        if self._gid_index is None:
            self._gid_index = self.process.guest.gid_index()
        return self._gid_index

    def doorbell(self, length: int = PAGE, offset: int = 0, flags: int = mmap.MAP_SHARED) -> int:
        """Maps the doorbell page."""
        return self.process.map(length, mmap.PROT_WRITE, flags, self.channel.fd, offset)

    def pd(self) -> Object:
        return self._create(Verb.ALLOC_PD, b"", 4, Verb.DEALLOC_PD, bytes(8), 8)

    def mr(
        self,
        pd: Object,
        length: int = PAGE,
        address: int | None = None,
        iova: int | None = None,
        access: int = Access.LOCAL_WRITE,
    ) -> Object:
        address = self.memory if address is None else address
        iova = address if iova is None else iova
        core = struct.pack("QQQII", address, length, iova, pd.handle, access)
        return self._create(Verb.REG_MR, core, 12, Verb.DEREG_MR)

    def dma_buf_mr(self, pd: Object, fd: int, length: int, offset: int = 0) -> Object:
        keys = [(4, self.process.output)] * 2
        where = [(8, offset), (8, length), (8, offset), (4, fd), (4, Access.LOCAL_WRITE)]
        handle = self.channel.ioctl(_MR, 4, (0, 0), (0, pd.handle), *where, *keys)
        return Object(handle, self.destroyer(Verb.DEREG_MR, handle))

    def mw(self, pd: Object, kind: int = 1) -> Object:
        core = struct.pack("IB3x", pd.handle, kind)
        return self._create(Verb.ALLOC_MW, core, 8, Verb.DEALLOC_MW)

    def dm(self, length: int = PAGE, alignment: int = 0) -> Object:
        handle = self.channel.ioctl(_DM, 0, (0, 0), (8, length), (4, alignment))
        return Object(handle, lambda: self.channel.ioctl(_DM, 1, (0, handle)))

    def dm_mr(self, pd: Object, dm: Object, length: int = PAGE, offset: int = 0) -> Object:
        keys = [(4, self.process.output)] * 2
        where = [(8, offset), (8, length), (0, pd.handle), (4, Access.ZERO_BASED), (0, dm.handle)]
        handle = self.channel.ioctl(_MR, 0, (0, 0), *where, *keys)
        return Object(handle, self.destroyer(Verb.DEREG_MR, handle))

    def completion_channel(self) -> int:
        """Returns a file descriptor that has 8 bytes for each event of its CQs."""
        return struct.unpack("I", self.channel.write(Verb.CREATE_COMP_CHANNEL, b"", 4)[0])[0]

    def cq(
        self, entries: int = 64, address: int | None = None, vector: int = 0, events: int = -1
    ) -> Object:
        core = struct.pack("8xIIi4x", entries, vector, events)
        request = struct.pack("Q8x", address or self.memory)
        core, response = self.channel.write(Verb.CREATE_CQ, core, 8, request, 8)
        handle, size = struct.unpack("II", core)
        return Object(handle, self.destroyer(Verb.DESTROY_CQ, handle), response, size)

    def qp(
        self,
        pd: Object,
        cq: Object,
        kind: QpType = QpType.RC,
        *,
        capacities: Sequence[int] = (8, 8, 1, 1),
        ring: int = PAGE,
        address: int | None = None,
        port: int = 1,
        table: Object | None = None,
    ) -> Qp:
        """`capacities` are those of `struct ibv_qp_cap`. `ring` sizes the send ring."""
        address = address or self.memory
        if kind == QpType.RAW:
            request = struct.pack("QII", address, ring, port)
        elif kind == QpType.UC:
            request = struct.pack("3Q3I4x", *[address] * 3, ring, PAGE, PAGE)
        else:
            sizes = min(ring + _ROLLBACK_TRAILER, 2**32 - 1), PAGE, PAGE, PAGE
            request = struct.pack("4Q4I", *[address] * 4, *sizes)
        return self._qp(pd, cq, kind, capacities, table, request, 16)

    def rss_qp(
        self, pd: Object, table: Object, *, port: int = 1, key_length: int = len(RSS_KEY)
    ) -> Qp:
        request = struct.pack("QB7xI40sI", 0, 1, key_length, RSS_KEY, port)
        return self._qp(pd, None, QpType.RAW, (0, 0, 0, 0), table, request, 8 + 64 * 8)

    def wq(self, pd: Object, cq: Object, requests: int = 8, ring: int = PAGE) -> Object:
        core = struct.pack("16x4I8x", pd.handle, cq.handle, requests, 1)
        request = struct.pack("QI4x", self.memory, ring)
        core, response = self.channel.write(Verb.CREATE_WQ, core, 24, request)
        (handle,) = struct.unpack_from("I", core, 8)
        return Object(handle, self.destroyer(Verb.DESTROY_WQ, handle), response)

    def table(self, wqs: Sequence[Object]) -> Object:
        """An indirection table. The number of WQs is a power of two."""
        core = struct.pack(f"4xI{len(wqs)}I0Q", len(wqs).bit_length() - 1, *(w.handle for w in wqs))
        core, response = self.channel.write(Verb.CREATE_TABLE, core, 16)
        (handle,) = struct.unpack_from("I", core, 8)
        return Object(handle, self.destroyer(Verb.DESTROY_TABLE, handle), response)

    def destroyer(self, verb: Verb, handle: int) -> Callable[[], object]:
        """Returns a call of a destroy verb."""
        layout, room = {
            Verb.DESTROY_CQ: ("I4x", 8),
            Verb.DESTROY_QP: ("I4x", 4),
            Verb.DESTROY_WQ: ("4xI", 16),
            Verb.DESTROY_TABLE: ("4xI", 0),
        }.get(verb, ("I", 0))
        return lambda: self.channel.write(verb, struct.pack(layout, handle), room)

    def _create(
        self,
        verb: Verb,
        core: bytes,
        core_room: int,
        end: Verb,
        request: bytes = b"",
        room: int = 0,
    ) -> Object:
        core, response = self.channel.write(verb, core, core_room, request, room)
        (handle,) = struct.unpack_from("I", core)
        return Object(handle, self.destroyer(end, handle), response)

    def _qp(
        self,
        pd: Object,
        cq: Object | None,
        kind: QpType,
        capacities: Sequence[int],
        table: Object | None,
        request: bytes,
        room: int,
    ) -> Qp:
        cqs = [cq.handle if cq else 0] * 2
        with_inline = (*capacities, 0)[:5]
        core = struct.pack("8x3I4x5IxB2x", pd.handle, *cqs, *with_inline, kind)
        if not table:
            return Qp(self, *self.channel.write(Verb.CREATE_QP, core, 32, request, room))
        core += struct.pack("I4xI4x", 1, table.handle)
        return Qp(self, *self.channel.write(Verb.CREATE_QP_EX, core, 40, request, room))


def _device_file(process: Process, device: str) -> str:
    for index in range(4):
        try:
            name = process.read_file(f"/sys/class/infiniband_verbs/uverbs{index}/ibdev")
        except FileNotFoundError:
            continue
        if name.strip() == device:
            return f"/dev/infiniband/uverbs{index}"
    raise FileNotFoundError(device)


@contextmanager
def rnic(guest: Guest) -> Iterator[Context]:
    """A new process with a context on the RNIC."""
    with Process(guest) as process:
        yield Context(process, "mana_0")


@contextmanager
def free_port(guest: Guest) -> Iterator[None]:
    """Keeps the netdev down, which raw packet QPs need."""
    guest.run(f"ip link set {NETDEV} down")
    yield
    guest.start_network().wait()
    guest.wait_for_port()


@contextmanager
def ethernet(guest: Guest) -> Iterator[Context]:
    """A new process with a context on the Ethernet function, whose port is free meanwhile."""
    with free_port(guest), Process(guest) as process:
        yield Context(process, "manae_0")
