# SPDX-License-Identifier: GPL-2.0
"""The selftest's verdict, on a healthy device and on faulty ones."""

import re
import shlex

import pytest

from harness import build
from tests.support import load
from tests.support.firmware import hold_reply, wait_for_held_reply
from tests.support.waiting import eventually

from .commands import MANA_IB, selftest, selftest_command, selftest_without_rping

pytestmark = pytest.mark.bench(cpus=1)

CHECKS_OF_DATA = {
    *("RC SEND", "RC SEND with immediate", "RC WRITE", "RC WRITE with immediate", "RC READ"),
    *("UC SEND and WRITE", "rings that wrap", "a QP after RESET", "zero-based MRs"),
    "device memory",
}
KERNEL_FORMAT = "RC in the kernel's WQE format"
DRIVERS = [pytest.param(marks=pytest.mark.bench(driver=name), id=name) for name in ("c", "rust")]


@pytest.mark.parametrize((), DRIVERS)
def test_it_passes_beside_another_user_and_leaves_nothing_behind(guest, model):
    objects = model.objects()
    other_user = load.rping(guest, model)
    other_user.wait_until_busy()
    run = selftest(guest)
    other_user.wait_until_busy()
    for job in other_user.jobs:
        job.kill()

    assert run.status == 0, run.output
    assert set(re.findall(r"ok: (.*)", run.output)) >= CHECKS_OF_DATA
    assert f"ok: rdma_cm: 10 of 10 pings to {guest.address} came back" in run.output
    assert run.observed["problems"] == {}
    config = model.request("configure")
    # These two depend on what the driver shows and offers.
    exact = {
        key: value for key, value in run.keys.items() if key not in ("feature_flags", "flush_cqes")
    }
    assert exact.items() <= config.items()
    assert {"acks", "nak_cqes", "max_cq_entries"} <= exact.keys()
    assert run.observed["max_sge"] == config["max_recv_sge_count"]
    assert run.observed["rdma_core_rings_restart"]
    assert ("C driver" in run.observed["driver"]) == (guest.driver == "c")
    guest.wait_until("! rdma resource show cm_id | grep -q .")
    eventually(lambda: model.objects() == objects, "the objects of rping to be destroyed")


def test_on_a_device_that_corrupts_data_each_check_of_data_fails_and_says_so(guest, model):
    model.request("corrupt_payloads")
    run = selftest(guest)
    model.request("clear_faults")

    assert run.status == 1
    assert set(run.observed["problems"]) - {KERNEL_FORMAT} == CHECKS_OF_DATA
    for check, why in run.observed["problems"].items():
        assert re.fullmatch(r"the data is corrupt: .* byte \d+ .* is 0x.. and not 0x..", why)
        assert f"problem: {check}: {why}\n" in run.output


@pytest.mark.long
def test_a_refused_verb_is_a_problem_and_a_missing_one_is_skipped(guest, model):
    unsupported = 0xFFFFFFFF
    model.request("command_fault", command="create_uc_qp", status=1)
    model.request("command_fault", command="create_dm", status=unsupported)
    run = selftest_without_rping(guest)
    model.request("clear_faults")

    assert run.status == 1
    assert list(run.observed["problems"]) == ["UC SEND and WRITE"]
    assert "problem: UC SEND and WRITE: the firmware refused ibv_create_qp" in run.output
    assert "device memory" in run.observed["skipped"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            "--device manae_0",
            1,
            "manae_0 is not a MANA device for RDMA\n   cure: name one of mana_0",
        ),
        ("'/no such/$(file)'", 1, "cannot write /no such/$(file): No such file or directory"),
        (".", 1, "cannot write .: it is not a regular file"),
        ("--deadline soon", 2, "--deadline needs a number of seconds\nusage:"),
        ("--quick", 2, "there is no option --quick\nusage:"),
    ],
    ids=["device", "file", "folder", "deadline", "option"],
)
def test_bad_arguments(guest, arguments, status, message):
    result = guest.run(f"cd /tmp; {selftest_command(arguments)}", check=False)
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr


def test_it_does_not_write_through_a_link(guest):
    folder = guest.run("mktemp -d").stdout.strip()
    guest.run(f"cd {folder}; echo kept >target; ln -s target mana-device.json")
    result = guest.run(f"cd {folder}; {selftest_command()}", check=False)

    assert (result.status, result.stdout) == (1, "")
    assert "cannot write mana-device.json: it is not a regular file" in result.stderr
    assert guest.run(f"cd {folder}; cat target; ls").stdout == "kept\nmana-device.json\ntarget\n"


def test_an_interrupted_run_leaves_the_old_file(guest, model):
    folder = guest.run("mktemp -d").stdout.strip()
    guest.run(f"echo old >{folder}/file")
    # The first step that sends a command creates a CQ.
    hold_reply(model, "create_cq")
    job = guest.start(f"exec {shlex.quote(str(build.selftest()))} {folder}/file")
    wait_for_held_reply(model)
    job.kill()
    seen = guest.run(f"cd {folder}; cat file; ls").stdout
    model.request("clear_faults")
    job.wait(check=False)
    assert seen == "old\nfile\n"


# Two devices in a sysfs of our own, and an rping that only prints its pings.
MOCKS = """mount -t tmpfs none /sys/class/infiniband
    cd /sys/class/infiniband
    port() {
        mkdir -p $1/device $1/ports/$2/gids
        ln -sfn /mana $1/device/driver
        echo "$3" >$1/ports/$2/state
        echo 0000:0000:0000:0000:0000:ffff:c000:020$4 >$1/ports/$2/gids/0
    }
    port first 1 '4: ACTIVE' 1
    port second 1 '1: DOWN' 2
    port second 2 '4: ACTIVE' 3
    mkdir .bin
    printf '#!/bin/sh\\n[ $1 = -s ] || seq -f "ping data %%g" 10' >.bin/rping
    chmod +x .bin/rping
    export PATH=$PWD/.bin:$PATH MANA_IB_SELFTEST=/bin/true"""


def test_rping_takes_an_active_port_of_the_named_device(guest):
    script = f"{MOCKS}\n{MANA_IB} selftest --device second"
    output = guest.run(shlex.join(["unshare", "--mount", "sh", "-ec", script])).stdout
    assert "10 of 10 pings to 192.0.2.3 came back" in output
