# SPDX-License-Identifier: GPL-2.0
"""The three framings of a uverbs request: `write`, extended `write` and `ioctl`."""

import struct
from enum import IntEnum

from .process import Process, Udata

_EXTENDED = 1 << 31
_VERBS_IOCTL = 0xC0181B01
_DRIVER_MANA = 20


class Verb(IntEnum):
    """The commands of <rdma/ib_user_verbs.h>."""

    GET_CONTEXT = 0
    QUERY_PORT = 2
    ALLOC_PD = 3
    DEALLOC_PD = 4
    REG_MR = 9
    DEREG_MR = 13
    ALLOC_MW = 14
    DEALLOC_MW = 16
    CREATE_COMP_CHANNEL = 17
    CREATE_CQ = 18
    DESTROY_CQ = 20
    CREATE_QP = 24
    QUERY_QP = 25
    MODIFY_QP = 26
    DESTROY_QP = 27
    QUERY_DEVICE_EX = _EXTENDED | 1
    CREATE_QP_EX = _EXTENDED | 24
    CREATE_WQ = _EXTENDED | 52
    DESTROY_WQ = _EXTENDED | 54
    CREATE_TABLE = _EXTENDED | 55
    DESTROY_TABLE = _EXTENDED | 56


class Channel:
    """An open uverbs file."""

    def __init__(self, process: Process, path: str) -> None:
        self.process = process
        self.fd = process.open(path)

    def write(
        self, verb: Verb, core: bytes, core_room: int = 0, request: bytes = b"", room: int = 0
    ) -> tuple[bytes, bytes]:
        """Sends the core's and the driver's part of a request, and returns both responses."""
        process = self.process
        udata, process.udata = process.udata, Udata()
        word = 8 if verb & _EXTENDED else 4
        request = udata.edit(request)
        request = request[: len(request) // word * word]
        room = (room if udata.room is None else udata.room) // word * word
        response = {
            None: process.output,
            "driver": process.unwritable - core_room,
            "all": process.unwritable,
        }[udata.unwritable]
        fetch = (response, 0 if udata.at else min(core_room + room, process.unwritable - response))
        response = udata.at or response

        if verb & _EXTENDED:
            sizes = [size // word for size in (len(core), core_room, len(request), room)]
            address = response if core_room + room else 0
            data = struct.pack("IHHQHH4x", verb, *sizes[:2], address, *sizes[2:]) + core + request
        else:
            body = (struct.pack("Q", response) if core_room else b"") + core + request
            data = struct.pack("IHH", verb, 2 + len(body) // word, (core_room + room) // word)
            data += body
        _, answer = process.exchange(
            "write", self.fd, process.input, len(data), data=data, fetch=fetch
        )
        return answer[:core_room], answer[core_room:]

    def ioctl(self, kind: int, method: int, *attributes: tuple[int, int]) -> int:
        """Calls a method with a length and a value for each attribute. Returns the first one."""
        process, count = self.process, len(attributes)
        data = struct.pack("4H8xI4x", 24 + 16 * count, kind, method, count, _DRIVER_MANA)
        for index, (length, value) in enumerate(attributes):
            data += struct.pack("3H2xQ", index, length, 1, value)
        process.call("ioctl", self.fd, _VERBS_IOCTL, process.input, data=data)
        return int.from_bytes(process.get(process.input + 32, 4), "little")
