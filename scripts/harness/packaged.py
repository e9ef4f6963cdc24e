# SPDX-License-Identifier: GPL-2.0
"""A kernel as Debian packages it, and what the installer makes of it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import apt, cache, host, roots, sandbox
from .host import Argv, BenchError
from .releases import Release
from .settings import ARM64_FLAVOUR, BACKPORTS, CHECKOUT, KERNEL_FLAVOUR

_INSTALLER = CHECKOUT / "installer"


@dataclass(frozen=True)
class PackagedKernel:
    """One flavour of a release. Its packages are fetched on first use."""

    release: Release
    arm64: bool = False

    @property
    def uname(self) -> str:
        """Its `uname -r`."""
        return self.release.uname(self._flavour)

    @property
    def _flavour(self) -> str:
        return ARM64_FLAVOUR if self.arm64 else KERNEL_FLAVOUR

    def root(self) -> Path:
        """Returns the folder into which the packages are unpacked."""
        release, arch = self.release, "arm64" if self.arm64 else "amd64"

        def make(path: Path) -> None:
            with apt.archive(release.suite, path, arch) as archive:
                archive.unpack(release.pinned(*release.flavour_packages(self._flavour)), path)
            with apt.archive(release.suite, path) as archive:
                archive.unpack(release.pinned(*release.build_packages()), path)
            makefile = path / f"usr/src/linux-headers-{self.uname}/Makefile"
            makefile.write_text(makefile.read_text().replace("/usr/src/", f"{path}/usr/src/"))

        inputs = (self.uname, release.version)
        return cache.step("packages", inputs, make, doing=f"fetching Linux {self.uname}", gib=0.5)

    def headers(self) -> Path:
        """Returns what the installer calls KDIR."""
        return self.root() / f"usr/src/linux-headers-{self.uname}"

    def modules(self) -> Path:
        """Returns its folder of /lib/modules."""
        return self.root() / "usr/lib/modules" / self.uname

    def image(self) -> Path:
        """Returns the signed image."""
        return self.modules() / "vmlinuz"

    def config(self, option: str) -> str:
        """Returns the value of a string option, such as RUSTC_VERSION_TEXT."""
        text = (self.headers() / ".config").read_text()
        return next(iter(re.findall(rf'^CONFIG_{option}="(.*)"$', text, re.MULTILINE)), "")

    def compilers(self) -> Path:
        """Returns a root with the compilers of the Debian suite that built it."""
        if self.release.suite == BACKPORTS:
            return roots.cross_tools() if self.arm64 else roots.tools()
        if self.arm64:
            raise BenchError(f"the bench has arm64 kernels only from {BACKPORTS}")
        gcc = self.config("CC_VERSION_TEXT").split()[0].partition("-linux-gnu-")[2]
        return roots.compilers(self.release.suite, gcc, self.config("RUSTC_VERSION_TEXT"))

    def installer(self, command: str, **variables: str | Path) -> Argv:
        """Returns the command line that runs `mana-ib command` for this kernel."""
        variables |= {"KDIR": self.headers(), "INSTALL_MOD_PATH": self.root() / "usr"}
        env = {name: str(value) for name, value in variables.items()}
        return sandbox.command(self.compilers(), [_INSTALLER / "mana-ib", command], env=env)

    def refusal(self) -> str | None:
        """Returns why the installer declines this kernel, or None if it accepts it."""

        def check(path: Path) -> None:
            command = host.tethered(self.installer("check"))
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            problems = re.findall(r"^problem: (.*)", result.stderr, re.MULTILINE)
            if result.returncode and not problems:
                raise BenchError(f"`mana-ib check` failed:\n{host.tail(result.stderr)}")
            (path / "refusal").write_text("; ".join(problems))

        files = ("checks.sh", "interfaces.sh", "known-structures")
        path = cache.step("check", self._inputs(*files), check, doing=f"checking {self.uname}")
        return (path / "refusal").read_text() or None

    def metadata(self, source: Path) -> Path:
        """Returns the tree with the Rust metadata, which the installer makes from `source`."""

        def make(path: Path) -> None:
            tree = host.run(self.installer("prepare", LINUX_SOURCE=source, MANA_IB_METADATA=path))
            (path / "tree").symlink_to(tree.strip())

        inputs = self._inputs("kernel.sh", "metadata.sh")
        doing = f"preparing {self.uname} for Rust modules (about 2 minutes)"
        return (cache.step("metadata", inputs, make, doing=doing, gib=0.5) / "tree").resolve()

    def _inputs(self, *installer_files: str) -> object:
        """Returns the inputs of a cache step that runs the code in these files, less comments."""
        texts = [(_INSTALLER / name).read_text() for name in installer_files]
        code = [re.sub(r"^\s*#.*\n", "", text, flags=re.MULTILINE) for text in texts]
        return (self.root().name, self.compilers().name, code)
