# SPDX-License-Identifier: GPL-2.0
"""What an administrator sees on a guest that has booted with the package installed."""

import re
from pathlib import Path

import pytest

from harness import build, kernel
from harness.guest import PCI_ADDRESS
from harness.job import DEFAULT_TIMEOUT

from . import page
from .machine import (
    VERSION,
    booted,
    report_sections,
    wait_for_gid,
    working_driver,
)


@pytest.fixture(scope="module")
def running(with_package):
    with booted(with_package) as bench:
        yield bench


@pytest.fixture
def machine(running):
    return running.guests[0]


def test_our_module_is_autoloaded_and_passes_rping(machine):
    assert working_driver(machine) == "rust"


def test_modinfo_has_the_packages_version_and_tells_the_drivers_apart(machine):
    assert machine.run("modinfo -F version mana_ib").stdout.strip() == VERSION
    assert "Rust" in machine.run("modinfo -F description mana_ib").stdout
    (theirs,) = kernel.get("stock").modules.rglob("mana_ib.ko")
    assert not re.search(r"^version:|Rust", machine.run(f"modinfo {theirs}").stdout, re.M)


def test_probe_logs_one_line_for_each_device(machine):
    (reload,) = page.commands("Load the driver")
    machine.run(f"udevadm settle; dmesg --clear; {page.as_root(reload)}; udevadm settle")
    devices = machine.run("ls /sys/class/infiniband").stdout.split()
    lines = machine.run("dmesg --notime | grep -e mana -e infiniband").stdout.splitlines()
    assert len(lines) == len(devices) == 2
    assert all(f"Rust mana_ib on {PCI_ADDRESS}" in line for line in lines)


def test_the_report_has_versions_devices_a_ping_and_the_log(machine):
    wait_for_gid(machine)
    (report,) = page.commands("Report a problem")
    # The doctor compiles mana.ko's headers, which takes a minute under emulation.
    machine.run(f"cd /tmp; {page.as_root(report)}", timeout=5 * DEFAULT_TIMEOUT)
    sections = report_sections(machine.run("cat /tmp/report.txt").stdout)
    assert f"ok: the Rust driver {VERSION} is loaded" in sections["Doctor"]
    assert kernel.release() in sections["Versions"]
    assert f"mana-ib-dkms\t{VERSION}" in sections["Versions"]
    assert "PORT_ACTIVE" in sections["ibv_devinfo"]
    assert f"10 of 10 pings to {machine.address} came back" in sections["Loopback rping"]
    assert "hw_counters" in sections["Counters"]
    assert "Rust mana_ib on" in sections["Kernel log"]
    assert [name for name, text in sections.items() if "(failed" in text] == []


def test_failed_commands_are_logged_with_name_and_status_but_not_all(running, machine):
    machine.run("dmesg --clear")
    running.model.request("command_fault", command="create_pd", count=0, status=0x2A)
    # One process, so that the failures come faster than the limit on any host.
    program = build.program(Path(__file__).with_name("refused_pds.c"), userland="old")
    machine.run(f"{program} 200")
    running.model.request("clear_faults")
    logged = re.findall(r"mana_ib: (.*) failed with status (\w+)", machine.dmesg())
    assert set(logged) == {("CreatePd", "0x2a")}
    assert len(logged) < 100
