# SPDX-License-Identifier: GPL-2.0
"""The guests' names and users, and logging in from one guest to another."""

import shlex
from pathlib import Path

USER, UID = "user", 1000

START_SSHD = "mkdir -p /etc/dropbear && prlimit --memlock=unlimited dropbear -R -B"
"""It asks for no password. Guests have no network but the model's switch."""

_SSH_CONFIG = """\
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
LogLevel ERROR
KexAlgorithms curve25519-sha256
"""


def host_name(index: int) -> str:
    """Returns the name of a guest."""
    return f"guest{index}"


def address(index: int) -> str:
    """Returns the IPv4 address of a guest."""
    return f"192.0.2.{index + 1}"


def write(etc: Path, guests: int) -> None:
    """Adds the names of all guests, and an ordinary user, to a guest's /etc."""
    with (etc / "hosts").open("a") as hosts:
        hosts.writelines(f"{address(index)} {host_name(index)}\n" for index in range(guests))
    users = (etc / "passwd").read_text().replace("root:*:", "root::")
    (etc / "passwd").write_text(f"{users}{USER}::{UID}:{UID}::/tmp:/bin/bash\n")
    with (etc / "group").open("a") as groups:
        groups.write(f"{USER}:*:{UID}:\n")
    (etc / "shells").write_text("/bin/sh\n/bin/bash\n")
    (etc / "ssh").mkdir(exist_ok=True)
    (etc / "ssh/ssh_config").write_text(_SSH_CONFIG)


def as_user(command: str) -> str:
    """Wraps a shell command for the ordinary user, with no limit on pinned memory."""
    return (
        f"exec prlimit --memlock=unlimited setpriv --reuid={UID} --regid={UID} --clear-groups"
        f" env HOME=/tmp USER={USER} sh -c {shlex.quote(command)}"
    )
