# SPDX-License-Identifier: GPL-2.0
"""The extended request for a process's RC QP, which no released rdma-core sends."""

import struct

from tests.support.mana import PAGE
from tests.support.uverbs import Context, Qp, Udata, UObject
from tests.support.uverbs.context import ROLLBACK_TRAILER

FIXED_SIZE, WITH_MMQ = 1, 2
"""Bits of the request's `comp_mask`."""
SUPPORTS_SHORT_PDN, SUPPORTS_EXTENDED_REQUEST, SUPPORTS_SQ_POW2 = 1, 2, 4
"""Bits of `comp_mask` in the response to GET_CONTEXT."""


def extended_qp(
    context: Context,
    parents: tuple[UObject, UObject],
    comp_mask: int,
    *,
    mmq: tuple[int, int] | None = None,
    max_send_sge: int = 1,
    trailer: bool = True,
) -> Qp:
    """Creates an RC QP. `parents` are its PD and CQ, and `mmq` is an address and a size."""
    extension = struct.pack("QII", *(mmq or (context.memory, PAGE)), comp_mask)
    context.process.udata = Udata(lambda request: request + extension, outlen=24)
    sq_size = PAGE if trailer else PAGE - ROLLBACK_TRAILER
    return context.qp(*parents, cap=(8, 8, max_send_sge, 1), sq_size=sq_size)
