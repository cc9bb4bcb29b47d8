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

from ..arguments import Layer, Shape, describe, describe_transposed, integer
from ..calls import deciding_problem
from ..dispatch import RECORD_VARIABLE
from ..runtime.memory import allocator
from ..table.buckets import Bucket


def layer_of(
    shape: Sequence[int],
    stride: int = 1,
    padding: Any = 0,
    dilation: int = 1,
    groups: int = 1,
    dtype: DTypeLike = np.float32,
    transposed: bool = False,
    prepared: bool = False,
) -> tuple[Layer, Shape, np.dtype]:
    """The layer, input shape and input dtype for (N, C_in, C_out, F, K) and options."""
    if not isinstance(shape, Sequence | np.ndarray) or len(shape) != 5:
        raise ValueError(f"a shape must be the five sizes (N, C_in, C_out, F, K), not {shape!r}")
    names = (f"the shape's {name}" for name in ("N", "C_in", "C_out", "F", "K"))
    n, c_in, c_out, length, taps = map(integer, names, shape)
    groups = integer("groups", groups)
    if c_in % groups or c_out % groups:
        raise ValueError(f"groups={groups} must divide C_in={c_in} and C_out={c_out}")
    sizes = (c_in, c_out // groups, taps) if transposed else (c_out, c_in // groups, taps)
    weight = np.broadcast_to(np.zeros((), dtype), sizes)
    if transposed:
        layer = describe_transposed(
            weight, None, stride, padding, 0, groups, dilation, None, prepared
        )
    else:
        layer = describe(weight, None, stride, padding, dilation, groups, prepared=prepared)
    return layer, (n, c_in, length), weight.dtype


def buckets_of(shape: Sequence[int], threads: int, **options: Any) -> list[Bucket]:
    """What `conv1d` and `prepare` reduce this shape to; for a transposed one they may differ."""
    buckets = []
    for prepared in (False, True):
        layer, input_shape, dtype = layer_of(shape, **options, prepared=prepared)
        p = deciding_problem(layer, layer.problem(input_shape, dtype))
        if p.dtype.char not in "fd":
            raise ValueError(f"dtype {dtype} has only one strategy, so there is nothing to tune")
        allocator((p.results + np.prod(input_shape, dtype=object) + p.c_out * p.terms,), p.dtype)()
        buckets.append(Bucket.of(p, threads))
    return buckets


def recorded_buckets(command: Sequence[str], notes: list[str]) -> list[Bucket]:
    """Run a command, and return the problems that it planned, the most work first."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "problems"
        log.touch()
        try:
            status = subprocess.run(
                command, env=os.environ | {RECORD_VARIABLE: str(log)}
            ).returncode
        except OSError as error:
            raise ValueError(f"command {command[0]!r} cannot be run: {error.strerror}") from None
        buckets = {Bucket(*json.loads(line)) for line in log.read_text().splitlines()}
    if not buckets:
        raise ValueError(f"command ended with status {status} and never called autoconv")
    if status:
        notes.append(f"The command ended with status {status}; what it called until then is tuned.")
    return sorted(buckets, key=lambda b: (-b.problem().results * b.problem().terms, b))
