"""What the dispatcher would choose for a call, and why."""

from dataclasses import dataclass
from textwrap import indent

import numpy as np
from numpy.typing import ArrayLike

from . import dispatch
from .arguments import Integer, Padding, arrays, as_array, describe, describe_transposed, layouts
from .calls import deciding_problem, outline_of, planned
from .outline import Outline
from .runtime.threads import pool
from .specification import ORDINARY, Layer, Shape, variant
from .table.buckets import Bucket
from .table.prediction import Evidence

EVIDENCE_SHOWN = 4


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.{3 if seconds * scale < 999 else 4}g} {unit}"


def plain(text: object) -> str:
    """Text from a file or a path, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or read its attributes."""

    strategy: str  #: the choice
    candidates: list[str]  #: every name that ``strategy=`` accepts here, expected fastest first
    seconds: dict[str, float]  #: each candidate's expected time
    bucket: Bucket  #: the problem of real floats that the call reduces to
    prepared: bool
    evidence: list[Evidence]  #: the table entries that the times rest on, weightiest first
    plan: Outline  #: the tree of reductions and strategies that the call runs

    def __repr__(self) -> str:
        packing = "weights prepared" if self.prepared else "packing the weights included"
        lines = [f"Problem (N,C_in,C_out,F,K): {self.bucket}", f"Choice: {self.strategy}", ""]
        lines += ["Plan:", indent(str(self.plan), "  "), ""]
        lines.append(f"Expected times, {packing}:")
        widest = max(map(len, self.candidates))
        for name in self.candidates:
            ratio = self.seconds[name] / self.seconds[self.strategy]
            lines.append(f"  {name:{widest}} {duration(self.seconds[name]):>9} {ratio:9.2f}x")
        lines.append("")
        first = self.candidates[0]
        if self.seconds[first] > min(self.seconds.values()):
            lines.append(
                f"Those ahead of {first} lost at the nearest entries, need more threads, "
                "or nearly tie with it."
            )
        if len(self.candidates) == 1:
            lines.append("No other strategy takes this dtype.")
        elif not self.evidence:
            lines.append("The times rest on operation counts alone: run `autoconv tune`.")
        elif self.evidence[0] == (self.bucket, True, 1.0):
            lines.append("This very problem was measured on this machine.")
        else:
            lines.append("The times are operation counts, corrected mostly by these entries:")
            for bucket, here, share in self.evidence[:EVIDENCE_SHOWN]:
                source = "measured here" if here else "reference"
                lines.append(f"  {share:4.0%}  {source:13}  {bucket}")
            if not any(evidence.measured_here for evidence in self.evidence):
                lines.append("None was measured on this machine: `autoconv tune` does that.")
        return "\n".join(lines)


def explain_layer(
    layer: Layer,
    shape: Shape,
    dtype: np.dtype,
    threads: int,
    channels_last: tuple[bool, bool] = ORDINARY,
    aligned: bool = True,
) -> Explanation:
    asked = layer.problem(shape, dtype, channels_last)
    plan, whole = outline_of(layer, asked, dtype, threads, aligned), planned(layer, asked)
    p = deciding_problem(layer, whole)
    settings = dispatch.Settings(threads, layer.prepared, layer.strategy)
    main, choice = max(
        plan.choices(),
        key=lambda chosen: chosen[0].results * chosen[0].terms,
        default=(p, dispatch.choose(p, settings).name),
    )
    free_choice = (
        dispatch.choose(p, settings._replace(strategy=None)).name if layer.strategy else choice
    )
    # A call that scatters unasked has another problem once a strategy is forced.
    forced = deciding_problem(variant(layer, strategy=choice), whole)
    times = dispatch.expected_times(forced, settings)
    names = sorted(times, key=lambda name: (name != free_choice, times[name]))
    if forced != p or choice not in times:
        times[choice] = dispatch.expected_times(main, settings)[choice]
    return Explanation(
        choice,
        names,
        {name: times[name] * 1e-9 for name in (*names, choice)},
        Bucket.of(deciding_problem(layer, asked), threads),
        layer.prepared,
        dispatch.predictor().evidence(p, threads) if len(names) > 1 else [],
        plan,
    )


def explain(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    dilation: Integer = 1,
    groups: Integer = 1,
    *,
    padding_mode: str = "zeros",
    out: np.ndarray | None = None,
    strategy: str | None = None,
    prepared: bool = False,
) -> Explanation:
    """Say how `conv1d` would compute this call, or with `prepared`, how a prepared layer would.

    Nothing is computed or compiled.

    Examples
    --------
    >>> explanation = explain(np.ones((1, 100_000)), np.ones((1, 1, 4000)))
    >>> explanation.strategy.startswith("fft")
    True
    """
    x, (w, b) = as_array("input", input), arrays(weight, bias)
    layer = describe(
        w, b, stride, padding, dilation, groups, padding_mode, None, strategy, prepared
    )
    return explain_layer(layer, x.shape, x.dtype, pool.threads, layouts(x, out), x.flags.aligned)


def explain_transpose(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Integer = 1,
    padding: Padding = 0,
    output_padding: Integer = 0,
    groups: Integer = 1,
    dilation: Integer = 1,
    *,
    out: np.ndarray | None = None,
    strategy: str | None = None,
    prepared: bool = False,
) -> Explanation:
    """As `explain`, for `conv_transpose1d`."""
    x, (w, b) = as_array("input", input), arrays(weight, bias)
    layer = describe_transposed(
        w, b, stride, padding, output_padding, groups, dilation, strategy, prepared
    )
    return explain_layer(layer, x.shape, x.dtype, pool.threads, layouts(x, out), x.flags.aligned)
