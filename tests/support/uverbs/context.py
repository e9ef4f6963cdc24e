# SPDX-License-Identifier: GPL-2.0
"""Builds the request of each verb.

The core's structures are in <rdma/ib_user_verbs.h> and <rdma/ib_user_ioctl_cmds.h>, and the
driver's are in <rdma/mana-abi.h>.
"""

import mmap
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import IPv6Address

from harness.guest import NETDEV, Guest
from tests.support.mana import ETHERNET, PAGE, RNIC
from tests.support.verbs import MTU_1024, Access, QpAttr, QpState, QpType

from .channel import Channel, Verb
from .process import Process

RSS_KEY = bytes(range(1, 41))
HOP_LIMIT = 64
ROLLBACK_TRAILER = 16
"""The bytes that follow the send ring of an RC QP."""

RC_ATTR_MASKS = {
    QpState.INIT: QpAttr.STATE | QpAttr.ACCESS_FLAGS | QpAttr.PKEY_INDEX | QpAttr.PORT,
    QpState.RTR: (QpAttr.STATE | QpAttr.AV | QpAttr.PATH_MTU | QpAttr.RQ_PSN)
    | (QpAttr.MIN_RNR_TIMER | QpAttr.MAX_DEST_RD_ATOMIC | QpAttr.DEST_QPN),
    QpState.RTS: (QpAttr.STATE | QpAttr.TIMEOUT | QpAttr.RETRY_CNT | QpAttr.RNR_RETRY)
    | (QpAttr.MAX_QP_RD_ATOMIC | QpAttr.SQ_PSN),
}
"""The attributes that an RC QP needs to enter each state."""

_OBJECT_MR, _OBJECT_DM = 7, 14
_METHOD_DM_MR_REG, _METHOD_REG_DMABUF_MR = 0, 4
_METHOD_DM_ALLOC, _METHOD_DM_FREE = 0, 1
_NEW_HANDLE = (0, 0)
"""The first attribute of a method that creates an object."""
_CREATE_QP_MASK_IND_TABLE = 1
_RX_HASH_FUNC_TOEPLITZ = 1


@dataclass
class UObject:
    """An object that a verb has created."""

    handle: int
    destroy: Callable[[], object]
    response: bytes = b""
    """The driver's part of the response."""
    cqe: int = 0
    """For a CQ, the size that the kernel reported."""

    @property
    def response_words(self) -> list[int]:
        return [word for (word,) in struct.iter_unpack("I", self.response)]


class Qp(UObject):
    """A queue pair. `cap` has the fields of `struct ibv_qp_cap` that the kernel reported."""

    def __init__(self, context: "Context", core: bytes, response: bytes) -> None:
        handle, self.qpn, *self.cap = struct.unpack_from("7I", core)
        self._context = context
        super().__init__(handle, context.destroyer(Verb.DESTROY_QP, handle), response)

    def modify(self, state: QpState, attr_mask: int | None = None, traffic_class: int = 0) -> None:
        """Moves an RC QP to `state`. In RTR, the QP is connected to itself."""
        context = self._context
        if attr_mask is None:
            attr_mask = RC_ATTR_MASKS.get(state, QpAttr.STATE)
        dgid = IPv6Address(f"::ffff:{context.process.guest.address}").packed
        sgid_index = context.gid_index if state == QpState.RTR else 0
        is_global = port_num = rd_atomic = 1
        min_rnr_timer, timeout, retries = 12, 14, 7

        # struct ib_uverbs_modify_qp, with an empty alt_dest.
        dest = (dgid, sgid_index, HOP_LIMIT, traffic_class, is_global, port_num)
        request = struct.pack("16s8x3B3x2B32x", *dest)
        request += struct.pack("II12xI8x", self.handle, attr_mask, self.qpn)
        request += struct.pack("BxB2x2B", state, MTU_1024, rd_atomic, rd_atomic)
        request += struct.pack("5B4x", min_rnr_timer, port_num, timeout, retries, retries)
        context.channel.write(Verb.MODIFY_QP, request)

    def query(self) -> bytes:
        """Returns a `struct ib_uverbs_query_qp_resp`."""
        request = struct.pack("II", self.handle, QpAttr.STATE)
        return self._context.channel.write(Verb.QUERY_QP, request, core_outlen=128)[0]


