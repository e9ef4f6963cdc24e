# SPDX-License-Identifier: GPL-2.0
"""The test bench: Debian roots, kernels, QEMU guests and the device model.

docs/testing.md is the manual.
"""
