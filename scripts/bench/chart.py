"""The README's chart."""

import json
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import numpy as np
from typer import Argument

from .layers import describe, ratios

TITLES = {
    "prepared": "prepare, over the fastest of all peers",
    "one-shot": "one-shot call, over the fastest one-shot peer",
}


def chart(
    results: Annotated[Path, Argument(exists=True, dir_okay=False, help="From layers --json.")],
    output: Annotated[Path, Argument(help="The picture to write.")],
) -> None:
    """Draw each layer's lead over the fastest peer, by kind."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullLocator

    run = json.loads(results.read_text())
    records = [record for record in run["layers"] if not record["random"]]
    kinds = sorted({record["layer"]["kind"] for record in records})
    figure = Figure(figsize=(10, 1.4 + 0.45 * len(kinds)), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for panel, (mode, title) in zip(panels, TITLES.items(), strict=True):
        leads = ratios(records, mode)
        for row, kind in enumerate(kinds):
            if values := [lead for group, _, lead in leads if group == kind]:
                mean, spread = geometric_mean(values), np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
                panel.scatter(values, row + spread, s=18, color="C0", alpha=0.7, linewidths=0)
                panel.vlines(mean, row - 0.3, row + 0.3, color="C3", linewidth=2.5)
                where = panel.get_yaxis_transform()
                panel.text(1.01, row, f"{mean:.1f}x", color="C3", va="center", transform=where)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(
            title=title, xscale="log", xlabel="times faster (dots: layers; red: geometric mean)"
        )
        panel.xaxis.set(major_locator=LogLocator(2), minor_locator=NullLocator())
        panel.xaxis.set_major_formatter("{x:.3g}x")
        panel.grid(axis="x", alpha=0.3)
    panels[0].set(yticks=range(len(kinds)), yticklabels=kinds, ylim=(len(kinds) - 0.5, -0.5))
    figure.suptitle(f"{len(records)} layers; {describe(run)}")
    figure.savefig(output, dpi=120)