class Context:
    """A uverbs context. Tests post no work through it, so all its queues can share `memory`."""

    def __init__(self, process: Process, device: str, *, allocate: bool = True) -> None:
        """Opens the device's file and, with `allocate`, sends GET_CONTEXT."""
        self.process = process
        self.device = device
        self.memory = process.map(64 * PAGE)
        self.channel = Channel(process, _device_file(process, device))
        self._gid_index: int | None = None
        if allocate:
            self.allocate()

    def allocate(self) -> UObject:
        """Sends GET_CONTEXT. Destroying the result reopens the file, so this can be repeated."""
        core, response = self.channel.write(Verb.GET_CONTEXT, b"", core_outlen=8, outlen=8)
        (self.async_fd,) = struct.unpack_from("I", core)
        return UObject(0, self._reopen, response)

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
        """Maps the doorbell page, and returns its address."""
        return self.process.map(length, mmap.PROT_WRITE, flags, self.channel.fd, offset)

    def pd(self) -> UObject:
        written = self.channel.write(Verb.ALLOC_PD, b"", core_outlen=4, request=bytes(8), outlen=8)
        return self._created(*written, Verb.DEALLOC_PD)

    def mr(
        self,
        pd: UObject,
        length: int = PAGE,
        address: int | None = None,
        iova: int | None = None,
        access: int = Access.LOCAL_WRITE,
    ) -> UObject:
        address = self.memory if address is None else address
        iova = address if iova is None else iova
        core = struct.pack("QQQII", address, length, iova, pd.handle, access)
        return self._created(*self.channel.write(Verb.REG_MR, core, core_outlen=12), Verb.DEREG_MR)

    def dma_buf_mr(self, pd: UObject, fd: int, length: int, offset: int = 0) -> UObject:
        iova = offset
        attrs = [(0, pd.handle), (8, offset), (8, length), (8, iova), (4, fd)]
        return self._ioctl_mr(_METHOD_REG_DMABUF_MR, *attrs, (4, Access.LOCAL_WRITE))

    def mw(self, pd: UObject, mw_type: int = 1) -> UObject:
        core = struct.pack("IB3x", pd.handle, mw_type)
        written = self.channel.write(Verb.ALLOC_MW, core, core_outlen=8)
        return self._created(*written, Verb.DEALLOC_MW)

    def dm(self, length: int = PAGE, alignment: int = 0) -> UObject:
        ioctl = self.channel.ioctl
        handle = ioctl(_OBJECT_DM, _METHOD_DM_ALLOC, _NEW_HANDLE, (8, length), (4, alignment))
        return UObject(handle, lambda: ioctl(_OBJECT_DM, _METHOD_DM_FREE, (0, handle)))

    def dm_mr(self, pd: UObject, dm: UObject, length: int = PAGE, offset: int = 0) -> UObject:
        attrs = [(8, offset), (8, length), (0, pd.handle), (4, Access.ZERO_BASED), (0, dm.handle)]
        return self._ioctl_mr(_METHOD_DM_MR_REG, *attrs)

    def completion_channel(self) -> int:
        """Returns a file descriptor from which each completion event reads as 8 bytes."""
        core, _ = self.channel.write(Verb.CREATE_COMP_CHANNEL, b"", core_outlen=4)
        return int.from_bytes(core, "little")

    def cq(
        self, cqe: int = 64, address: int | None = None, comp_vector: int = 0, channel: int = -1
    ) -> UObject:
        core = struct.pack("8xIIi4x", cqe, comp_vector, channel)
        request = struct.pack("Q8x", address or self.memory)  # struct mana_ib_create_cq
        core, response = self.channel.write(Verb.CREATE_CQ, core, 8, request, outlen=8)
        handle, cqe = struct.unpack("II", core)
        return UObject(handle, self.destroyer(Verb.DESTROY_CQ, handle), response, cqe)

    def qp(
        self,
        pd: UObject,
        cq: UObject,
        qp_type: QpType = QpType.RC,
        *,
        cap: Sequence[int] = (8, 8, 1, 1),
        sq_size: int = PAGE,
        address: int | None = None,
        port: int = 1,
        table: UObject | None = None,
    ) -> Qp:
        """`cap` has the fields of `struct ibv_qp_cap`, and `sq_size` is the send ring's bytes."""
        address = address or self.memory
        if qp_type == QpType.RAW_PACKET:  # struct mana_ib_create_qp
            request = struct.pack("QII", address, sq_size, port)
        elif qp_type == QpType.UC:  # struct mana_ib_create_uc_qp
            request = struct.pack("3Q3I4x", *[address] * 3, sq_size, PAGE, PAGE)
        else:  # struct mana_ib_create_rc_qp
            sizes = min(sq_size + ROLLBACK_TRAILER, 2**32 - 1), PAGE, PAGE, PAGE
            request = struct.pack("4Q4I", *[address] * 4, *sizes)
        return self._qp(pd, cq, qp_type, cap, table, request, outlen=16)

    def rss_qp(
        self, pd: UObject, table: UObject, *, port: int = 1, key_length: int = len(RSS_KEY)
    ) -> Qp:
        # struct mana_ib_create_qp_rss
        request = struct.pack("8xB7xI40sI", _RX_HASH_FUNC_TOEPLITZ, key_length, RSS_KEY, port)
        outlen = struct.calcsize("Q" + "II" * 64)  # struct mana_ib_create_qp_rss_resp
        return self._qp(pd, None, QpType.RAW_PACKET, (0, 0, 0, 0), table, request, outlen)

    def wq(self, pd: UObject, cq: UObject) -> UObject:
        max_wr, max_sge = 8, 1
        core = struct.pack("16x4I8x", pd.handle, cq.handle, max_wr, max_sge)
        request = struct.pack("QI4x", self.memory, PAGE)  # struct mana_ib_create_wq
        core, response = self.channel.write(Verb.CREATE_WQ, core, core_outlen=24, request=request)
        return self._created(core[8:], response, Verb.DESTROY_WQ)

    def table(self, wqs: Sequence[UObject]) -> UObject:
        """Creates an indirection table. The number of WQs must be a power of two."""
        core = struct.pack(f"4xI{len(wqs)}I0Q", len(wqs).bit_length() - 1, *(w.handle for w in wqs))
        core, response = self.channel.write(Verb.CREATE_RWQ_IND_TBL, core, core_outlen=16)
        return self._created(core[8:], response, Verb.DESTROY_RWQ_IND_TBL)

    def destroyer(self, verb: Verb, handle: int) -> Callable[[], object]:
        """Returns a function that sends the destroy request `verb` for `handle`."""
        layout, core_outlen = {
            Verb.DESTROY_CQ: ("I4x", 8),
            Verb.DESTROY_QP: ("I4x", 4),
            Verb.DESTROY_WQ: ("4xI", 16),
            Verb.DESTROY_RWQ_IND_TBL: ("4xI", 0),
        }.get(verb, ("I", 0))
        return lambda: self.channel.write(verb, struct.pack(layout, handle), core_outlen)

    def _created(self, core: bytes, response: bytes, destroy: Verb) -> UObject:
        """Returns the object whose handle is at the start of `core`."""
        (handle,) = struct.unpack_from("I", core)
        return UObject(handle, self.destroyer(destroy, handle), response)

    def _ioctl_mr(self, method: int, *attrs: tuple[int, int]) -> UObject:
        lkey = rkey = (4, self.process.output)
        handle = self.channel.ioctl(_OBJECT_MR, method, _NEW_HANDLE, *attrs, lkey, rkey)
        return UObject(handle, self.destroyer(Verb.DEREG_MR, handle))

    def _qp(
        self,
        pd: UObject,
        cq: UObject | None,
        qp_type: QpType,
        cap: Sequence[int],
        table: UObject | None,
        request: bytes,
        outlen: int,
    ) -> Qp:
        cqs = [cq.handle if cq else 0] * 2
        cap_with_inline = (*cap, 0)[:5]
        core = struct.pack("8x3I4x5IxB2x", pd.handle, *cqs, *cap_with_inline, qp_type)
        if not table:
            return Qp(self, *self.channel.write(Verb.CREATE_QP, core, 32, request, outlen))
        core += struct.pack("I4xI4x", _CREATE_QP_MASK_IND_TABLE, table.handle)
        return Qp(self, *self.channel.write(Verb.CREATE_QP_EX, core, 40, request, outlen))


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
def open_rnic(guest: Guest) -> Iterator[Context]:
    """Yields a context on mana_0, in a new process."""
    with Process(guest) as process:
        yield Context(process, RNIC)


@contextmanager
def netdev_down(guest: Guest) -> Iterator[None]:
    """Keeps the netdev down during the block, so that raw packet QPs can use its port."""
    guest.run(f"ip link set {NETDEV} down")
    yield
    guest.start_network().wait()
    guest.wait_for_port()


@contextmanager
def open_ethernet(guest: Guest) -> Iterator[Context]:
    """Yields a context on manae_0, in a new process, while the netdev is down."""
    with netdev_down(guest), Process(guest) as process:
        yield Context(process, ETHERNET)
