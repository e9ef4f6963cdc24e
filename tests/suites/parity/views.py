# SPDX-License-Identifier: GPL-2.0
"""What users see of the devices, as flat maps that can be compared entry by entry."""

import json

from harness.guest import Guest


def devinfo(guest: Guest) -> dict[str, str]:
    seen: dict[str, str] = {}
    scope = ""
    for line in filter(str.strip, guest.run("ibv_devinfo -v").stdout.splitlines()):
        key, _, value = map(str.strip, line.partition(":"))
        if key == "hca_id":
            scope = value
        elif key == "port":
            scope = f"{scope.split('/')[0]}/{value}"
        name = f"ibv_devinfo {scope} {key}"
        seen[name] = f"{seen[name]}; {value}" if name in seen else value
    return seen


def sysfs(guest: Guest) -> dict[str, str]:
    """Every file's name and mode, and its contents unless reading it fails."""
    script = """cd /sys/class
        set -- infiniband/*/ infiniband_verbs/*/ infiniband_mad/*/
        find "$@" -name power -prune -o -printf '%p mode:%M %l\\n'
        grep -rs --exclude-dir=power . "$@"
        modinfo -F alias $(grep -so '/[^ ]*.ko' /etc/modprobe.d/mana_ib.conf || echo mana_ib) |
            sort | sed s/^/aliases:/"""
    seen: dict[str, str] = {}
    for line in guest.run(script).stdout.splitlines():
        name, value = f"sysfs {line}".split(":", 1)
        seen[name] = f"{seen[name]}; {value}" if name in seen else value
    return seen


def rdma(guest: Guest, what: str) -> dict[str, str]:
    """The output of an `rdma` command, without the indexes that the RDMA core assigns."""
    seen = {}
    for number, entry in enumerate(json.loads(guest.run(f"rdma -j -d {what}").stdout)):
        name = "/".join(str(entry[key]) for key in ("ifname", "port") if key in entry)
        for key in entry.keys() - {"ifindex", "netdev_index"}:
            seen[f"rdma {what} {name or number} {key}"] = entry[key]
    return seen
