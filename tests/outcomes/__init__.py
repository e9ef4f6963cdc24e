# SPDX-License-Identifier: GPL-2.0
"""The table of `make outcomes`: how each scenario ends under each driver."""
