# SPDX-License-Identifier: GPL-2.0
"""Finds every difference between two recordings of a workload."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from .recording import Record, Recording, Workload

PAGE = 4096
HUGE_PAGE_TYPE = 9
FEW_PAGES = 256
ABSENT = "absent"
SENT = "sent"


@dataclass(frozen=True)
class Difference:
    workload: str
    place: str
    """`command`, `command.field`, `command[byte]`, or the name of something that the user sees."""
    c: Any
    rust: Any
    fields: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The rest of the C driver's message."""

    def __str__(self) -> str:
        return f"{self.workload}: {self.place}: {self.c} with C, {self.rust} with Rust"


class HandleMap:
    """Maps each handle or id in the C driver's run to that of the same object in the Rust run."""

    def __init__(self) -> None:
        self._rust_of: dict[str, dict[int, int]] = defaultdict(dict)
        self._c_of: dict[str, dict[int, int]] = defaultdict(dict)

    def pair(self, kind: str, c: int, rust: int) -> None:
        self._rust_of[kind][c], self._c_of[kind][rust] = rust, c

    def same(self, kind: str, c: int, rust: int) -> bool:
        if kind in ("activity", "address"):
            return bool(c) == bool(rust)
        if kind == "virtual_address":
            return bool(c) == bool(rust) and c % PAGE == rust % PAGE
        if c in self._rust_of[kind] or rust in self._c_of[kind]:
            return self._rust_of[kind].get(c) == rust
        # No recorded command created the object: it belongs to mana.ko or the peer, or does not
        # exist.
        return c == rust


class Comparison:
    """Compares workloads in the order in which they ran, since objects outlive them."""

    def __init__(self) -> None:
        self._handles = HandleMap()

    def of(self, workload: Workload, c: Recording, rust: Recording) -> list[Difference]:
        self._workload = workload
        found = [
            *self._commands(c.commands, rust.commands),
            *self._wqes("send", c.sends, rust.sends),
            *self._wqes("receive", c.receives, rust.receives),
        ]
        for name in c.seen | rust.seen:
            found += self._unequal(name, c.seen.get(name, ABSENT), rust.seen.get(name, ABSENT))
        return found + [
            Difference(workload.name, "violation", *sides)
            for sides in [(text, ABSENT) for text in c.violations]
            + [(ABSENT, text) for text in rust.violations]
        ]

    def _unequal(self, place: str, c: Any, rust: Any, fields: Any = ()) -> Iterator[Difference]:
        if c != rust:
            yield Difference(self._workload.name, place, c, rust, dict(fields))

    def _commands(self, c: list[Record], rust: list[Record]) -> Iterator[Difference]:
        names = [[command["name"] for command in commands] for commands in (c, rust)]
        if names[0] == names[1]:
            blocks: Sequence[tuple[str, int, int, int, int]] = [("equal", 0, len(c), 0, len(rust))]
        else:
            blocks = SequenceMatcher(None, names[0], names[1], autojunk=False).get_opcodes()
        for tag, c_start, c_end, rust_start, rust_end in blocks:
            if tag == "equal":
                for pair in zip(c[c_start:c_end], rust[rust_start:rust_end], strict=True):
                    yield from self._command(*pair)
                continue
            for name in names[0][c_start:c_end]:
                yield from self._unequal(name, SENT, ABSENT)
            for name in names[1][rust_start:rust_end]:
                yield from self._unequal(name, ABSENT, SENT)

    def _command(self, c: Record, rust: Record) -> Iterator[Difference]:
        name, requests = c["name"], (c["request"], rust["request"])
        if name == "create_dma_region" and self._has_accidental_page_size(*requests):
            requests = _without_layout(requests[0]), _without_layout(requests[1])
        yield from self._message(name, *requests)
        yield from self._unequal(f"{name}.status", c["status"], rust["status"])
        if c["reply"] and rust["reply"] and c["status"] == rust["status"]:
            for ours, theirs in zip(c["reply"]["ids"], rust["reply"]["ids"], strict=False):
                values = _value(c["reply"], ours), _value(rust["reply"], theirs)
                self._handles.pair(ours["kind"], *values)

    def _has_accidental_page_size(self, c: Record, rust: Record) -> bool:
        """Pages that happen to be adjacent allow a larger page size, which changes the offsets."""
        types = c["fields"]["page_type"], rust["fields"]["page_type"]
        is_small = c["fields"]["length"] < FEW_PAGES * PAGE and not self._workload.fixed_pages
        natural = HUGE_PAGE_TYPE if min(types) >= HUGE_PAGE_TYPE else 0
        return max(types) > natural and (is_small or natural == HUGE_PAGE_TYPE)

    def _wqes(self, side: str, c: list[Record], rust: list[Record]) -> Iterator[Difference]:
        yield from self._unequal(f"number of {side} WQEs", len(c), len(rust))
        for ours, theirs in zip(c, rust, strict=False):
            yield from self._message(side, ours["wqe"], theirs["wqe"])
            for member in ("position", "av"):
                yield from self._unequal(f"{side}.{member}", ours[member], theirs[member])

    def _message(self, name: str, c: Record, rust: Record) -> Iterator[Difference]:
        """Compares handles through the map, then decoded fields, then all remaining bytes."""
        raw = [bytearray.fromhex(message["hex"]) for message in (c, rust)]
        fields = c["fields"]
        for one, other in zip(c["ids"], rust["ids"], strict=False):
            values = _value(c, one), _value(rust, other)
            if not self._handles.same(one["kind"], *values):
                yield Difference(self._workload.name, f"{name}.{one['name']}", *values, fields)
            for data in raw:
                data[one["offset"] : one["offset"] + one["size"]] = bytes(one["size"])

        handles = {one["name"] for one in c["ids"]}
        for key, value in fields.items():
            other = rust["fields"].get(key, ABSENT)
            if key not in handles and value != other:
                _clear_field(raw, value, other)
                if key not in self._workload.random:
                    yield from self._unequal(f"{name}.{key}", value, other, fields)

        yield from self._unequal(f"{name}.bytes", len(raw[0]), len(raw[1]), fields)
        for offset, (c_byte, rust_byte) in enumerate(zip(*raw, strict=False)):
            yield from self._unequal(f"{name}[{offset}]", c_byte, rust_byte, fields)


def _value(message: Record, place: Record) -> int:
    start = 2 * place["offset"]
    digits = message["hex"][start : start + 2 * place["size"]]
    return int.from_bytes(bytes.fromhex(digits), "little")


def _clear_field(raw: list[bytearray], *values: Any) -> None:
    """Clears the bytes of a field that has these two values, so that it is reported only once."""
    if all(isinstance(value, int) for value in values):
        wanted = [value.to_bytes((max(values).bit_length() + 7) // 8, "little") for value in values]
    elif all(isinstance(value, str) and value != ABSENT for value in values):
        wanted = [bytes.fromhex(value) for value in values]
    else:
        return
    size = len(wanted[0])
    for offset in range(len(raw[0])):
        if [data[offset : offset + size] for data in raw] == wanted:
            for data in raw:
                data[offset : offset + size] = bytes(size)
            return


def _without_layout(request: Record) -> Record:
    """Drops the fields that depend on the page size. The model has checked those."""
    fields = {key: request["fields"][key] for key in ("version", "device", "length")}
    return {"hex": "", "ids": [], "fields": fields | {"offset": request["fields"]["offset"] % PAGE}}
