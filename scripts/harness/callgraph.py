# SPDX-License-Identifier: GPL-2.0
"""The call graph of an x86-64 kernel module, from its disassembly and relocations."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from . import host, roots, sandbox
from .host import BenchError

_SYMBOL = re.compile(r"([0-9a-f]{16}) .{6}(.) (\S+)\t([0-9a-f]{16}) (?:\.hidden )?(.+)")
_SECTION = re.compile(r"Disassembly of section (\S+):")
_RELOCATION = re.compile(r"\s+([0-9a-f]{16}):\s+(R_X86_64_\w+)\s+(.+?)([+-]0x[0-9a-f]+)?")
_INSTRUCTION = re.compile(r"\s*([0-9a-f]+): ([0-9a-f ]+?)\s*\t(.+)")
_BRANCH = re.compile(r"(?:\w+\s+)?(?:call|j)\w*\s+(?:(\*)|0x([0-9a-f]+))")
_TRAP = re.compile(r"\bud[012]|<unknown>")
_RELATIVE = ("R_X86_64_PC32", "R_X86_64_PLT32")
_RETPOLINE = "__x86_indirect_"


class Kind(Enum):
    """A way for control to leave the code that the graph knows."""

    EXTERNAL = "calls"
    INDIRECT = "calls through"
    TRAP = "executes"


@dataclass(frozen=True)
class Exit:
    """Where control leaves, and a shortest chain of calls that leads there."""

    kind: Kind
    target: str
    path: tuple[str, ...]

    def __str__(self) -> str:
        return f"{' -> '.join(self.path)} {self.kind.value} {self.target}"


@dataclass
class _Instruction:
    end: int
    text: str
    symbol: str | None = None
    offset: int = 0
    """Where it points, from the start of `symbol`."""


@dataclass(eq=False)
class _Function:
    name: str
    section: str
    addresses: range
    instructions: list[_Instruction] = field(default_factory=list)


class CallGraph:
    """The functions of one module. Taking the address of one counts as calling it."""

    def __init__(self, module: Path) -> None:
        options = ["--syms", "--disassemble", "--reloc", "--demangle"]
        listing = host.run(sandbox.command(roots.tools(), ["llvm-objdump", *options, module]))
        self._symbols: dict[str, list[tuple[str, int]]] = {}
        self._functions: dict[str, list[_Function]] = {}
        symbols, _, code = listing.partition("\nDisassembly")
        self._read_symbols(symbols)
        self._read_code(f"Disassembly{code}")

    def exits(self, pattern: str) -> set[Exit]:
        """Returns each way out that the functions whose names match `pattern` can reach."""
        functions = (function for section in self._functions.values() for function in section)
        paths: dict[_Function, tuple[str, ...]] = {
            function: (function.name,)
            for function in functions
            if re.fullmatch(pattern, function.name)
        }
        if not paths:
            raise BenchError(f"the module has no function like {pattern}")

        found = set()
        waiting = deque(paths)
        while waiting:
            caller = waiting.popleft()
            if not caller.instructions:
                raise BenchError(f"found no instructions in {caller.name}")
            for step in (step for it in caller.instructions for step in self._steps(caller, it)):
                if not isinstance(step, _Function):
                    found.add(Exit(*step, paths[caller]))
                elif step not in paths:
                    paths[step] = (*paths[caller], step.name)
                    waiting.append(step)
        return found

    def _steps(
        self, caller: _Function, instruction: _Instruction
    ) -> Iterator[_Function | tuple[Kind, str]]:
        symbol, branch = instruction.symbol, _BRANCH.match(instruction.text)
        if _TRAP.match(instruction.text):
            yield Kind.TRAP, instruction.text.split()[0]
        elif (branch and branch[1]) or (symbol or "").startswith(_RETPOLINE):
            yield Kind.INDIRECT, symbol if symbol and branch and branch[1] else "a pointer"
        elif symbol in self._symbols:
            # Demangled names need not be unique, so follow all that could be meant.
            for section, address in self._symbols[symbol]:
                if branch or section in self._functions:
                    yield self._function_at(section, address + instruction.offset)
        elif symbol and branch:
            yield Kind.EXTERNAL, symbol
        elif branch:
            yield self._function_at(caller.section, int(branch[2], 16))

    def _function_at(self, section: str, address: int) -> _Function:
        for function in self._functions.get(section, ()):
            if address in function.addresses:
                return function
        raise BenchError(f"there is no function at {section}+{address:#x}")

    def _read_symbols(self, listing: str) -> None:
        for match in filter(None, map(_SYMBOL.fullmatch, listing.splitlines())):
            start, kind, section, size, name = int(match[1], 16), *match.group(2, 3, 4, 5)
            if section != "*UND*":
                self._symbols.setdefault(name, []).append((section, start))
            if kind == "F":
                function = _Function(name, section, range(start, start + int(size, 16)))
                self._functions.setdefault(section, []).append(function)

    def _read_code(self, listing: str) -> None:
        starts: dict[int, list[_Function]] = {}
        current: list[_Function] = []
        instruction = _Instruction(0, "")
        for line in listing.splitlines():
            if match := _SECTION.fullmatch(line):
                starts, current = {}, []
                for function in self._functions.get(match[1], ()):
                    starts.setdefault(function.addresses.start, []).append(function)
            elif match := _RELOCATION.fullmatch(line):
                instruction.symbol, instruction.offset = match[3], int(match[4] or "0", 16)
                if match[2] in _RELATIVE:
                    instruction.offset += instruction.end - int(match[1], 16)
            elif match := _INSTRUCTION.fullmatch(line):
                address = int(match[1], 16)
                instruction = _Instruction(address + len(match[2].split()), match[3])
                # Identical functions share their code.
                current = starts.get(address, current)
                for function in current:
                    if address in function.addresses:
                        function.instructions.append(instruction)
