#!/usr/bin/env python3
"""Draws the figures of `run.py --json` as an SVG: each case's speed-up over its best peer, a row per suite."""

from __future__ import annotations

import argparse
import json
import math
import statistics
from html import escape
from pathlib import Path

WIDTH, LEFT, RIGHT, TOP, ROW = 760, 110, 70, 44, 34
TICKS = (0.5, 1, 2, 4, 8, 16, 32)
FASTER, SLOWER, INK = "#1f6fb2", "#c8501e", "#222"


def position(speedup: float) -> float:
    share = math.log(min(max(speedup, TICKS[0]), TICKS[-1]) / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{INK}">{escape(words)}</text>'


def rule(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw(suites: dict[str, list[float]]) -> str:
    bottom = TOP + ROW * len(suites)
    parts = [text(LEFT, 24, "start", "Speed-up over the best peer: a dot per case, and a bar at the geometric mean")]
    for tick in TICKS:
        parts.append(rule(position(tick), TOP, bottom, INK if tick == 1 else "#ddd"))
        parts.append(text(position(tick), bottom + 18, "middle", f"{tick}x"))
    for row, (suite, speedups) in enumerate(suites.items()):
        y, mean = TOP + ROW * row + ROW // 2, statistics.geometric_mean(speedups)
        parts += [text(LEFT - 12, y + 5, "end", suite), text(WIDTH - 14, y + 5, "end", f"{mean:.2f}x")]
        for speedup in speedups:
            colour = FASTER if speedup >= 1 else SLOWER
            parts.append(f'<circle cx="{position(speedup)}" cy="{y}" r="4.5" fill="{colour}" fill-opacity="0.55"/>')
        parts.append(rule(position(mean), y - 11, y + 11, INK, 3))
    size = f'width="{WIDTH}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    suites: dict[str, list[float]] = {}
    for case in json.loads(parser.parse_args().figures.read_text())["cases"]:
        if case["speedup"]:
            suites.setdefault(Path(case["suite"]).stem, []).append(case["speedup"])
    print(draw(suites))


if __name__ == "__main__":
    main()
