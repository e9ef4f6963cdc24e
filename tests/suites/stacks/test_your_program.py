# SPDX-License-Identifier: GPL-2.0
"""docs/your-program.md, run as written from a folder outside the checkout."""

import os
import pty
import re
import subprocess

import pytest

from harness.settings import CHECKOUT

PAGE = (CHECKOUT / "docs/your-program.md").read_text()
COMPILE, RUN, CUT, GDB, MPI = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
RUN_OUTPUT, CUT_OUTPUT = re.findall(r"```text\n(.*?)```", PAGE, re.S)
TIMEOUT = 900


def start(folder, command, **streams):
    streams = streams or {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    env = {**os.environ, "MANA_IB": str(CHECKOUT)}
    argv = ["sh", "-c", f"exec {command}"]
    return subprocess.Popen(argv, cwd=folder, env=env, stderr=subprocess.STDOUT, **streams)


def run(folder, command):
    with start(folder, command) as process:
        output, _ = process.communicate(timeout=TIMEOUT)
    return process.returncode, output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    status, output = run(folder, COMPILE)
    assert status == 0, output
    return folder


@pytest.mark.parametrize(
    ("command", "expected", "expected_status"),
    [pytest.param(RUN, RUN_OUTPUT, 0, id="run"), pytest.param(CUT, CUT_OUTPUT, 1, id="cut")],
)
def test_the_output_is_that_of_the_page(folder, command, expected, expected_status):
    status, output = run(folder, command)
    assert status == expected_status, output
    for line in expected.splitlines():
        assert line in output


@pytest.mark.long
def test_gdb(folder):
    ours, theirs = pty.openpty()
    tty = os.fdopen(ours, "rb", 0)
    with start(folder, GDB, stdin=theirs, stdout=theirs) as process, tty:
        os.close(theirs)
        for awaited, answer in (
            (b"(gdb) ", b"break send_text\nrun\n"),
            (b"round 1", b"delete 1\ncontinue\n"),
            (b"exited normally", b"quit\n"),
        ):
            output = b""
            while awaited not in output:
                output += tty.read(4096)
            os.write(ours, answer)
        assert process.wait(TIMEOUT) == 0


@pytest.mark.long
def test_mpi(folder):
    status, output = run(folder, MPI)
    assert (status, output.count("Integrity check passed")) == (0, 30), output


@pytest.mark.long
def test_an_mpi_program_of_ones_own(folder):
    source = CHECKOUT / "tests/suites/stacks/all_to_all.c"
    compile = f"scripts/cc --packages libopenmpi-dev --compiler mpicc '{source}' -o all_to_all"
    status, output = run(folder, f'"$MANA_IB"/{compile}')
    assert status == 0, output
    vm = "scripts/vm --user --guests 2 --on guest0 --packages openmpi-bin"
    mpirun = "mpirun --host guest0:2,guest1:2 --mca mpi_yield_when_idle 1 ./all_to_all"
    status, output = run(folder, f'"$MANA_IB"/{vm} -- {mpirun}')
    assert (status, output.count("intact")) == (0, 4), output


@pytest.mark.parametrize(
    ("fault", "event"),
    [
        ("reset:guest1", "guest1: .*IBV_EVENT_DEVICE_FATAL"),
        pytest.param("link-down", "guest0: .*IBV_EVENT_PORT_ERR", marks=pytest.mark.long),
    ],
)
def test_a_fault_from_another_terminal(folder, fault, event):
    watch = "stdbuf -oL ibv_asyncwatch -d mana_0"
    with start(folder, f'"$MANA_IB"/scripts/vm --guests 2 --timeout 180 -- {watch}') as vm:
        try:
            ready = (line for line in vm.stdout if "async event FD" in line)
            assert next(ready) and next(ready)
            assert run(folder, f'"$MANA_IB"/scripts/fault --pid {vm.pid} {fault}') == (0, "")
            assert any(re.match(event, line) for line in vm.stdout)
        finally:
            vm.terminate()


@pytest.mark.long
def test_a_failed_qp_after_some_seconds(folder):
    faults = "--fault reconnect 'round 3' --fault fail-qp:guest1 0.5"
    command = f'"$MANA_IB"/scripts/vm --server ./echo {faults} -- ./echo guest0 1000000'
    status, output = run(folder, command)
    assert status == 1, output
    assert re.search(r"fault: fail-qp on guest1\n.*echo: a \w+ failed", output, re.S)
