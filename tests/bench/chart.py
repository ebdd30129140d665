#!/usr/bin/env python3
"""Draws the chart of docs/performance.md from the JSON that bench-table writes.

tests/bench/chart.py docs/performance.json >docs/performance.svg
"""

import json
import math
import sys
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LEFT, RIGHT, TOP, ROW = 860, 330, 60, 72, 22
TICKS = (0.25, 0.5, 1, 2, 4, 8)
INK, GRID, BAR, MUST = "#1f2328", "#d0d7de", "#9ec5f4", "#cf222e"


def x_of(ratio: float) -> float:
    """The axis is logarithmic, so that half as fast and twice as fast are equally far from level."""
    share = math.log(max(ratio, TICKS[0]) / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, colour: str, width: int) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw_row(row: dict[str, Any], y: float) -> list[str]:
    start, end = sorted((x_of(1), x_of(row["ratio"])))
    shapes = [
        text(LEFT - 10, y, row["name"], "end"),
        f'<rect x="{start}" y="{y - 7}" width="{round(end - start, 1)}" height="14" fill="{BAR}"/>',
        text(WIDTH - 12, y, f"{row['ratio']:.2f}", "end"),
    ]
    shapes += [f'<circle cx="{x_of(case["ratio"])}" cy="{y}" r="2" fill="{INK}"/>' for case in row["cases"]]
    if row["must"] > 0:
        shapes.append(upright(x_of(row["must"]), y - 9, y + 9, MUST, 2))
    return shapes


def draw(results: dict[str, Any]) -> str:
    rows = results["rows"]
    bottom = TOP + ROW * len(rows)
    shapes = [
        f'<rect width="{WIDTH}" height="{bottom}" fill="white"/>',
        text(12, 16, f"Speed as a multiple of the peer's: {results['card']}, {results['peer']}"),
        text(12, 34, "Bar: geometric mean. Dots: single products. Red mark: the target."),
    ]
    for tick in TICKS:
        shapes.append(upright(x_of(tick), TOP - 10, bottom - 10, INK if tick == 1 else GRID, 1))
        shapes.append(text(x_of(tick), TOP - 20, f"{tick:g}", "middle"))
    for index, row in enumerate(rows):
        shapes += draw_row(row, TOP + ROW * index)
    size = f'width="{WIDTH}" height="{bottom}" viewBox="0 0 {WIDTH} {bottom}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, *shapes, "</svg>"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(draw(json.loads(Path(sys.argv[1]).read_text())))
