"""A picture of which strategy wins where, and by how much. Needs the `plot` extra."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ..explanation import plain
from ..problem import split
from ..strategies import available_strategies
from .reports import Row

COLOURS = "#999999", "#000000", "#F0E442", "#CC79A7", "#0072B2", "#E69F00", "#009E73", "#D55E00"


def _area(margin: float) -> float:
    return 8 + 60 * np.log2(min(margin, 8))


def draw(rows: list[Row], title: str, path: Path) -> None:
    colours = dict(zip(available_strategies(), COLOURS * 2, strict=False))
    rows = sorted(rows, key=lambda row: -(row.margin or 1))  # small dots on top
    buckets = [row.bucket for row in rows]
    taps = [split(b.kernel, b.stride, b.dilation).taps for b in buckets]
    channels = [2 / (1 / b.c_in + 1 / b.c_out) / b.groups for b in buckets]
    figure = Figure(figsize=(12, 5.2), layout="constrained")
    figure.suptitle(plain(title), parse_math=False)
    panels = (
        (taps, "taps (of one stride phase)"),
        ([b.outputs for b in buckets], "output length"),
    )
    # Sizes are whole numbers, so without a little scatter the points would hide each other.
    jitter = np.random.default_rng(0).uniform(0.92, 1.08, (2, len(rows)))
    for axes, (values, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        axes.scatter(
            values * jitter[0],
            channels * jitter[1],
            s=[_area(row.margin or 1) for row in rows],
            c=[colours.get(row.family, "#56B4E9") for row in rows],
            alpha=0.6,
            linewidths=0,
        )
        axes.set(xscale="log", yscale="log", xlabel=label)
    figure.axes[0].set_ylabel("channels in a group (harmonic mean of in and out)")

    def dot(colour: str, margin: float, label: str) -> Line2D:
        return Line2D([], [], ls="", marker="o", ms=_area(margin) ** 0.5, color=colour, label=label)

    families = {row.family for row in rows}
    winners = [dot(colour, 2, name) for name, colour in colours.items() if name in families]
    margins = [dot("#555555", margin, f"{margin}x") for margin in (1, 1.5, 2, 4, 8)]
    figure.legend(handles=winners, title="winner", loc="outside right upper", frameon=False)
    figure.legend(handles=margins, title="its lead", loc="outside right lower", frameon=False)
    figure.savefig(path, dpi=110)
