# SPDX-License-Identifier: GPL-2.0
"""Reports each KUnit case of src/kunit/ as a test. They all run when the module is loaded."""

import re

import pytest

from harness import build, host, roots, sandbox
from harness.settings import CHECKOUT

pytestmark = pytest.mark.bench(driver=None, kernel="debug")

RESULTS = "/sys/kernel/debug/kunit"


def cases_in_source():
    for path in sorted((CHECKOUT / "src/kunit").glob("*.rs")):
        _, *parts = re.split(r"#\[kunit_tests\((\w+)\)\]", path.read_text())
        for suite, text in zip(parts[::2], parts[1::2], strict=True):
            yield from ((suite, case) for case in re.findall(r"#\[test\]\s+fn (\w+)", text))


CASES = list(cases_in_source())


@pytest.fixture(scope="module")
def reports():
    return {}


@pytest.fixture
def results(guest, reports):
    """KUnit's report on each suite. The first test that asks runs them all."""
    if not reports:
        guest.run(scatter_rings(True))
        guest.load_driver("rust", kunit=True)
        guest.run(scatter_rings(False))
        for suite in guest.run(f"ls {RESULTS}").stdout.split():
            if suite.startswith("mana_ib_"):
                reports[suite] = guest.run(f"cat {RESULTS}/{suite}/results").stdout
    return reports


def scatter_rings(enable):
    """Returns a script that fails page allocations of order 2 and up, in tasks that opt in."""
    settings = {"task-filter": "Y", "ignore-gfp-wait": "N", "min-order": 2, "times": -1}
    settings |= {"verbose": 0, "probability": 100}
    if not enable:
        settings = {"probability": 0, "task-filter": "N", "ignore-gfp-wait": "Y", "min-order": 1}
    folder = "/sys/kernel/debug/fail_page_alloc"
    return " && ".join(f"echo {value} >{folder}/{name}" for name, value in settings.items())


@pytest.mark.parametrize(("suite", "case"), CASES)
def test_case(results, suite, case):
    assert re.search(rf"^ +ok \d+ {case}$", results[suite], re.MULTILINE), results[suite]


def test_every_case_that_ran_is_reported(results):
    ran = re.findall(r"^ +(?:not )?ok \d+ (\w+)", "".join(results.values()), re.MULTILINE)
    assert sorted(ran) == sorted(case for _, case in CASES)


@pytest.mark.usefixtures("results")
def test_the_cases_leak_nothing(guest):
    guest.unload_driver()
    assert guest.leaks() == ""


@pytest.mark.parametrize("kunit", [False, True])
def test_the_suites_are_built_only_on_request(kunit):
    # The debug kernel has KUnit, so nothing but the request keeps them out.
    module = build.driver("debug", kunit=kunit)
    listing = host.run(sandbox.command(roots.tools(), ["llvm-objdump", "-ht", module]))
    traces = [".kunit_test_suites", "kunit_rust_wrapper"]
    assert [trace in listing for trace in traces] == [kunit, kunit]


def test_the_suites_pass_clippy():
    # Not in `make lint`, which would then have to wait for the debug kernel.
    assert build.driver("debug", clippy=True, kunit=True).is_file()
