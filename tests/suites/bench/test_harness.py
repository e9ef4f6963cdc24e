# SPDX-License-Identifier: GPL-2.0
"""The harness features that suites rely on: jobs, the check after each test, and hot-plug."""

import os
import signal

import pytest

from harness.bench import boot
from harness.host import BenchError
from harness.job import Result, TimeoutExpired
from harness.settings import CHECKOUT

from .misbehave import PROBE, probe, stray_doorbell

HOME = os.environ.get("HOME", "")


def test_run_keeps_the_streams_and_the_status_apart(guest):
    result = guest.run("cat; echo err >/dev/stderr; exit 3", stdin="out\n", check=False)
    assert result == Result(3, "out\n", "err\n")


def test_a_failed_command_raises_with_its_output(guest):
    with pytest.raises(BenchError, match=r"(?s)exit status 1 .*\n42"):
        guest.run("echo $((6 * 7)); false")


def test_much_input_and_output_pass_unharmed(guest):
    text = "".join(f"{number}\n" for number in range(200_000))
    assert guest.run("cat", stdin=text).stdout == text


def test_a_daemon_does_not_delay_its_command(guest):
    pid = guest.run("sleep 1000 & echo $!").stdout
    assert guest.run(f"kill {pid}").status == 0


def test_a_job_exchanges_lines_and_can_be_killed(guest):
    job = guest.start("while read -r n; do echo $((n * n)); done")
    for number in range(5):
        job.write(f"{number}\n")
        assert job.read_line() == str(number * number)
    job.kill(signal.SIGTERM)
    assert job.wait(check=False).status == 128 + signal.SIGTERM


def test_waiting_for_output_ends_with_the_job_or_the_time(guest):
    with pytest.raises(BenchError, match="exit status 0 before 'never'"):
        guest.start("true").wait_for("never")
    with pytest.raises(TimeoutExpired):
        guest.start("sleep 1000").wait_for("never", timeout=0.2)


def test_tidy_kills_all_jobs_except_kept_ones(bench, guest):
    kept, other = guest.start("sleep 1000", keep=True), guest.start("sleep 1000")
    bench.tidy()
    assert (kept.status, other.status) == (None, 128 + signal.SIGKILL)
    bench.tidy(everything=True)
    assert kept.status == 128 + signal.SIGKILL


def test_the_shared_folder_works_both_ways(bench, guest):
    (bench.shared / "question").write_text("ping")
    guest.run(f"tr i o <{bench.shared}/question >{bench.shared}/answer")
    assert (bench.shared / "answer").read_text() == "pong"


def test_the_driver_is_the_one_asked_for(guest):
    out_of_tree = "O" in guest.run("cat /sys/module/mana_ib/taint").stdout
    assert out_of_tree == (guest.driver == "rust")


def test_warnings_are_those_of_this_test_and_not_mere_information(guest):
    guest.run("echo '<6>all is well' >/dev/kmsg; echo '<3>it is not' >/dev/kmsg")
    assert guest.warnings() == ["it is not"]


def test_a_violation_fails_the_check_unless_it_is_expected(bench, guest):
    guest.run(stray_doorbell())
    with pytest.raises(BenchError, match=r"model violation: .*doorbell"):
        bench.check()
    bench.expect_violation("doorbell")
    guest.run(stray_doorbell())


def test_an_expected_violation_must_happen(bench):
    bench.expect_violation("doorbell")
    with pytest.raises(BenchError, match="no model violation matched"):
        bench.check()


def test_the_nic_can_be_unplugged_and_plugged(guest):
    guest.unplug_nic()
    assert guest.run("ls /sys/class/infiniband").stdout == ""
    guest.plug_nic()
    guest.wait_for_port()


def test_a_warning_fails_the_check_unless_it_is_expected(bench, guest):
    guest.load_kmod(PROBE)
    guest.run(probe("warn"))
    with pytest.raises(BenchError, match=r"(?s)kernel report in guest0.*warn_show"):
        bench.check()
    bench.expect_report("warn_show")
    guest.run(probe("warn"))


def test_a_failure_before_any_driver_is_loaded_is_blamed_on_the_guest():
    blamed = pytest.raises(BenchError, match=r"(?s)Kernel panic.*the guest's, not the driver's\.$")
    with blamed, boot(None, cpus=1, kernel_arguments=["init=/missing"]):
        pass


def test_an_oops_or_a_dead_model_fails_a_test_without_assertions(pytester, monkeypatch):
    path = [str(CHECKOUT), str(CHECKOUT / "scripts"), os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))
    # pytester moves HOME, which locates the cache and cargo.
    monkeypatch.setenv("HOME", HOME)
    pytester.makepyfile("""
        import os, signal
        from tests.suites.bench.misbehave import PROBE, probe

        def test_oops(guest):
            guest.load_kmod(PROBE)
            guest.start(probe("oops")).wait(check=False)

        def test_on_a_new_boot(guest):
            guest.run("! [ -e /sys/module/bench_probe ]")

        def test_dead_model(model):
            os.kill(model.process.pid, signal.SIGKILL)
    """)
    result = pytester.runpytest_subprocess("-p", "harness.fixtures", "--driver=c")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*BUG: kernel NULL pointer dereference*", "*the model *"])
