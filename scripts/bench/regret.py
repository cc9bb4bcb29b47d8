"""Regret: the time of the dispatcher's choice over the time of the best candidate."""

from enum import StrEnum
from itertools import product
from statistics import geometric_mean
from typing import Annotated, NamedTuple

import numpy as np
from typer import Option

from .catalog import CSV, KINDS, matches, random_layers, read_layers, select
from .layer import Data, Layer
from .options import Dtypes, File, Float, Kinds, Names, Seed
from .report import duration, progress, show, times
from .timing import ALL_THREADS, race, use_threads

HOPELESS = 6  # a candidate predicted to be this many times slower than the first is not timed


class Mode(StrEnum):
    conv1d = "conv1d"
    prepare = "prepare"


class Outcome(NamedTuple):
    regret: float
    choice: str
    best: str
    seconds: float


def regret(
    file: File = CSV,
    kind: Kinds = "",
    name: Names = "",
    csv: Annotated[bool, Option(help="Include the file's layers.")] = True,
    random: Annotated[int, Option(min=0, help="Random problems of moderate size.")] = 200,
    seed: Seed = 1,
    mode: Annotated[list[Mode] | None, Option(help="Only this call.", show_default="both")] = None,
    dtype: Dtypes = None,
    threads: Annotated[list[int] | None, Option(min=1, show_default="1 and all")] = None,
    worst: Annotated[int, Option(min=0, help="How many of the worst cases to list.")] = 20,
) -> None:
    """The dispatcher's time over the best forced candidate's."""
    extra = random_layers(random, seed, [k for k in KINDS if matches(k, kind)], flops=3e8)
    chosen = select((read_layers(file) if csv else []) + extra, kind, name)
    cases: list[tuple[Outcome, Layer, str]] = []
    for layer, precision in progress(list(product(chosen, dtype or Float))):
        data = layer.data(precision.value)
        for count in threads or sorted({1, ALL_THREADS}):
            use_threads(count)
            for call in mode or Mode:
                setting = f"{call} {precision} threads={count}"
                cases.append((_measure(layer, data, call == Mode.prepare), layer, setting))

    groups: dict[str, list[float]] = {}
    for keys in (
        [setting for _, _, setting in cases],
        [layer.kind for _, layer, _ in cases],
        ["random" if layer in extra else file.name for _, layer, _ in cases],
        ["all"] * len(cases),
    ):
        for key, (outcome, _, _) in zip(keys, cases, strict=True):
            groups.setdefault(key, []).append(outcome.regret)
    cases.sort(key=lambda case: -case[0].regret)
    rows = [
        (layer, setting, times(o.regret), duration(o.seconds), o.choice, o.best)
        for o, layer, setting in cases[:worst]
    ]
    show("Worst cases", ["layer", "setting", ">regret", ">time", "choice", "best"], rows)
    summary = [
        (
            key,
            len(values),
            f"{geometric_mean(values):.3f}x",
            *map(times, np.percentile(values, [95, 100])),
        )
        for key, values in groups.items()
    ]
    show("Regret", ["", ">cases", ">geometric mean", ">95th percentile", ">maximum"], summary)


def _measure(layer: Layer, data: Data, prepared: bool) -> Outcome:
    plan = layer.explain(data, prepared)
    choice, limit = plan.strategy, HOPELESS * plan.seconds[plan.candidates[0]]
    calls = {
        name: layer.call(data, prepared, strategy=name)
        for name in plan.candidates
        if name == choice or plan.seconds[name] <= limit
    }
    heat = race(calls, rounds=2, turn=0.001)
    rival = min(heat.keys() - {choice}, key=heat.__getitem__, default=None)
    if rival is None or heat[rival] > 1.2 * heat[choice]:
        return Outcome(1.0, choice, choice, heat[choice])
    # The least of many noisy times is too low, so the verdict rests on fresh ones.
    final = race({choice: layer.call(data, prepared), rival: calls[rival]}, rounds=3, turn=0.003)
    best = min(final, key=final.__getitem__)
    return Outcome(final[choice] / final[best], choice, best, final[choice])
