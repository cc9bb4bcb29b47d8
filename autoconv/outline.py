"""A plan as a tree, for people to read and for the tuner to search."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .problem import Problem


class Outline(NamedTuple):
    """What a plan does, and the plans and steps that it does it with."""

    text: str
    parts: tuple["Outline", ...] = ()
    chosen: tuple[Problem, str] | None = None  # a problem of real floats, and the candidate for it

    def choices(self) -> Iterator[tuple[Problem, str]]:
        if self.chosen:
            yield self.chosen
        for part in self.parts:
            yield from part.choices()

    def __str__(self) -> str:
        below = (f"  {line}" for part in self.parts for line in str(part).splitlines())
        return "\n".join([self.text, *below])


def stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def stand_ins(
    p: Problem, x: np.dtype, weight: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `Plan.outline` for a problem, given the dtypes of its input and weights."""
    channels = p.groups * p.c_out
    return (
        stand_in((p.batch, p.groups * p.c_in, p.length), x),
        stand_in((channels, p.c_in, p.taps), weight),
        stand_in(
            (p.batch, channels // p.interleave, p.out_first + p.outputs * p.out_step), p.dtype
        ),
    )
