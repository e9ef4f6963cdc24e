# SPDX-License-Identifier: GPL-2.0
"""Runs the installer's commands in one of the bench's guests, which has no compiler."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any

from harness import build
from harness.guest import Guest
from harness.job import Result
from harness.settings import CHECKOUT

MANA_IB = shlex.quote(str(CHECKOUT / "installer/mana-ib"))

# With this file the doctor takes the module for a binary package's, and asks for no build tools.
_AS_IF_PACKAGED = """mount -t tmpfs none /usr/lib/modules
    install -D /dev/null /usr/lib/modules/$(uname -r)/updates/mana-ib/mana_ib.ko"""


@dataclass
class Selftest:
    """The outcome of a run. `text` is the file that it wrote."""

    status: int
    output: str
    text: str

    @property
    def keys(self) -> dict[str, Any]:
        return {key: value for key, value in json.loads(self.text).items() if key != "observed"}

    @property
    def observed(self) -> Any:
        return json.loads(self.text)["observed"]


def selftest_command(arguments: str = "") -> str:
    return f"MANA_IB_SELFTEST={shlex.quote(str(build.selftest()))} {MANA_IB} selftest {arguments}"


def selftest(guest: Guest) -> Selftest:
    """Runs the whole command, as an administrator does."""
    result = guest.run(f"cd /tmp; rm -f mana-device.json; {selftest_command()} 2>&1", check=False)
    text = guest.run("cat /tmp/mana-device.json", check=False).stdout
    return Selftest(result.status, result.stdout, text)


def selftest_without_rping(guest: Guest, deadline: int = 3600) -> Selftest:
    """By default the deadline is out of reach, so that the guest's speed changes nothing."""
    command = [str(build.selftest()), "--deadline", str(deadline), "-"]
    result = guest.run(shlex.join(command), check=False)
    return Selftest(result.status, result.stderr, result.stdout)


def mana_ib(guest: Guest, command: str) -> Result:
    """Runs `doctor` or `report`."""
    script = f"{_AS_IF_PACKAGED}\n{MANA_IB} {command}"
    return guest.run(shlex.join(["unshare", "--mount", "sh", "-ec", script]), check=False)


def diagnosis(guest: Guest) -> list[tuple[str, str]]:
    """Returns the doctor's problems with their cures. Its exit status must agree."""
    result = mana_ib(guest, "doctor")
    found = re.findall(r"^problem: (.*(?:\n +log: .*)*)\n +cure: (.*)", result.stdout, re.M)
    assert result.status == bool(found), result.stdout + result.stderr
    return found


def apply_cure(guest: Guest, cure: str) -> None:
    """Runs the command with which a cure starts. The guest has no sudo."""
    guest.run(re.split("[;,]", cure)[0].replace("sudo ", ""))
