# SPDX-License-Identifier: GPL-2.0
"""The long run of `make soak`."""

import sys

from harness import roots

# The soak shares modules with the faults suite, and they import pytest.
sys.path.append(str(roots.pytest()))
