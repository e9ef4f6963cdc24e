# SPDX-License-Identifier: GPL-2.0
"""Extracts the C driver's verbs and firmware commands from the kernel source."""

import functools
import re

from harness import kernel

_FUNCTION = re.compile(r"(\w+)\([^;{}]*\)\n\{\n(.*?)\n\}\n", re.DOTALL)


def _read(pattern: str) -> str:
    text = "".join(path.read_text() for path in sorted(kernel.source().glob(pattern)))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def _driver() -> str:
    return _read("drivers/infiniband/hw/mana/*.c")


@functools.cache
def _reachable_code() -> str:
    """The driver's functions, and those of mana.ko that they lead to."""
    reached = dict(_FUNCTION.findall(_driver()))
    helpers = dict(_FUNCTION.findall(_read("drivers/net/ethernet/microsoft/mana/*.c")))
    pending = list(reached.values())
    while pending:
        for name in re.findall(r"(\w+)\(", pending.pop()):
            if name in helpers and name not in reached:
                reached[name] = helpers[name]
                pending.append(helpers[name])
    return "".join(reached.values())


def _constants(pattern: str) -> dict[str, int]:
    headers = _read("include/net/mana/*.h") + _read("drivers/infiniband/hw/mana/*.h")
    values = dict(re.findall(r"(\w+)\s*=\s*(0x[0-9a-fA-F]+|\d+),", headers))
    return {name: int(values[name], 0) for name in re.findall(pattern, _reachable_code())}


def opcodes() -> dict[str, int]:
    return _constants(r"mana_gd_init_req_hdr\([^,]+,\s*(\w+)")


def memory_key_types() -> dict[str, int]:
    """The `mr_type`s of the one command that creates all kinds of MR and window."""
    return _constants(r"mr_type = (GDMA_MR_TYPE_\w+)")


def operations() -> set[str]:
    """The functions in the driver's tables of operations."""
    tables = re.findall(r"struct ib_device_ops \w+ = \{(.*?)\};", _driver(), re.DOTALL)
    return set(re.findall(r"= (mana_\w+),", "".join(tables)))
