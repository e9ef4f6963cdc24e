# SPDX-License-Identifier: GPL-2.0
"""scripts/vm, as a user runs it. Each run is a boot, so one run serves several tests."""

import json
import os
import pty
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.host import BENCH_FAILED
from harness.settings import CHECKOUT

from .misbehave import PROBE, probe, stray_doorbell

TIMEOUT = 900


@pytest.fixture(scope="module")
def vm_command(pytestconfig):
    return [CHECKOUT / "scripts/vm", "--driver", pytestconfig.getoption("driver")]


@pytest.fixture(scope="module")
def vm(vm_command):
    def run(*options, script, stdin=""):
        argv = [*vm_command, *options, "--", "sh", "-c", script]
        return subprocess.run(
            argv, input=stdin, capture_output=True, text=True, timeout=TIMEOUT, check=False
        )

    return run


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.fixture(scope="module")
def plain_run(vm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vm")
    kmod = shutil.copytree(PROBE, folder / "probe")
    before = snapshot(kmod)
    script = f"""
        tr a-z A-Z
        ip -4 -brief address show eth0 | awk '{{ print $2, $3 }}'
        cat /sys/class/infiniband/mana_0/ports/1/state /sys/module/bench_probe/initstate
        touch {CHECKOUT}/from-the-guest
        exit 7
    """
    result = vm("--kmod", kmod, "--trace", folder / "trace", script=script, stdin="input\n")
    return SimpleNamespace(result=result, kmod=kmod, before=before, trace=folder / "trace")


def test_the_exit_status_is_passed_on(plain_run):
    assert plain_run.result.returncode == 7, plain_run.result.stderr


def test_the_output_is_only_that_of_a_command_in_a_ready_guest(plain_run):
    assert plain_run.result.stdout == "INPUT\nUP 192.0.2.1/24\n4: ACTIVE\nlive\n"


def test_the_guest_cannot_write_to_the_checkout(plain_run):
    assert "from-the-guest': Read-only file system" in plain_run.result.stderr


def test_kmod_writes_nothing_into_its_folder(plain_run):
    assert snapshot(plain_run.kmod) == plain_run.before


def test_trace_has_the_firmware_commands(plain_run):
    records = [json.loads(line) for line in plain_run.trace.read_text().splitlines()]
    verify_version, create_adapter = 0x1, 0x30002
    assert {verify_version, create_adapter} <= {record.get("opcode") for record in records}


def test_icount_counts_the_instructions_of_one_cpu(vm):
    result = vm("--icount", "--kmod", PROBE, script=f"nproc; {probe('cycles')}; {probe('cycles')}")
    assert result.returncode == 0, result.stderr
    cpus, first, second = map(int, result.stdout.split())
    assert cpus == 1
    assert first == second
    # The compiler may put a few instructions of its own on either side.
    assert abs(first - 1000) < 10


def test_a_warning_and_a_violation_fail_a_command_that_succeeded(vm):
    result = vm("--kmod", PROBE, script=f"{probe('warn')} && {stray_doorbell()} && echo fine")
    assert (result.returncode, result.stdout) == (BENCH_FAILED, "fine\n")
    assert "kernel report in guest0" in result.stderr
    assert "bench_probe was asked to warn" in result.stderr
    assert "model violation:" in result.stderr


def test_a_time_out_fails_the_run(vm):
    result = vm("--timeout", "1", script="sleep 1000")
    assert result.returncode == BENCH_FAILED
    assert "time-out after 1 s" in result.stderr
    assert "sleep 1000" in result.stderr


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    children = [int(child) for task in tasks for child in (task / "children").read_text().split()]
    return children + [further for child in children for further in descendants(child)]


def is_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_no_process_or_mount(vm_command, number):
    mounts = Path("/proc/self/mounts").read_text()
    argv = [*vm_command, "--", "sh", "-c", "echo up; sleep 1000"]
    # A shell makes its background jobs ignore SIGINT, and their children inherit that.
    argv = ["env", "--default-signal=INT", *argv]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as runner:
        assert runner.stdout.readline() == b"up\n"
        started = descendants(runner.pid)
        names = {Path(f"/proc/{pid}/comm").read_text().strip() for pid in started}
        runner.send_signal(number)
    assert {"mana-model", "qemu-system-x86", "virtiofsd"} <= names

    deadline = time.monotonic() + 60
    while any(map(is_alive, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, started))
    assert Path("/proc/self/mounts").read_text() == mounts


def test_no_command_gives_a_shell_in_the_chosen_userland(vm_command):
    ours, theirs = pty.openpty()
    argv = [*vm_command, "--userland", "old"]
    tty = os.fdopen(ours, "rb", 0)
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs) as runner, tty:
        os.close(theirs)
        output = b""
        while b"root@guest0" not in output:
            output += tty.read(4096)
        os.write(ours, b"tty; ls /usr/lib/*/libmana.so.1.*; exit 3\n")
        while b"libmana.so.1.0.56" not in output:
            output += tty.read(4096)
        assert runner.wait(TIMEOUT) == 3
    assert b"/dev/pts/0" in output
