# SPDX-License-Identifier: GPL-2.0
"""Draws the cost of a poll against the number of QPs on the CQ, on logarithmic axes."""

from collections.abc import Iterator
from math import log

from .drain import QP_COUNTS
from .figures import Figures

_WIDTH, _HEIGHT = 720, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 690, 45, 345
_COSTS = [30, 100, 300, 1000, 3000, 10_000, 30_000]
_COLOURS = {"C": "#0072b2", "Rust": "#d55e00"}
_POLLS = [("one completion", "none"), ("empty CQ", "6 4")]


def _scale(value: float, ticks: list[int], start: int, end: int) -> float:
    return round(start + (end - start) * log(value / ticks[0]) / log(ticks[-1] / ticks[0]), 1)


def _x(qps: int) -> float:
    return _scale(qps, QP_COUNTS, _LEFT, _RIGHT)


def _y(instructions: float) -> float:
    return _scale(instructions, _COSTS, _BOTTOM, _TOP)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{text}</text>'


def _axes() -> Iterator[str]:
    middle = (_LEFT + _RIGHT) / 2
    yield _text(middle, _TOP - 20, "Instructions for one call of ib_poll_cq")
    yield _text(middle, _BOTTOM + 42, "QPs on the CQ")
    for cost in _COSTS:
        yield f'<path d="M{_LEFT} {_y(cost)}H{_RIGHT}" stroke="#ddd"/>'
        yield _text(_LEFT - 8, _y(cost) + 4, f"{cost:,}", "end")
    for qps in QP_COUNTS:
        yield _text(_x(qps), _BOTTOM + 20, f"{qps:,}")


def _curves(drivers: dict[str, Figures]) -> Iterator[str]:
    legend = _TOP + 16
    for driver, figures in drivers.items():
        for index, (poll, dashes) in enumerate(_POLLS):
            pen = f'stroke="{_COLOURS[driver]}" stroke-width="2" stroke-dasharray="{dashes}"'
            points = " ".join(
                f"{_x(qps)},{_y(costs[index].instructions)}" for qps, costs in figures.sweep.items()
            )
            yield f'<polyline points="{points}" fill="none" {pen}/>'
            yield f'<path d="M{_LEFT + 12} {legend}h30" {pen}/>'
            yield _text(_LEFT + 50, legend + 4, f"{driver}, {poll}", "start")
            legend += 22


def svg(c: Figures, rust: Figures) -> str:
    """Returns the chart."""
    frame = f'width="{_WIDTH}" height="{_HEIGHT}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="13">',
        f'<rect {frame} fill="white"/>',
        *_axes(),
        *_curves({"C": c, "Rust": rust}),
        "</svg>\n",
    ]
    return "\n".join(lines)
