# SPDX-License-Identifier: GPL-2.0
"""The benchmark of the two drivers. docs/performance.md has its results and its method."""
