# SPDX-License-Identifier: GPL-2.0
"""Counts what verbs cost under the kernel's C driver and under the Rust one."""

import argparse
import re
import sys
from pathlib import Path

from harness import build, host
from harness.host import BenchError
from harness.settings import CHECKOUT, Driver

from . import chart, figures, report
from .data_path import WrongCompletions

PAGE = CHECKOUT / "docs/performance.md"
CHART = CHECKOUT / "docs/poll-cost.svg"
GENERATED = re.compile(r"(?<=<!-- make bench: begin -->\n).*(?=<!-- make bench: end -->)", re.S)


def measure(driver: Driver, quick: bool) -> figures.Figures:
    print(f"measuring the {driver} driver", file=sys.stderr)
    try:
        return figures.collect(driver, quick=quick)
    except WrongCompletions as error:
        raise BenchError(f"the {driver} driver gave wrong completions: {error}") from error


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true", help="measure only the data path")
    extent.add_argument(
        "--update-docs", action="store_true", help="rewrite the tables and the chart in docs/"
    )
    parser.add_argument(
        "--profile", action="store_true", help="split the Rust driver's data path by function"
    )
    parser.add_argument(
        "--steps", type=Path, metavar="FILE", help="write how often each of its instructions ran"
    )
    options = parser.parse_args()

    # A module that does not build should not cost a run of the C driver first.
    build.driver()
    c, rust = measure("c", options.quick), measure("rust", options.quick)

    tables = report.tables(c, rust)
    if options.profile:
        print(report.profile(rust), end="\n\n")
    print(tables)
    if options.steps:
        options.steps.write_text(report.listing(rust))
    if options.update_docs:
        brief = report.tables(c, rust, brief=True)
        PAGE.write_text(GENERATED.sub(lambda _: f"\n{brief}\n\n", PAGE.read_text()))
        CHART.write_text(chart.svg(c, rust))
    return 0


host.script(main)
