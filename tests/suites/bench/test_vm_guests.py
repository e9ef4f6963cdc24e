# SPDX-License-Identifier: GPL-2.0
"""scripts/vm with several guests, and what it refuses before it boots any."""

import subprocess

import pytest

from harness.bench import boot
from harness.host import BENCH_FAILED
from harness.settings import CHECKOUT


def script(name, *arguments, cwd=CHECKOUT):
    return subprocess.run(
        [CHECKOUT / "scripts" / name, *arguments],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def test_a_command_runs_on_each_guest_and_the_first_failure_counts(tmp_path):
    command = """
        echo "$(id -un) $(cat /sys/module/mana_ib/parameters/kernel_rc) $(ssh guest0 hostname)"
        printf 'no newline' >&2
        [ "$(hostname)" = guest1 ] && touch made-by-guest1 && exit 7
        exec sleep 1000
    """
    options = ("--guests", "2", "--user", "--writable", "--parameters", "kernel_rc=0")
    result = script("vm", *options, "--", "sh", "-c", command, cwd=tmp_path)
    assert result.returncode == 7, result.stderr
    assert "guest1: user N guest0\n" in result.stdout
    assert "guest1: no newline\n" in result.stderr
    assert "stopping the command that still runs on guest0" in result.stderr
    assert (tmp_path / "made-by-guest1").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--server", "exit 3"], 3, ""),
        (["--server", "echo set; sleep 1000", "--ready", "set"], 0, "stopping the command"),
        (["--fault", "cut", "never printed"], BENCH_FAILED, "ended before the fault cut on guest0"),
    ],
)
def test_the_status_of_other_runs(options, status, message):
    result = script("vm", *options, "--", "true")
    assert result.returncode == status and message in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("vm --guests 0", "1 to 16 guests"),
        ("vm --guests 17", "1 to 16 guests"),
        ("vm --guests 2 --on guest2", "pick one of guest0, guest1"),
        ("vm --fault snip 1", "there is no fault 'snip'"),
        ("vm --fault cut:guest1 1", "there is no guest 'guest1'"),
        ("vm --ready up", "add --server"),
        ("vm --terminal -- gdb", "needs a terminal"),
        ("vm --driver c --parameters kernel_rc=0", "the C driver has no parameters"),
        ("vm --packages bash-,$(true)", "has no package '$(true)', 'bash-'"),
        ("fault --pid 1 cut", "no scripts/vm with the process id 1"),
        ("cc", "nothing to compile"),
    ],
)
def test_a_refusal_says_why(command, message):
    result = script(*command.split())
    assert result.returncode == BENCH_FAILED and message in result.stderr, result.stderr


@pytest.mark.long
def test_boot_takes_the_fields_of_the_marker():
    with boot(driver="rust", parameters="kernel_rc=0", kunit=False, cpus=1) as bench:
        assert bench.guests[0].run("cat /sys/module/mana_ib/parameters/kernel_rc").stdout == "N\n"
