# SPDX-License-Identifier: GPL-2.0
"""Running programs on the host, and telling the user what went wrong."""

import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

Argv = Sequence[str | Path]

BENCH_FAILED = 125
"""The exit status of a script when the bench failed, rather than the user's command."""

_CURES = {
    "apt-get": "use Debian or Ubuntu, or a container of either",
    "dpkg-deb": "use Debian or Ubuntu, or a container of either",
    "cargo": "install Rust with rustup, and put ~/.cargo/bin on PATH",
    "cc": "sudo apt-get install gcc",
    "git": "sudo apt-get install git",
    "setpriv": "sudo apt-get install util-linux",
}


class BenchError(Exception):
    """A failure that the user should see as a message, not as a traceback."""

    def __init__(self, cause: str, cure: str | None = None) -> None:
        super().__init__(f"{cause}\ncure: {cure}" if cure else cause)


def require(*tools: str) -> None:
    """Fails unless this host can run the bench and has each of `tools`."""
    if platform.machine() != "x86_64":
        raise BenchError(f"the bench cannot run on {platform.machine()}", "use an x86-64 host")
    for tool in tools:
        if not shutil.which(tool):
            raise BenchError(f"{tool} is not installed", _CURES[tool])


def tethered(argv: Argv) -> Argv:
    """Wraps a command so that it ends with the calling thread, however that ends."""
    require("setpriv")
    return ["setpriv", "--pdeathsig", "KILL", *argv]


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    cure: str | None = None,
) -> str:
    """Runs a command quietly and returns its output, which a failure shows."""
    result = subprocess.run(
        tethered(argv),
        cwd=cwd,
        env={**os.environ, "LC_ALL": "C.UTF-8", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        words = [str(word) for word in argv]
        # What precedes "--" is the sandbox, which is of no interest.
        command = shlex.join(words[words.index("--") + 1 :] if "--" in words else words)
        output = f"{tail(result.stdout, 15)}\n{tail(result.stderr, 60)}".strip()
        raise BenchError(f"`{command}` failed:\n{output}", cure)
    return result.stdout


def tail(text: str, lines: int = 40) -> str:
    """Returns the last lines of `text`."""
    return "\n".join(text.splitlines()[-lines:])


def progress(message: str) -> None:
    """Tells the user what the bench is doing, apart from any command's output."""
    print(f"bench: {message}", file=sys.stderr, flush=True)


def script(main: Callable[[], int]) -> NoReturn:
    """Runs the main function of a script, so that errors and signals unwind it."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        sys.exit(main())
    except BenchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BENCH_FAILED)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
