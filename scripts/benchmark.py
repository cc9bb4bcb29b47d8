"""Time autoconv beside its peers. With no subcommand, `layers` runs."""

import sys

import typer
from bench import (
    accuracy,
    backward,
    chart,
    cliffs,
    direct,
    fusion,
    guard,
    layers,
    layouts,
    models,
    namesakes,
    overhead,
    pairs,
    paths,
    regret,
    signal,
    small,
    stream,
)

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)
for command in (
    layers.layers,
    direct.direct,
    overhead.overhead,
    small.small,
    stream.stream,
    backward.backward,
    signal.signal,
    namesakes.namesakes,
    namesakes.short_signals,
    namesakes.blur,
    namesakes.resampling,
    pairs.pairs,
    fusion.fusion,
    models.models,
    regret.regret,
    layouts.layouts,
    paths.paths,
    guard.guard,
    cliffs.cliffs,
    accuracy.accuracy,
    chart.chart,
):
    app.command()(command)

if __name__ == "__main__":
    arguments = sys.argv[1:]
    if not arguments or (arguments[0].startswith("-") and arguments[0] != "--help"):
        arguments.insert(0, "layers")
    app(arguments)
