# SPDX-License-Identifier: GPL-2.0
"""The intended differences from the C driver. docs/compatibility.md gives the reason for each."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.support.verbs import QpAttr

from .compare import ABSENT, SENT, Difference

ANY = ".*"


@dataclass(frozen=True)
class Rule:
    """Matches a difference if each regular expression matches the whole field of its name."""

    workload: str
    place: str
    c: str
    rust: str

    def __call__(self, found: Difference) -> bool:
        return all(
            re.fullmatch(pattern, str(getattr(found, part))) for part, pattern in vars(self).items()
        )


_MASK_BITS = {"modify_qp.qkey": QpAttr.QKEY, "modify_qp.sq_psn": QpAttr.SQ_PSN}


def _is_outside_the_mask(found: Difference) -> bool:
    bit = _MASK_BITS.get(found.place, 0)
    return bool(bit) and not found.fields["mask"] & bit and found.rust == 0


def _refused(workloads: str, c: str, rust: str) -> list[Rule]:
    """The C driver fails with errno `c` after a command, and ours with `rust` without one."""
    return [Rule(workloads, "create|modify", c, rust), Rule(workloads, r"\w+", SENT, ABSENT)]


def _is_a_gsi_receive_twice_as_far(found: Difference) -> bool:
    is_position = Rule(_GSI_USERS, r"receive\.position", ANY, ANY)
    return is_position(found) and found.rust == 2 * found.c


_PROBES = "load|plain firmware|disassociation"
_GSI_USERS = f"{_PROBES}|MADs"
_WRONG_DEVICE = "RC on manae_0|raw QP on mana_0"
_REUSE = "reuse-wqs|reuse-cq"
_NO_GUID = "0000:0000:0000:0000"

DIFFERENCES: dict[str, list[Callable[[Difference], bool]]] = {
    "Unmasked attributes": [_is_outside_the_mask],
    "Activity id": [Rule(ANY, r"(create|destroy)_wq_object\.activity", r"[1-9]\d*", "0")],
    "UD send ring": [
        Rule(_PROBES, r"create_dma_region\.length", "8192", "16384"),
        Rule(_PROBES, r"create_dma_region\.(page_count|list_length)", "2", "4"),
        Rule(_PROBES, r"create_dma_region\.(size|bytes)", "80", "96"),
    ],
    "GSI receives": [
        Rule(_PROBES, r"create_ud_qp\.max_recv_sge", "1", "2"),
        Rule(_PROBES, r"create_dma_region\.length", "16384", "32768"),
        Rule(_PROBES, r"create_dma_region\.(page_count|list_length)", "4", "8"),
        Rule(_PROBES, r"create_dma_region\.(size|bytes)", "96", "128"),
        Rule(_GSI_USERS, r"receive\.lengths", r"\[296\]", r"\[296, 4096\]"),
        Rule(_GSI_USERS, r"receive\.bytes", "32", "48"),
        Rule(_GSI_USERS, r"receive\[4\]", "1", "2"),
        _is_a_gsi_receive_twice_as_far,
    ],
    "Reset before destroy": [
        Rule("plain firmware|disassociation|unload", "modify_qp", ABSENT, SENT)
    ],
    "Bad requests": [
        *_refused("WQs on one CQ", "EPROTO", "EINVAL"),
        Rule("WQs on one CQ", "violation", ".*cq_region 0x0 does not exist", ABSENT),
        Rule("too large a queue", "create", "EFAULT", "EINVAL"),
        # The regions that the WQ object would have used up are destroyed instead.
        Rule("too long a hash key", "(create|destroy)_wq_object", SENT, ABSENT),
        Rule("too long a hash key", "destroy_dma_region", ABSENT, SENT),
    ],
    "Wrong device": [
        *_refused(_WRONG_DEVICE, "EPROTO", "EOPNOTSUPP"),
        Rule(_WRONG_DEVICE, "violation", ANY, ABSENT),
    ],
    "Queue reuse": [
        Rule(_REUSE, "create", "EPROTO", "ok"),
        Rule(_REUSE, "violation", ".*_region 0x0 does not exist", ABSENT),
        Rule(_REUSE, r"create_wq_object\.(status|.q_region)", "0|29", r"\d+"),
        Rule(_REUSE, "create_dma_region|config_vport_rx|destroy_wq_object", ABSENT, SENT),
        Rule("reuse-cq", "destroy_dma_region", SENT, ABSENT),
    ],
    "Refused destroy": [Rule("refused destroy", "free type 1", "EPROTO", "ok")],
    "Kernel posts": [
        Rule("kernel posts", "a receive of 3 SGEs", "EINVAL", "ok"),
        Rule("kernel posts", "a receive too many", "EINVAL", "ENOMEM"),
    ],
    "Active MTU": [
        Rule("link MTUs", "active_mtu at 1024", "1024", "512"),
        Rule("link MTUs", "active_mtu at 4096", "4096", "2048"),
    ],
    "Attributes that were zero": [
        Rule(ANY, ".*sys_image_guid", f".*{_NO_GUID}", ".*0000:00ff:f[ef]00:0101"),
        Rule(ANY, ".*manae_0.node_guid", f".*{_NO_GUID}", ".*0000:00ff:ff00:0101"),
        Rule(ANY, r"ibv_devinfo manae_0/\d max_msg_sz", "0x0", hex(9014)),
        Rule(ANY, "ibv_devinfo mana_0 max_mw", "0", "65536"),
        Rule("CQ of manae?_0", "cqe", "0", "128"),
        Rule("CQ beyond max_cqe", "cqe", "0", "32768"),
    ],
    "Device attributes": [
        Rule(ANY, "ibv_devinfo mana_0 device_cap_flags(_ex)?", "0x0*1000", "0x0*1[cC]00"),
        Rule(ANY, "ibv_devinfo manae_0 device_cap_flags(_ex)?", "0x0*1000", "0x0*800"),
        Rule(ANY, "ibv_devinfo manae?_0 SYS_IMAGE_GUID", ABSENT, ""),
        Rule(ANY, "ibv_devinfo mana_0 PORT_ACTIVE_EVENT", ABSENT, ""),
        Rule(ANY, "ibv_devinfo manae_0 RC_RNR_NAK_GEN", "", ABSENT),
        Rule(ANY, "rdma dev manae?_0 caps", r"\['RC_RNR_NAK_GEN'\]", ".*SYS_IMAGE_GUID.*"),
        Rule(ANY, "ibv_devinfo manae_0 (max_sge_rd|max_ah|local_ca_ack_delay)", r"\d+", "0"),
        Rule(ANY, "ibv_devinfo manae_0 (max_rwq_indirection_tables|max_wq_type_rq)", "0", "1024"),
        Rule(ANY, "ibv_devinfo manae_0 max_rwq_indirection_table_size", "0", "64"),
        Rule(ANY, "ibv_devinfo manae_0 (supported_qp|SUPPORT_RAW_PACKET)", ABSENT, ""),
    ],
    "Ports of `manae_N`": [
        Rule(ANY, ".*manae_0/(ports/)?2[ /]state", ".*DOWN.*", ".*ACTIVE.*"),
        Rule(ANY, r".*manae_0/(ports/)?2[ /]phys\w*_state", "(?i).*disabled.*", "(?i).*link_?up.*"),
        Rule(
            ANY, r"ibv_devinfo manae_0/\d active_(width|speed)", "invalid .*", "(4X|25.0 Gbps) .*"
        ),
        Rule(ANY, r"sysfs infiniband/manae_0/ports/\d/rate", ABSENT, "100 Gb/sec .*"),
    ],
    "Counters of the driver": [
        Rule(ANY, r"(rdma statistic .* |sysfs .*/hw_counters/)driver_\w+( mode)?", ABSENT, ANY),
        Rule(
            ANY, r"sysfs infiniband/manae_0/ports/\d/hw_counters(/lifespan)?( mode)?", ABSENT, ANY
        ),
    ],
    "QP queries": [Rule("resources", "GSI QP", "not listed", "listed")],
    "Name on the bus": [Rule("load", "driver's name", "mana_ib", r"mana_ib\.mana_ib")],
}


def reasons(found: Difference) -> list[str]:
    """Returns the intended differences that account for one that was found."""
    return [name for name, rules in DIFFERENCES.items() if any(rule(found) for rule in rules)]
