# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: runs rdma-core's Python tests on mana_0, and prints the outcomes as JSON.

The arguments are the ids of the tests to run. Without any, it runs all.
"""

import gzip
import importlib
import json
import random
import shutil
import sys
import tempfile
import unittest
from collections.abc import Iterator
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
OTHER_VENDORS = ("test_cuda", "test_efa", "test_mlx5")


class Outcomes(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.passed: list[str] = []

    def startTest(self, test: unittest.TestCase) -> None:
        # The tests draw random attributes, and some draws make the provider skip.
        random.seed(test.id())
        super().startTest(test)

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed.append(test.id())


def cases(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]


def unpack(folder: Path) -> None:
    """Debian compresses the larger files."""
    folder.mkdir()
    for source in PACKAGED.glob("*.py*"):
        if source.name.startswith(OTHER_VENDORS):
            continue
        if source.suffix == ".gz":
            (folder / source.stem).write_bytes(gzip.decompress(source.read_bytes()))
        else:
            shutil.copy(source, folder)


def main() -> None:
    wanted = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        unpack(Path(folder, "tests"))
        sys.path[:0] = [folder, f"{folder}/tests"]
        sys.argv[1:] = ["--dev", "mana_0"]
        importlib.import_module("args_parser").parser.parse_args()
        outcomes = Outcomes()
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests"))
        chosen = (test for test in cases(suite) if not wanted or test.id() in wanted)
        unittest.TestSuite(chosen).run(outcomes)
    failed = {test.id(): trace for test, trace in outcomes.failures + outcomes.errors}
    skipped = [test.id() for test, _ in outcomes.skipped]
    print("\n" + json.dumps({"passed": outcomes.passed, "failed": failed, "skipped": skipped}))


if __name__ == "__main__":
    main()
