# SPDX-License-Identifier: GPL-2.0
"""The device's constants that tests need, under their names in Linux and rdma-core."""

from enum import IntEnum, IntFlag

PAGE = 4096
RNIC, ETHERNET = "mana_0", "manae_0"

FAILED = 1
"""A status for the reply to a firmware command. The drivers treat all failures alike."""


class CqeType(IntEnum):
    """The first byte of a CQE."""

    UD_SEND = 1
    """Completes a UD send, or the receive of one."""
    UD_SEND_IMM = 2
    ARMED_CMPL = 7
    """The peer has acknowledged the PSN that the driver armed an RC QP with."""
    MMQ_DONE = 8
    """The memory management queue has run a REG_MR or a LOCAL_INV."""
    ERROR = 34


class EqeType(IntEnum):
    """`enum gdma_eqe_type`."""

    COMPLETION = 3
    HWC_RESET_REQUEST = 135
    RNIC_QP_FATAL = 176


class Feature(IntFlag):
    """`enum mana_ib_adapter_features`."""

    LINUX_7_3 = 0x70
    """The features that the C driver knows. The model offers these by default."""
    MSN_IN_WQE = 1 << 7
    FMR_IN_OOB = 1 << 8
    EXTENDED_WQE = 1 << 9
    SQ_POW2 = 1 << 14
    """An RC send ring has no rollback trailer."""
    MULTI_PORT_GSI = 1 << 15
    ALL = LINUX_7_3 | MSN_IN_WQE | FMR_IN_OOB | EXTENDED_WQE | SQ_POW2 | MULTI_PORT_GSI


class VendorErr(IntEnum):
    """Some members of `enum mana_error_code`, which error CQEs carry."""

    RX_MSG_LEN_OVFL = 0x102
    RX_PCIE = 0x10C
    RX_INVALID_REQ_NAK = 0x161
    RX_ATB_SGE_ADDR_RIGHT = 0x183
    TX_PCIE_WQE = 0x205
    TX_ATB_MSG_ACCESS_VIOLATION = 0x206
    TX_PCIE_MSG = 0x209
    TX_RDMA_ATB_CMD_TAG_MISMATCH = 0x222
    TX_RDMA_ATB_CMD_ILLEGAL_CMD = 0x227
    SW_FLUSHED = 0xFFF


# The errors that tests inject where any would do.
SEND_ERROR = VendorErr.TX_ATB_MSG_ACCESS_VIOLATION
"""Gives LOC_PROT_ERR."""
RECV_ERROR = VendorErr.RX_ATB_SGE_ADDR_RIGHT
"""Gives LOC_ACCESS_ERR."""
MMQ_ERROR = VendorErr.TX_RDMA_ATB_CMD_TAG_MISMATCH
"""Gives LOC_PROT_ERR."""


def error_cqe(vendor_err: int, sequence_number: int = 0) -> list[int]:
    """Returns the first words of an error CQE. On RC, the number is the failed PSN or FSN."""
    return [CqeType.ERROR | vendor_err << 8, 0, sequence_number]
