"""The small-network comparison: K = 3 and C_out = 3, as N, C_in and F each grow."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from .layer import Layer, require
from .peers import PEERS, need_torch
from .report import duration, progress, show, summarise, times
from .timing import race

BASE = Layer(n=1000, c_in=3, c_out=3, length=100, kernel=3)
SWEEPS = {
    "n": ("N", [1, 3, 10, 30, 100, 300, 1000, 3000, 10_000]),
    "c_in": ("C_in", [1, 3, 10, 30, 100]),
    "length": ("F", [3, 10, 30, 100, 300, 1000, 3000]),
}
FORCED = ["loops", "broadcast", "correlate"]
NAMES = [*FORCED, "dispatcher", "PyTorch"]
Results = dict[str, list[dict[str, float]]]


def small(plot: Annotated[Path | None, Option(help="Draw the curves here.")] = None) -> None:
    """Simple strategies, the dispatcher and PyTorch around N = 1000, C_in = 3, F = 100."""
    need_torch()
    results: Results = {field: [] for field in SWEEPS}
    rows, leads = [], []
    for field, size in progress([(f, size) for f, (_, sizes) in SWEEPS.items() for size in sizes]):
        layer = replace(BASE, **{field: size})
        data = layer.data()
        calls = {name: layer.call(data, strategy=name) for name in FORCED}
        calls |= {"dispatcher": layer.call(data), "PyTorch": PEERS["torch"].build(layer, data)}
        check = layer.checker(data)
        require(all(check(call()) for call in calls.values()), layer)
        seconds = race(calls, rounds=3)
        lead = seconds["PyTorch"] / seconds["dispatcher"]
        results[field].append(seconds)
        leads.append((SWEEPS[field][0], layer, lead))
        cells = [duration(seconds[name]) for name in NAMES]
        rows.append((layer, *cells, times(lead), layer.explain(data).strategy))
    show("Small networks", ["layer", *(f">{name}" for name in NAMES), ">lead", "strategy"], rows)
    summarise("The dispatcher over PyTorch, by the size that grows", leads)
    if plot:
        _draw(results, plot)


def _draw(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = figure.subplots(1, len(SWEEPS), sharey=True)
    styles = {"dispatcher": {"color": "C3", "linewidth": 2.5}, "PyTorch": {"color": "black"}}
    for panel, (field, (label, sizes)) in zip(panels, SWEEPS.items(), strict=True):
        for name in NAMES:
            milliseconds = [1e3 * seconds[name] for seconds in results[field]]
            style = styles.get(name, {"linestyle": "--", "linewidth": 1})
            panel.loglog(sizes, milliseconds, marker=".", label=name, **style)
        fixed = [f"{text} = {getattr(BASE, f)}" for f, (text, _) in SWEEPS.items() if f != field]
        panel.set(xlabel=label, title=", ".join(fixed))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("milliseconds a call (lower is better)")
    panels[0].legend(frameon=False)
    figure.suptitle("K = 3, C_out = 3, float32")
    figure.savefig(file, dpi=120)
