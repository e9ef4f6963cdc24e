# SPDX-License-Identifier: GPL-2.0
"""The bench and the program that the tests of races and of removal share."""

from pathlib import Path

import pytest

from tests.support.load import TWO_PORTS

TWO_PORT_BENCH = pytest.mark.bench(model_config=TWO_PORTS)
CHURN = Path(__file__).with_name("churn.c")
