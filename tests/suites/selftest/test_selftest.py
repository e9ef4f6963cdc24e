# SPDX-License-Identifier: GPL-2.0
"""The selftest's verdict, on a healthy device and on faulty ones."""

import re

import pytest

from harness import workloads

from .commands import selftest, selftest_command, selftest_without_rping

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
    options = f"-a {guest.address} -C 1 -V"
    listener = guest.start(f"rping -s {options}")
    guest.wait_until("rdma resource show cm_id | grep -q LISTEN")
    run = selftest(guest)
    guest.run(f"rping -c {options}")
    listener.wait()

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
    assert ("C driver" in run.observed["driver"]) == (guest.driver == "c")
    guest.wait_until("! rdma resource show cm_id | grep -q .")
    assert model.objects() == objects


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


@pytest.mark.long
def test_it_gives_up_on_a_device_that_runs_no_request(bench, guest, model):
    """The selftest is told a wrong id for each send queue, so its doorbells have no effect."""
    model.request("command_fault", command="create_rc_qp", count=0, set={"sq_id": 0x123400})
    bench.expect_violation("there is no such queue")
    run = selftest(guest)
    model.request("clear_faults")

    assert run.status == 1
    why = "the ACK CQE of the request did not come in 10 s"
    assert run.observed["problems"] == {"RC SEND": why, "RC SEND with immediate": why}
    assert run.observed["skipped"]["acks"] == "the device had stopped answering"
    workloads.rping(guest, guest)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            "--device manae_0",
            1,
            "manae_0 is not a MANA device for RDMA\n   cure: name one of mana_0",
        ),
        ("'/no such/$(file)'", 1, "cannot write /no such/$(file): No such file or directory"),
        ("--quick", 2, "there is no option --quick\nusage:"),
    ],
    ids=["device", "file", "option"],
)
def test_bad_arguments(guest, arguments, status, message):
    result = guest.run(f"cd /tmp; {selftest_command(arguments)}", check=False)
    assert (result.status, result.stdout) == (status, "")
    assert message in result.stderr
