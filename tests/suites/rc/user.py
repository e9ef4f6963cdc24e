# SPDX-License-Identifier: GPL-2.0
"""The extended request for a process's RC QP, which no released rdma-core sends."""

import struct

from tests.support.uverbs import PAGE, Context, Object, Qp, Udata

FIXED_SIZE, WITH_MMQ = 1, 2
"""Options of the request."""
SHORT_PD_NUMBERS, EXTENDED_REQUEST, NO_TRAILER = 1, 2, 4
"""Bits of a new context's response."""
TRAILER = 16


def extended_qp(
    context: Context,
    parents: tuple[Object, Object],
    options: int,
    *,
    mmq: tuple[int, int] | None = None,
    send_sges: int = 1,
    trailer: bool = True,
) -> Qp:
    """Creates a QP in a PD and on a CQ. `mmq` is an address and a size."""
    extension = struct.pack("QII", *(mmq or (context.memory, PAGE)), options)
    context.process.udata = Udata(lambda request: request + extension, room=24)
    ring = PAGE if trailer else PAGE - TRAILER
    return context.qp(*parents, capacities=(8, 8, send_sges, 1), ring=ring)
