# SPDX-License-Identifier: GPL-2.0
"""The rows of the table, and their outcomes so far, which are kept in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest

from harness import cache
from harness.settings import CHECKOUT, Driver

PAGE = CHECKOUT / "docs/robustness.md"
PASSES = "passes"

KNOWN_ENGINE_BUGS = {
    "test_arming_works_after_laps_without_it",
    "test_flush_work_between_the_poll_and_the_arming_is_reported",
    "test_a_cq_reports_its_true_size",
    "test_an_unsignalled_run_retires_with_the_next_signalled_send",
    "test_signal_all_completes_every_send",
    "test_sizes_beyond_the_limits_are_refused_at_creation",
    "test_a_list_is_posted_and_rung_as_far_as_it_fits",
    "test_a_failed_send_fails_the_qp_and_the_rest_is_flushed",
    "test_a_failed_receive_fails_the_qp_and_the_rest_is_flushed",
    "test_the_error_state_flushes_both_sides",
    "test_drain_returns_once_all_requests_have_ended",
    "test_the_send_queue_holds_all_that_the_mad_layer_posts",
    "test_removal_ends_sends_whose_cqes_are_lost",
    "test_several_cpus_post_while_another_polls",
    "test_qps_are_reset_failed_and_destroyed_while_others_work",
    "test_reset_discards_pending_work_and_unread_cqes",
    "test_a_repeated_send_cqe_completes_nothing",
    "test_an_overrun_fails_the_poll_after_the_good_completions",
}
"""The tests of the engine's suite that stand for a known bug of some RDMA driver."""

_GENERATED = re.compile(
    r"(?<=<!-- make outcomes: begin -->\n).*(?=<!-- make outcomes: end -->)", re.S
)


@dataclass(frozen=True, order=True)
class Scenario:
    """A test function, with all its parameters."""

    file: str
    function: str

    @classmethod
    def of(cls, item: pytest.Item) -> Self | None:
        """Returns the scenario that a test belongs to, if any."""
        suite, function = item.path.parent.name, item.name.partition("[")[0]
        in_faults = suite == "faults" and item.path.name != "test_detectors.py"
        if in_faults or (suite == "engine" and function in KNOWN_ENGINE_BUGS):
            return cls(f"{suite}/{item.path.stem.removeprefix('test_')}", function)
        return None

    def outcome(self, driver: Driver) -> str | None:
        """Returns how its last run ended."""
        path = self._record(driver)
        return path.read_text() if path.exists() else None

    def record(self, driver: Driver, outcome: str) -> None:
        """Keeps the outcome of a run."""
        self._record(driver).parent.mkdir(parents=True, exist_ok=True)
        self._record(driver).write_text(outcome)

    def _record(self, driver: Driver) -> Path:
        return cache.directory() / "outcomes" / driver / self.file / self.function


def write_table(scenarios: set[Scenario]) -> None:
    """Replaces the table in the docs."""
    lines = ["| Tests | Scenario | This driver | C driver |", "|---|---|---|---|"]
    previous = None
    for scenario in sorted(scenarios):
        file, previous = "" if scenario.file == previous else f"`{scenario.file}`", scenario.file
        name = scenario.function.removeprefix("test_").replace("_", " ")
        rust, c = (scenario.outcome(driver) or "not run" for driver in ("rust", "c"))
        lines.append(f"| {file} | {name} | {rust} | {c} |")
    table = "\n".join(lines)
    PAGE.write_text(_GENERATED.sub(lambda _: f"\n{table}\n\n", PAGE.read_text()))
