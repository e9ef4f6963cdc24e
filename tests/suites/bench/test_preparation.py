# SPDX-License-Identifier: GPL-2.0
"""The cache, and the error messages for a host on which the bench cannot be built."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import cache, sandbox, settings
from harness.host import BENCH_FAILED, BenchError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("MANA_IB_CACHE", str(tmp_path / "cache"))


def step(make, inputs=1, **options):
    return cache.step("example", inputs, make, doing="making an example", **options)


def interrupted(path):
    (path / "half").touch()
    raise KeyboardInterrupt


def test_a_step_is_made_once_for_each_input():
    made = []
    first, again, other = step(made.append), step(made.append), step(made.append, inputs=2)
    assert first == again != other
    assert made == [first, other]


@pytest.mark.parametrize("incremental", [False, True])
def test_an_interrupted_step_is_made_again(incremental):
    with pytest.raises(KeyboardInterrupt):
        step(interrupted)
    path = step(lambda path: (path / "whole").touch(), incremental=incremental)
    assert (path / "whole").exists()
    assert (path / "half").exists() == incremental


def test_a_concurrent_run_waits_for_a_step_and_does_not_repeat_it(monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(cache, "progress", lambda text: "waiting" in text and waiting.set())
    made = []

    def make(path):
        made.append(path)
        assert waiting.wait(60)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(step, [make, make])) == 2 * made


def test_clearing_the_cache_spares_what_is_not_ours():
    ours, theirs = step(lambda _: None), cache.directory() / "photos"
    theirs.mkdir()
    cache.clear()
    assert (ours.exists(), theirs.exists()) == (False, True)


def test_a_run_removes_the_folder_of_a_killed_run_but_not_of_a_live_one():
    die = "f = cache.run_folder(); print(f.__enter__(), flush=True); os._exit(0)"
    argv = [sys.executable, "-B", "-c", f"import os; from harness import cache; {die}"]
    killed = Path(
        subprocess.check_output(argv, cwd=settings.CHECKOUT / "scripts", text=True).strip()
    )
    with cache.run_folder() as live, cache.run_folder():
        assert (killed.exists(), live.exists()) == (False, True)
    assert not live.exists()


def test_too_little_disk_is_explained(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=cache.GIB))
    with pytest.raises(BenchError, match=r"too little disk.*3\.0 GiB.*1\.0\ncure: .*MANA_IB_CACHE"):
        step(pytest.fail, gib=3)


@pytest.mark.parametrize(
    ("tool", "cure"), [("cargo", "rustup"), ("cc", "install gcc"), ("apt-get", "Debian or Ubuntu")]
)
def test_a_missing_tool_is_explained(tmp_path, tool, cure):
    for name in {"apt-get", "cargo", "cc", "dpkg-deb", "setpriv"} - {tool}:
        (tmp_path / name).symlink_to(shutil.which(name))
    result = subprocess.run(
        [sys.executable, "-B", settings.CHECKOUT / "scripts/demo"],
        env={**os.environ, "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == BENCH_FAILED
    cause, advice = result.stderr.splitlines()[-2:]
    assert cause == f"error: {tool} is not installed"
    assert advice.startswith("cure: ")
    assert cure in advice


def test_forbidden_namespaces_are_explained(tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    cure = sandbox.namespace_cure(tmp_path)
    assert cure == "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
