# SPDX-License-Identifier: GPL-2.0
"""The benchmark of the two drivers. README.md has its method."""
