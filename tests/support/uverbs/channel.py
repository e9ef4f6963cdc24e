# SPDX-License-Identifier: GPL-2.0
"""Sends a uverbs request in any of its three formats: `write`, extended `write` and `ioctl`."""

import struct
from enum import IntEnum

from .process import Process, Udata

_EXTENDED = 1 << 31
_VERBS_IOCTL = 0xC0181B01
_DRIVER_MANA = 20
_ATTR_F_MANDATORY = 1
# The sizes of struct ib_uverbs_ioctl_hdr and struct ib_uverbs_attr, and the offset of its `data`.
_HEADER_SIZE, _ATTR_SIZE, _ATTR_DATA = 24, 16, 8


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
    CREATE_RWQ_IND_TBL = _EXTENDED | 55
    DESTROY_RWQ_IND_TBL = _EXTENDED | 56


class Channel:
    """An open uverbs file."""

    def __init__(self, process: Process, path: str) -> None:
        self.process = process
        self.fd = process.open(path)

    def write(
        self, verb: Verb, core: bytes, core_outlen: int = 0, request: bytes = b"", outlen: int = 0
    ) -> tuple[bytes, bytes]:
        """Sends a request, and returns the core's and the driver's part of the response.

        `core` and `request` are the core's and the driver's part of the request. `core_outlen` and
        `outlen` are the sizes of their response buffers.
        """
        process = self.process
        udata, process.udata = process.udata, Udata()
        word = 8 if verb & _EXTENDED else 4
        request = udata.edit(request)
        request = request[: len(request) // word * word]
        outlen = (outlen if udata.outlen is None else udata.outlen) // word * word
        response = {
            None: process.output,
            "driver": process.unwritable - core_outlen,
            "all": process.unwritable,
        }[udata.unwritable]
        fetch = (
            response,
            0 if udata.at else min(core_outlen + outlen, process.unwritable - response),
        )
        response = udata.at or response

        if verb & _EXTENDED:
            sizes = [size // word for size in (len(core), core_outlen, len(request), outlen)]
            address = response if core_outlen + outlen else 0
            data = struct.pack("IHHQHH4x", verb, *sizes[:2], address, *sizes[2:]) + core + request
        else:
            body = (struct.pack("Q", response) if core_outlen else b"") + core + request
            data = struct.pack("IHH", verb, 2 + len(body) // word, (core_outlen + outlen) // word)
            data += body
        _, responses = process.exchange(
            "write", self.fd, process.input, len(data), data=data, fetch=fetch
        )
        return responses[:core_outlen], responses[core_outlen:]

    def ioctl(self, object_id: int, method: int, *attributes: tuple[int, int]) -> int:
        """Calls a method, and returns the value of its first attribute, which is a handle.

        Each attribute is a length and a value. Attribute ids count from 0.
        """
        process, count = self.process, len(attributes)
        size = _HEADER_SIZE + _ATTR_SIZE * count
        data = struct.pack("4H8xI4x", size, object_id, method, count, _DRIVER_MANA)
        for index, (length, value) in enumerate(attributes):
            data += struct.pack("3H2xQ", index, length, _ATTR_F_MANDATORY, value)
        process.call("ioctl", self.fd, _VERBS_IOCTL, process.input, data=data)
        return int.from_bytes(process.get(process.input + _HEADER_SIZE + _ATTR_DATA, 4), "little")
