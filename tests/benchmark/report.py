# SPDX-License-Identifier: GPL-2.0
"""Formats both drivers' figures as Markdown tables that also read well in a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from .breakdown import KINDS
from .data_path import Cost
from .drain import QP_COUNTS
from .figures import OPERATIONS, RC_OPERATIONS, Figures

_Row = Sequence[str]


def _table(header: _Row, rows: Sequence[_Row]) -> str:
    widths = [max(len(row[column]) for row in (header, *rows)) for column in range(len(header))]

    def line(row: _Row) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))
        return f"| {' | '.join((row[0].ljust(widths[0]), *numbers))} |"

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, (header, rule, *rows)))


def _data_path(c: Figures, rust: Figures) -> Iterator[_Row]:
    for operation in (*OPERATIONS, *RC_OPERATIONS):
        ours, upstream = rust.operations[operation.name].instructions, operation.upstream
        stock = c.operations.get(operation.name)
        absent = f"({operation.c_defect})" if operation.c_defect else ""
        yield (
            operation.name,
            f"{stock.instructions:,.0f}" if stock else absent,
            f"{upstream:,}" if upstream else "",
            f"{ours:,.0f}",
            f"{ours / stock.instructions:.2f}" if stock else "",
            f"{ours / upstream:.2f}" if upstream else "",
        )


def _nvme(_: Figures, rust: Figures) -> Iterator[_Row]:
    for name, cost in rust.nvme.items():
        counts = (cost.locks, cost.doorbells, cost.interrupts)
        yield name, f"{cost.instructions:,.0f}", *(f"{count:.1f}" for count in counts)


def _control_summary(c: Figures, rust: Figures) -> Iterator[_Row]:
    """One size of each verb."""
    rows = _control_path(c, rust)
    return (row for row in rows if row[0].endswith(("100 live", "25 MiB", "100 connections")))


def _synchronisation(c: Figures, rust: Figures) -> Iterator[_Row]:
    def cells(cost: Cost | None) -> _Row:
        return (str(cost.locks), str(cost.atomics)) if cost else ("", "")

    for name, ours in rust.operations.items():
        yield name.removesuffix(", each"), *cells(c.operations.get(name)), *cells(ours)


def _resources(c: Figures, rust: Figures) -> Iterator[_Row]:
    for name, ours in rust.resources.items():
        yield name, str(round(c.resources[name], 1)), str(round(ours, 1))


def _control_path(c: Figures, rust: Figures) -> Iterator[_Row]:
    for name, sizes in rust.control.items():
        for size, ours in sizes.items():
            theirs = c.control[name][size]
            cells = f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.2f}"
            yield f"{name}, {size}", *cells


def _breakdown(c: Figures, rust: Figures) -> Iterator[_Row]:
    pairs = [(c.breakdown[verb], ours) for verb, ours in rust.breakdown.items()]
    if pairs:
        for kind in KINDS:
            yield kind, *(f"{theirs[kind]:,} / {ours[kind]:,}" for theirs, ours in pairs)
        yield (
            "Total of these",
            *(f"{theirs.total():,} / {ours.total():,}" for theirs, ours in pairs),
        )


def _growth(c: Figures, rust: Figures) -> Iterator[_Row]:
    def row(name: str, theirs: float, ours: float) -> _Row:
        return name, f"{theirs:.2f}", f"{ours:.2f}"

    few, many = QP_COUNTS[0], QP_COUNTS[-1]
    for index, name in enumerate(("Poll one completion", "Poll an empty CQ")):
        theirs, ours = (
            each.sweep[many][index].instructions / each.sweep[few][index].instructions
            for each in (c, rust)
        )
        yield row(f"{name}, from {few} to {many:,} QPs", theirs, ours)
    for name, sizes in rust.control.items():
        *_, small, large = sizes
        theirs, ours = (each.control[name][large] / each.control[name][small] for each in (c, rust))
        yield row(f"{name}, from {small} to {large}", theirs, ours)


def tables(c: Figures, rust: Figures, *, brief: bool = False) -> str:
    """Returns every table that has rows or, with `brief`, those of the docs."""
    control = ("Control path, in instructions", "C 7.3", "Rust", "Rust / C")
    ratios = ("Rust / C", "Rust / upstream")
    sections = [
        (("Data path, in instructions", "C 7.3", "Upstream", "Rust", *ratios), _data_path),
        (("One NVMe I/O, on the host", "Instructions", "Locks", "Doorbells", "Interrupts"), _nvme),
        (control, _control_summary if brief else _control_path),
    ]
    details = [
        (("In one call", "C locks", "C atomics", "Rust locks", "Rust atomics"), _synchronisation),
        (("Doorbells and memory", "C", "Rust"), _resources),
        (("Kind of work, in instructions: C / Rust", *rust.breakdown), _breakdown),
        (("Growth with size, as a factor", "C", "Rust"), _growth),
    ]
    sections += [] if brief else details
    filled = [(header, list(rows(c, rust))) for header, rows in sections]
    parts = [_table(header, rows) for header, rows in filled if rows]
    return "\n\n".join((f"Measured on Linux {rust.kernel}.", *parts))


def profile(figures: Figures) -> str:
    """Returns, for one call of each operation, the instructions that each function ran."""
    lines = []
    for name, cost in figures.operations.items():
        functions: Counter[str] = Counter()
        for place, times in cost.steps.items():
            functions[place.partition("+")[0]] += times
        lines.append(f"{name.removesuffix(', each')}: {functions.total()} instructions")
        lines += [f"{times:8} {function}" for function, times in functions.most_common()]
    return "\n".join(lines)


def listing(figures: Figures) -> str:
    """Returns how often each instruction ran, to be read beside a disassembly."""
    return "".join(
        f"{name}\n" + "".join(f"{times:8} {place}\n" for place, times in cost.steps.items())
        for name, cost in figures.operations.items()
    )
