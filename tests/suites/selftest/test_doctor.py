# SPDX-License-Identifier: GPL-2.0
"""What `doctor` and `report` say about the running driver. Each cure that is a command is run."""

import re

import pytest

from harness.guest import DEVICE, NETDEV
from tests.support.firmware import set_features
from tests.support.mana import Feature

from .commands import apply_cure, diagnosis, mana_ib

pytestmark = pytest.mark.bench(cpus=1, driver="rust")


def wait_for_port_down(guest):
    guest.wait_until(f"grep -q DOWN /sys/class/infiniband/{DEVICE}/ports/1/state")


@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="rust"),
        pytest.param(id="c", marks=[pytest.mark.bench(driver="c"), pytest.mark.long]),
    ],
)
def test_a_failed_probe(guest, model):
    driver = guest.driver
    guest.unload_driver()
    model.request("command_fault", command="create_adapter", status=0x2A)
    guest.load_driver(driver, wait=False)
    model.request("clear_faults")

    ((problem, cure),) = diagnosis(guest)
    assert re.match(r"mana\.rdma\.\d+ has no driver: the probe failed", problem)
    assert re.search(r"log: .*0x2a", problem)
    apply_cure(guest, cure)
    guest.wait_for_port()
    assert diagnosis(guest) == []


def test_a_link_that_is_down(guest, model):
    model.request("link", up=False)
    wait_for_port_down(guest)
    found = diagnosis(guest)
    model.request("link", up=True)
    guest.wait_for_port()

    assert [problem for problem, _ in found] == [
        f"port 1 of {device} is down, because {NETDEV} has no link"
        for device in (DEVICE, "manae_0")
    ]
    assert all("only the host can bring it back" in cure for _, cure in found)


def test_a_netdev_that_is_set_down(guest):
    guest.run(f"ip link set {NETDEV} down")
    wait_for_port_down(guest)
    problem, cure = diagnosis(guest)[0]
    assert problem == f"port 1 of {DEVICE} is down, because {NETDEV} is set down"
    apply_cure(guest, cure)
    guest.wait_for_port()
    guest.start_network().wait()


@pytest.mark.long
def test_a_driver_that_is_not_loaded(guest):
    guest.unload_driver()
    found = diagnosis(guest)
    assert len(found) == 2
    for problem, cure in found:
        assert problem.endswith("has no driver, because mana_ib is not loaded")
        assert cure == "sudo modprobe mana_ib"


def test_the_report_has_parameters_features_limits_and_why_kernel_rc_is_off(guest, model):
    config = model.request("configure")
    guest.run("echo 'options mana_ib kernel_rc=1' >/etc/modprobe.d/options.conf")
    report = mana_ib(guest, "report").stdout
    guest.run("rm /etc/modprobe.d/options.conf")

    assert "== Module parameters\noptions for modprobe: kernel_rc=1\n" in report
    assert f"\nfeatures: {config['feature_flags']:#x}" in report
    assert f"\nmax_qp_count: {config['max_qp_count']}\n" in report
    assert "\n/sys/module/mana_ib/parameters/kernel_rc:Y\n" in report
    needed = Feature.EXTENDED_WQE | Feature.SQ_POW2
    lacking = "problem: modprobe has kernel_rc=1, but kernel RC is off, because the firmware lacks"
    assert (lacking in report) == (config["feature_flags"] & needed != needed)


@pytest.mark.long
@pytest.mark.parametrize(
    ("loaded", "wanted"), [("kernel_rc=0", "kernel_rc=1"), ("", "kernel_rc=0")]
)
def test_an_option_that_came_after_loading(bench, guest, model, loaded, wanted):
    bench.reusable = False
    set_features(guest, model, Feature.ALL, loaded)
    guest.run(f"echo 'options mana_ib {wanted}' >/etc/modprobe.d/options.conf")
    ((problem, cure),) = diagnosis(guest)
    assert problem == f"modprobe has {wanted}, but mana_ib was loaded without it"
    apply_cure(guest, cure)
    assert not diagnosis(guest)
