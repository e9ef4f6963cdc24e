# SPDX-License-Identifier: GPL-2.0
"""Neither the firmware nor a user can tell the drivers apart, but in the intended ways."""

import re

import pytest

from harness.settings import CHECKOUT

from . import c_driver, intended, workloads

MANUAL = CHECKOUT / "docs/compatibility.md"

# The core asks for GIDs only on ports that are not RoCE, and those of manae_N have none.
NEVER_CALLED = {"mana_ib_query_gid"}


@pytest.mark.parametrize("name", [workload.name for workload in workloads.ALL])
def test_all_differences_are_intended(runs, name):
    assert runs.c[name].commands or len(runs.c[name].seen) > 1, "it has nothing to compare"
    unintended = [str(found) for found in runs.differences[name] if not intended.reasons(found)]
    assert not unintended, "\n".join(unintended[:40])


@pytest.mark.parametrize("name", intended.DIFFERENCES)
def test_each_intended_difference_shows(runs, name):
    found = [one for differences in runs.differences.values() for one in differences]
    for rule in intended.DIFFERENCES[name]:
        assert any(map(rule, found)), rule


def test_the_manual_lists_the_intended_differences():
    section = MANUAL.read_text().split("## Intended differences\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| \*\*(.+?)\*\* \|", section, re.MULTILINE)
    assert listed == list(intended.DIFFERENCES)


def test_every_operation_of_the_c_driver_is_called(runs):
    assert runs.calls.keys() == c_driver.operations()
    assert {name for name, count in runs.calls.items() if not count} == NEVER_CALLED


@pytest.mark.parametrize("driver", ["c", "rust"])
def test_every_command_of_the_c_driver_is_sent(runs, driver):
    recordings = getattr(runs, driver).values()
    sent = [command for one in recordings for command in one.commands if not command["status"]]
    opcodes = {command["opcode"] for command in sent}
    assert {name for name, code in c_driver.opcodes().items() if code not in opcodes} == set()
    assert opcodes <= set(c_driver.opcodes().values()), "the list from the source lacks some"

    keys = {one["request"]["fields"]["type"] for one in sent if one["name"] == "create_mr"}
    assert keys == set(c_driver.memory_key_types().values())
