"""The user's own problems: named by their sizes, or recorded from a run of their program."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import machine
from ..arguments import Layer, Shape, checked_dtype, describe, describe_transposed, integer
from ..calls import deciding_problem
from ..dispatch import RECORD_VARIABLE
from ..table.buckets import Bucket

OPTIONS = "stride", "padding", "dilation", "groups", "dtype", "transposed", "output_padding"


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


def check_memory(bucket: Bucket) -> None:
    """Timing needs real arrays, where the user's may have been mapped from a file."""
    p = bucket.problem()
    elements = p.results + bucket.n * bucket.c_in * bucket.length + bucket.c_out * p.terms
    size = elements * p.dtype.itemsize
    if size > machine.usable_memory() / 2:
        raise MemoryError(
            f"{bucket} cannot be tuned: its {size / 2**30:,.1f} GiB are over half of the memory"
        )


def buckets_of(shape: Sequence[int], threads: int, **options: Any) -> list[Bucket]:
    """What `conv1d` and `prepare` reduce this shape to; for a transposed one they may differ."""
    if unknown := [name for name in options if name not in OPTIONS]:
        raise TypeError(
            f"{unknown[0]} is not an option of a shape; these are: {', '.join(OPTIONS)}"
        )
    buckets = []
    for prepared in (False, True):
        layer, input_shape, dtype = layer_of(shape, **options, prepared=prepared)
        p = deciding_problem(layer, layer.problem(input_shape, dtype))
        if p.dtype.char not in "fd":
            raise ValueError(f"dtype {dtype} has only one strategy, so there is nothing to tune")
        buckets.append(Bucket.of(p, threads))
        check_memory(buckets[-1])
    return buckets


def recorded_buckets(command: Sequence[str], notes: list[str]) -> list[Bucket]:
    """Run a command, and return the problems that it planned, the most work first."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "problems"
        log.touch()
        environment = os.environ | {RECORD_VARIABLE: str(log)}
        try:
            status = subprocess.run(command, env=environment).returncode
        except OSError as error:
            raise ValueError(f"command {command[0]!r} cannot be run: {error.strerror}") from None
        buckets = {Bucket(*json.loads(line)) for line in log.read_text().splitlines()}
    if not buckets:
        raise ValueError(f"command ended with status {status} and never called autoconv")
    if status:
        notes.append(f"The command ended with status {status}; what it called until then is tuned.")
    return sorted(buckets, key=lambda b: (-b.problem().results * b.problem().terms, b))
