# SPDX-License-Identifier: GPL-2.0
"""The long run of `make soak`."""
