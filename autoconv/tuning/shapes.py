"""The user's own problems: named by their sizes, or recorded from a run of their program."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import dispatch, machine
from ..arguments import describe, describe_transposed, integer
from ..calls import deciding_problem, outline_of
from ..specification import Layer, Shape, checked_dtype, variant
from ..system.process import INTERRUPTED_STATUS
from ..table.buckets import CHANNELS_LAST, Bucket

OPTIONS = (
    *("stride", "padding", "dilation", "groups", "dtype", "transposed", "output_padding"),
    "channels_last",
)


def layer_of(
    shape: Sequence[int],
    stride: int = 1,
    padding: Any = 0,
    dilation: int = 1,
    groups: int = 1,
    dtype: DTypeLike = np.float32,
    transposed: bool = False,
    output_padding: int = 0,
    prepared: bool = False,
) -> tuple[Layer, Shape, np.dtype]:
    """The layer, input shape and input dtype for (N, C_in, C_out, F, K) and options."""
    if not isinstance(shape, Sequence | np.ndarray) or len(shape) != 5:
        raise ValueError(f"each shape must be five sizes, (N, C_in, C_out, F, K), not {shape!r}")
    names = (f"the shape's {name}" for name in ("N", "C_in", "C_out", "F", "K"))
    n, c_in, c_out, length, taps = map(integer, names, shape)
    groups = integer("groups", groups)
    if c_in % groups or c_out % groups:
        raise ValueError(f"groups={groups} must divide C_in={c_in} and C_out={c_out}")
    if output_padding and not transposed:
        raise ValueError("output_padding is only for a transposed shape")
    try:
        zero = np.zeros((), dtype)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"dtype must be a NumPy type such as float32, not {dtype!r}") from None
    sizes = (c_in, c_out // groups, taps) if transposed else (c_out, c_in // groups, taps)
    weight = np.broadcast_to(checked_dtype("each array", zero.dtype).type(0), sizes)
    if transposed:
        layer = describe_transposed(
            weight, None, stride, padding, output_padding, groups, dilation, prepared=prepared
        )
    else:
        layer = describe(weight, None, stride, padding, dilation, groups, prepared=prepared)
    return layer, (n, c_in, length), weight.dtype


def layouts_of(channels_last: str, layer: Layer) -> tuple[bool, bool]:
    """For the input and the output. One channel lies the same either way."""
    if not isinstance(channels_last, str) or channels_last not in CHANNELS_LAST:
        names = ", ".join(CHANNELS_LAST)
        raise ValueError(f"channels_last must be one of {names}, not {channels_last!r}")
    (inward, outward), (c_in, c_out) = CHANNELS_LAST[channels_last], layer.channels
    return inward and c_in > 1, outward and c_out > 1


def array_bytes(bucket: Bucket) -> int:
    p = bucket.problem()
    elements = p.results + bucket.n * bucket.c_in * bucket.length + bucket.c_out * p.terms
    return elements * p.dtype.itemsize


def check_memory(bucket: Bucket) -> None:
    """Timing needs real arrays, where the user's may have been mapped from a file."""
    if (size := array_bytes(bucket)) > machine.usable_memory() / 2:
        raise MemoryError(
            f"{bucket} cannot be tuned: its {size / 2**30:,.1f} GiB are over half of the memory"
        )


def _most_work_first(buckets: Iterable[Bucket]) -> list[Bucket]:
    return sorted(set(buckets), key=lambda b: (-b.problem().results * b.problem().terms, b))


def buckets_of(shape: Sequence[int], threads: int, **options: Any) -> list[Bucket]:
    """What `conv1d` and `prepare` reduce this shape to."""
    if unknown := [name for name in options if name not in OPTIONS]:
        raise TypeError(
            f"{unknown[0]} is not an option of a shape; these are: {', '.join(OPTIONS)}"
        )
    channels_last = options.pop("channels_last", "none")
    layer, input_shape, dtype = layer_of(shape, **options)
    whole = layer.problem(input_shape, dtype, layouts_of(channels_last, layer))
    p = deciding_problem(layer, whole)
    if p.dtype.char not in "fd":
        raise ValueError(f"dtype {dtype} has only one strategy, so there is nothing to tune")
    check_memory(Bucket.of(p, threads))
    forms = layer, variant(layer, prepared=True)
    outlines = (outline_of(form, whole, dtype, threads, exact=True) for form in forms)
    buckets = _most_work_first(
        Bucket.of(child, threads) for outline in outlines for child, _ in outline.choices()
    )
    if not buckets:
        raise ValueError("no tap reaches the output, so there is nothing to tune")
    return buckets


def recorded_buckets(command: Sequence[str], notes: list[str]) -> list[Bucket]:
    """Run a command, and return the problems that it planned."""
    with tempfile.NamedTemporaryFile("r") as log:
        environment = os.environ | {dispatch.RECORD_VARIABLE: log.name}
        try:
            status = subprocess.run(command, env=environment).returncode
        except KeyboardInterrupt:  # the only way that a server or a training loop ends
            status = INTERRUPTED_STATUS
        except OSError as error:
            hint = "; a shape goes after --shape" * command[0].replace(",", "").isdecimal()
            reason = f"{error.strerror}{hint}"
            raise ValueError(f"command {command[0]!r} cannot be run: {reason}") from None
        buckets = _most_work_first(Bucket(*json.loads(line)) for line in log)
    if not buckets:
        raise ValueError(f"command ended with status {status} and never called autoconv")
    if status:
        notes.append(f"The command ended with status {status}; what it called until then is tuned.")
    return buckets
