# SPDX-License-Identifier: GPL-2.0
"""A guest's serial console, which gets the kernel's messages of warning level and worse."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

MARKER = "bench: checkpoint"

# The line that names a report. Lockdep, DMA debugging and the sanitizers use these words too.
_REPORT = re.compile(
    r"(watchdog: )?BUG[: ]|WARNING:|kernel BUG at|Oops:|Kernel panic|UBSAN:|rust_kernel: panicked"
    r"|INFO: (task .* blocked|trying to register)|rcu: INFO:|unregister_netdevice: waiting"
    r"|irq \d+: nobody cared|Out of memory:"
)
_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\] ")
# What any unsigned module from outside the tree causes.
_TAINT = re.compile(r"tainting kernel|taints kernel")

# Reports that other code of Linux 7.3 causes over any RDMA driver: the headline, and some frames.
_NOT_OURS = (
    # mana.ko detaches a netdev that is up, and attaches it after a reset, without the netdev's
    # lock. Lockdep stays on.
    (r"\S*include/net/netdev_lock\.h:", r"mana_detach mana_remove|mana_attach mana_probe"),
    # The iSER target syncs the header of a send before it has mapped it.
    (r"\S*kernel/dma/debug\.c:\d+ at check_sync", r"__dma_sync_single_for_cpu isert_\w+"),
    # RDS unmaps its headers with another direction than it has mapped them with.
    (r"\S*kernel/dma/debug\.c:\d+ at check_unmap", r"dma_unmap_\w+ rds_ib_conn_path_shutdown"),
)
_FRAME = re.compile(r" (\w+)[.\w]*\+0x\w+/0x\w+")


@dataclass(frozen=True)
class Report:
    """A WARN, BUG, sanitizer or lockdep report."""

    headline: str
    text: str


def reports(lines: list[str]) -> list[Report]:
    """Finds the reports among console lines, except those of `_NOT_OURS`."""
    return [
        Report(line, "\n".join(lines[max(index - 2, 0) : index + 90]))
        for index, line in enumerate(lines)
        if _REPORT.match(line) and not _is_not_ours(lines[index : index + 90])
    ]


def _is_not_ours(report: list[str]) -> bool:
    trace = itertools.takewhile(lambda line: "</TASK>" not in line, report)
    frames = [frame for frame in map(_FRAME.match, trace) if frame]
    names = " ".join(frame[1] for frame in frames)
    return not any("[mana_ib" in frame.string for frame in frames) and any(
        re.match(f"WARNING: {headline}", report[0]) and re.search(rf"\b({calls})\b", names)
        for headline, calls in _NOT_OURS
    )


class Console:
    """The file that QEMU writes the console to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._checked = 0
        path.touch()

    def __contains__(self, text: str) -> bool:
        return text.encode() in self._unchecked()

    def lines(self) -> list[str]:
        """Returns the messages since the last `take`, without their timestamps."""
        return _messages(self._unchecked())

    def take(self) -> list[str]:
        """Returns what `lines` would, and moves on."""
        data = self._unchecked()
        self._checked += len(data)
        return _messages(data)

    def _unchecked(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self._checked)
            data = file.read()
        return data[: data.rfind(b"\n") + 1]


def _messages(data: bytes) -> list[str]:
    lines = (_TIMESTAMP.sub("", line) for line in data.decode(errors="replace").splitlines())
    return [line for line in lines if line and MARKER not in line and not _TAINT.search(line)]
