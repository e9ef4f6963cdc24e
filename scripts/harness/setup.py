# SPDX-License-Identifier: GPL-2.0
"""The description of a bench."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .host import BenchError
from .settings import KernelName, Userland

MAX_GUESTS = 16


@dataclass(frozen=True)
class Setup:
    """All that is fixed at boot. Tests with equal setups can share one."""

    guests: int = 1
    kernel: KernelName = "stock"
    userland: Userland = "new"
    packages: Sequence[str] = ()
    """Further Debian packages for the userland."""
    writable: bool = False
    """The guests can write to the working directory."""
    system: Path | None = None
    """An installed Debian to run in the userland's place, with its own modules and with udev."""
    cpus: int = 2
    """One is much quicker on a busy host, where a vCPU spins while it waits for another."""
    memory_mib: int = 1024
    icount: bool = False
    """One vCPU, whose cycle counter counts instructions."""
    iommu: bool = False
    """A strict IOMMU before the NIC, so that the model reports DMA to unmapped memory."""
    model_config: Mapping[str, Any] | None = None
    trace: Path | bool = False
    """Where the model writes the firmware commands; True picks a temporary file."""
    tracing: bool = False
    """The guests' kernels set up tracefs, for `trace-cmd` and `perf`. That slows the boot."""
    kernel_arguments: Sequence[str] = ()
    guest_kernel_arguments: Mapping[int, Sequence[str]] | None = None
    """Further ones for single guests, by their index."""
    qemu_arguments: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.guests <= MAX_GUESTS:
            raise BenchError(f"a bench has 1 to {MAX_GUESTS} guests, not {self.guests}")
        if self.arm64 != (self.userland == "arm64"):
            raise BenchError("the kernel and the userland do not match", "make both arm64")
        if self.iommu and self.kernel != "stock":
            raise BenchError(
                f"the {self.kernel} kernel cannot use the bench's IOMMU", "use the stock kernel"
            )

    @property
    def arm64(self) -> bool:
        """Whether the guests are arm64 machines."""
        return self.kernel == "arm64"
