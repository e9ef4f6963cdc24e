# SPDX-License-Identifier: GPL-2.0
"""Reads the totals of the module in wr_audit/, which matches completions with requests."""

from pathlib import Path

from harness.guest import Guest

_MODULE = Path(__file__).with_name("wr_audit")
_FOLDER = "/sys/kernel/debug/wr_audit"


class WrAudit:
    """The totals of one guest's kernel RC QPs, from now on."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        guest.load_kmod(_MODULE)
        guest.run(f"for total in {_FOLDER}/*; do echo 0 >$total; done")

    def skip(self, what: str) -> None:
        """Tests the audit itself: it misses the next of its "posts" or "completions"."""
        self._guest.run(f"echo 1 >{_FOLDER}/skip_{what}")

    def final_totals(self) -> dict[str, int]:
        """Waits until all QPs are destroyed, and returns the totals by name."""
        self._guest.wait_until(f"read qps <{_FOLDER}/qps && [ $qps = 0 ]")
        lines = self._guest.run(f"cd {_FOLDER} && grep . *").stdout.split()
        return {name: int(value) for name, value in (line.split(":") for line in lines)}

    def check_totals(self) -> dict[str, int]:
        """Returns the final totals, which must show that each request completed exactly once."""
        totals = self.final_totals()
        faults = {name: totals[name] for name in ("lost", "unexpected", "out_of_order")}
        assert not any(faults.values()), f"{self._guest.name}: {faults}"
        assert totals["succeeded"] + totals["failed"] == totals["expected_wcs"] > 0, totals
        return totals
