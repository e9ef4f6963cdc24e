# SPDX-License-Identifier: GPL-2.0
"""Runs in a guest: runs rdma-core's Python tests on mana_0, and prints each outcome as JSON."""

import gzip
import importlib
import json
import random
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

PACKAGED = Path("/usr/share/doc/rdma-core/tests")
OTHER_VENDORS = ("test_cuda", "test_efa", "test_mlx5")


class Outcomes(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.passed = []

    def startTest(self, test):
        # The tests draw random attributes, and some draws make the provider skip.
        random.seed(test.id())
        super().startTest(test)

    def addSuccess(self, test):
        self.passed.append(test.id())


def unpack(folder):
    """Debian compresses the larger files."""
    folder.mkdir()
    for source in PACKAGED.glob("*.py*"):
        if source.name.startswith(OTHER_VENDORS):
            continue
        if source.suffix == ".gz":
            (folder / source.stem).write_bytes(gzip.decompress(source.read_bytes()))
        else:
            shutil.copy(source, folder)


def main():
    with tempfile.TemporaryDirectory() as folder:
        unpack(Path(folder, "tests"))
        sys.path[:0] = [folder, f"{folder}/tests"]
        sys.argv[1:] = ["--dev", "mana_0"]
        importlib.import_module("args_parser").parser.parse_args()
        outcomes = Outcomes()
        unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module("tests")).run(
            outcomes
        )
    failed = {test.id(): trace for test, trace in outcomes.failures + outcomes.errors}
    skipped = [test.id() for test, _ in outcomes.skipped]
    print("\n" + json.dumps({"passed": outcomes.passed, "failed": failed, "skipped": skipped}))


if __name__ == "__main__":
    main()
