"""Runs of marked cells, and the samples that a run of outputs reads."""

import numpy as np

from ..problem import ZEROS, Problem
from .windows import padded_window

UNMARKED = np.zeros(1, np.uint8)


def runs_of(marks: np.ndarray) -> np.ndarray:
    """A row for each run of marked cells: its first, and its end."""
    bordered = np.concatenate([UNMARKED, marks, UNMARKED])
    return (bordered[1:] != bordered[:-1]).nonzero()[0].reshape(-1, 2)


def samples_read(p: Problem, outputs: int) -> int:
    return (outputs - 1) * p.stride + p.span


def window_for(p: Problem, x: np.ndarray, outputs: range) -> tuple[np.ndarray, int]:
    """The samples that some outputs read, and how far before those the first one starts."""
    first = outputs.start * p.stride - p.pad_left
    end = first + samples_read(p, len(outputs))
    if p.mode != ZEROS:
        return padded_window(x, first, end, p.mode), 0
    low = min(max(first, 0), x.shape[-1] - 1)  # a problem has at least one sample
    return x[..., low : max(end, low + 1)], low - first
