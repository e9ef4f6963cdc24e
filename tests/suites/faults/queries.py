# SPDX-License-Identifier: GPL-2.0
"""The attributes of a device and of its port, as a process gets them."""

import struct

from tests.support.uverbs import Context, Verb

LIMITS = {
    "max_qp": 52,
    "max_qp_wr": 56,
    "max_sge": 64,
    "max_sge_rd": 68,
    "max_cq": 72,
    "max_cqe": 76,
    "max_mr": 80,
    "max_pd": 84,
    "max_qp_rd_atom": 88,
    "max_res_rd_atom": 96,
    "max_qp_init_rd_atom": 100,
    "max_mw": 120,
}
"""The offsets of the limits in `struct ib_uverbs_ex_query_device_resp`. Each is an `int`."""


def device_attributes(context: Context) -> dict[str, int]:
    """Returns the `LIMITS` and the GUIDs."""
    response, _ = context.channel.write(Verb.QUERY_DEVICE_EX, bytes(8), 304)
    wide = {"node_guid": 8, "sys_image_guid": 16}
    return {
        name: struct.unpack_from(layout, response, offset)[0]
        for layout, offsets in (("i", LIMITS), ("Q", wide))
        for name, offset in offsets.items()
    }


def port_attributes(context: Context) -> dict[str, int]:
    """Returns `max_msg_sz` and `active_mtu` of the first port."""
    response, _ = context.channel.write(Verb.QUERY_PORT, struct.pack("B7x", 1), 40)
    return {"max_msg_sz": struct.unpack_from("I", response, 4)[0], "active_mtu": response[28]}
