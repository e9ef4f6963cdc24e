# SPDX-License-Identifier: GPL-2.0
"""What the bench is made from. Moving to another kernel or Debian release starts here."""

from pathlib import Path
from typing import Literal

# The oldest series that the driver supports.
KERNEL_SERIES = "7.3"
KERNEL_FLAVOUR = "cloud-amd64"
ARM64_FLAVOUR = "arm64-16k"

# A Rust module needs the very compiler that built the kernel, which is this suite's.
STABLE = "trixie"
# Has the kernel, and a QEMU with vfio-user.
BACKPORTS = f"{STABLE}-backports"
# Has a recent rdma-core, DPDK and the linters.
TESTING = "forky"
UNSTABLE = "sid"
EXPERIMENTAL = "experimental"
# Where the bench looks for a kernel release, in this order.
KERNEL_SUITES = (BACKPORTS, TESTING, UNSTABLE, EXPERIMENTAL)

CHECKOUT = Path(__file__).resolve().parents[2]

Driver = Literal["rust", "c"]
KernelName = Literal["stock", "debug", "arm64"]
Userland = Literal["new", "old", "arm64"]
