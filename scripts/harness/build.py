# SPDX-License-Identifier: GPL-2.0
"""Builds what runs in guests and beside them. Sources are mounted read-only for the compilers."""

import functools
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import cache, host, kernel, roots, sandbox
from .host import Argv, BenchError
from .settings import CHECKOUT, KernelName, Userland

AGENT = Path(__file__).with_name("in_guest") / "agent.rs"


def modules(
    folder: Path,
    kernel_name: KernelName = "stock",
    variables: Sequence[str] = (),
    *,
    copy_to: Path | None = None,
) -> list[Path]:
    """Builds the kernel modules of a folder with a Kbuild file, and returns them in its order.

    Each set of make `variables` has its own output, so all stay incremental. Copies in `copy_to`
    are safe from the next build.
    """
    folder = folder.resolve()
    if not (folder / "Kbuild").is_file():
        raise BenchError(f"{folder} has no Kbuild file", "add one, such as `obj-m := example.o`")
    target = kernel.get(kernel_name)
    key = cache.digest(str(folder), str(target.objects), list(variables))
    output = cache.output(f"{folder.name}-{kernel_name}-{key}")
    # BTF would need the kernel's own vmlinux, with debug information.
    arguments = [f"M={folder}", f"MO={output}", "CONFIG_DEBUG_INFO_BTF_MODULES=", *variables]
    with cache.locked(output):
        _compile(
            target.make(*arguments, "modules"), folder, f"the module in {folder}", target.compilers
        )
        order = (output / "modules.order").read_text().split()
        built = [(output / name).with_suffix(".ko") for name in order]
        return [Path(shutil.copy(module, copy_to)) for module in built] if copy_to else built


def driver(
    kernel_name: KernelName = "stock",
    *,
    clippy: bool = False,
    kunit: bool = False,
    copy_to: Path | None = None,
) -> Path:
    """Builds the Rust mana_ib.ko."""
    variables = ["CLIPPY=1", "KRUSTFLAGS=-Dwarnings", "KCFLAGS=-Werror"] if clippy else []
    variables += ["MANA_IB_KUNIT=1"] if kunit else []
    (module,) = modules(CHECKOUT, kernel_name, variables, copy_to=copy_to)
    return module


@functools.cache
def driver_once(kernel_name: KernelName, kunit: bool, folder: Path) -> Path:
    """Returns a copy of the driver under `folder`, which later edits and builds do not change."""
    copies = Path(tempfile.mkdtemp(prefix="driver-", dir=folder))
    return driver(kernel_name, kunit=kunit, copy_to=copies)


def program(*sources: Path, userland: Userland = "new", flags: Sequence[str] = ()) -> Path:
    """Builds a C program against a guest's rdma-core. Guests see it at the returned path.

    It is built again when a source, or a header beside one, changes.
    """
    sources = tuple(source.resolve() for source in sources)
    headers = sorted({header for source in sources for header in source.parent.glob("*.h")})
    root = roots.guest(userland)
    contents = [path.read_bytes() for path in (*sources, *headers)]
    output = cache.output("programs") / cache.digest(contents, root.name, list(flags))
    binary = output / sources[0].stem
    with cache.locked(output):
        if not binary.exists():
            output.mkdir(exist_ok=True)
            partial = output / "partial"
            gcc = ["gcc", f"--sysroot={root}", "-O2", "-g", "-Wall", "-Wextra", "-Werror"]
            libraries = ["-libverbs", "-lrdmacm", "-lmana", "-libumad", "-pthread"]
            argv: Argv = [*gcc, "-o", partial, *sources, *flags, "-Wl,--as-needed", *libraries]
            _compile(argv, sources[0].parent, sources[0].name)
            partial.rename(binary)
    return binary


def agent(*, arm64: bool = False) -> Path:
    """Builds the program that runs the host's commands in a guest."""

    def make(path: Path) -> None:
        # Static, so that it starts quickly and in any userland.
        flags = ["--edition=2021", "-O", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]
        if arm64:
            flags += ["--target=aarch64-unknown-linux-gnu", "-Clinker=aarch64-linux-gnu-gcc"]
        argv: Argv = ["rustc", *flags, "--out-dir", path, AGENT]
        _compile(argv, AGENT.parent, "the guest agent", tools)

    tools = roots.cross_tools() if arm64 else roots.tools()
    name = "agent-arm64" if arm64 else "agent"
    return cache.step(name, AGENT.read_bytes(), make, doing="building the guest agent") / "agent"


def selftest() -> Path:
    """Builds the program behind `mana-ib selftest` as the installer does. Guests can run it."""
    sources = sorted((CHECKOUT / "selftest/src").rglob("*.rs"))
    installer = CHECKOUT / "installer/selftest.sh"

    def make(path: Path) -> None:
        cache_variable = f"MANA_IB_METADATA={path}"
        argv: Argv = ["env", cache_variable, installer.with_name("mana-ib"), "selftest-program"]
        _compile(argv, installer.parent, "the selftest")

    inputs = [source.read_bytes() for source in (*sources, installer)]
    (program,) = cache.step("selftest", inputs, make, doing="building the selftest").glob("self*")
    return program


@functools.cache
def model() -> Path:
    """Builds the device model with the host's cargo."""
    host.require("cargo", "cc")
    cargo = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    messages = host.run(cargo, cwd=CHECKOUT / "tests/model").splitlines()
    executables = [json.loads(message).get("executable") for message in messages]
    return next(Path(path) for path in executables if path and path.endswith("/mana-model"))


def _compile(argv: Argv, folder: Path, what: str, tools: Path | None = None) -> None:
    """Runs a compiler, and lets the user see its warnings."""
    mounts = [sandbox.Mount(path, path, writable=False) for path in (CHECKOUT, folder)]
    # Last, in case the cache lies in one of those.
    mounts.append(sandbox.Mount(cache.directory(), cache.directory(), writable=True))
    command = sandbox.command(tools or roots.tools(), argv, mounts)
    sys.stderr.flush()
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, check=False).returncode:
        raise BenchError(f"{what} does not build")
