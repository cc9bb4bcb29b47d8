"""A filter along any axis as `conv1d` calls, on views of the arrays as they lie."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .. import dispatch
from ..arguments import check_layer, layouts
from ..calls import call_for
from ..runtime.threads import pool
from ..specification import Layer, Shape, result_dtype, variant
from .fir import INDEX_MAPS, Fir, Form, merged_axes, real_type

SETUP_CYCLES = 25_000  # about what a call spends in Python
MOST_COPIED_TAPS = 1 << 19  # a layer packs its taps, and has them for each group even if shared
SHARED, OWN, BANK = range(3)  # an axis that only the signal has, that both have, or only the taps


class _Arrangement(NamedTuple):
    """An order of the axes, and the sizes into which all but time then merge."""

    order: Shape
    loops: Shape  # what fits no axis of a layer
    x_rows: Shape  # the loops, the batch and the groups
    y_rows: Shape
    tap_rows: Shape  # the loops, the groups and the bank


@lru_cache(dispatch.PLANS_KEPT)
def _arrangement(x: Form, y: Form, taps: Form, axis: int) -> _Arrangement:
    def kind(a: int) -> int:
        return SHARED if taps.shape[a] == 1 else BANK if x.shape[a] == 1 else OWN

    def take(candidates: list[list[int]]) -> list[int]:
        largest = max(candidates, key=y.count, default=[])
        if largest:
            runs.remove(largest)
        return largest

    def of_kind(wanted: int) -> list[list[int]]:
        return [run for run in runs if kind(run[0]) == wanted]

    others = [a for a in range(len(y.shape)) if a != axis]
    runs = merged_axes(x, y, (a for a in others if y.shape[a] > 1), kind)
    bank, shared = take(of_kind(BANK)), of_kind(SHARED)
    # Groups may lie inside time, as the channels of a channels-last signal do.
    inside = [run for run in shared if abs(x.strides[run[-1]]) < abs(x.strides[axis])]
    groups = take(of_kind(OWN) or inside or shared[1:])
    if not y.merges(*groups, *bank):
        runs.append(min(groups, bank, key=y.count))
        groups, bank = ([] if run is runs[-1] else run for run in (groups, bank))
    batch = take(of_kind(SHARED))
    units = [a for a in others if y.shape[a] == 1]
    return _Arrangement(
        (*(a for run in runs for a in run), *batch, *groups, *bank, *units, axis),
        tuple(map(y.count, runs)),
        tuple(map(x.count, (*runs, batch, groups))),
        tuple(map(y.count, (*runs, batch, groups + bank))),
        tuple(map(taps.count, (*runs, groups, bank))),
    )


def as_signals(
    x: np.ndarray, y: np.ndarray, taps: np.ndarray, axis: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Views (batch, channels, time) that cover `x` and `y`, with taps as (groups, bank, time).

    The taps have one axis, or as many as `x`. They keep one group if all share them.
    """
    if x.ndim == 1:
        yield x[None, None], y[None, None], taps[None, None]
        return
    if taps.ndim == 1:
        taps = taps.reshape([-1 if a == axis else 1 for a in range(x.ndim)])
    order, loops, *rows = _arrangement(Form.of(x), Form.of(y), Form.of(taps), axis)
    x, y, taps = (
        array.transpose(order).reshape(*sizes, -1)
        for array, sizes in zip((x, y, taps), rows, strict=True)
    )
    if not loops:
        yield x, y, taps
        return
    x, taps = (np.broadcast_to(array, loops + array.shape[-3:]) for array in (x, taps))
    for index in np.ndindex(loops):
        yield x[index], y[index], taps[index]


class _Options(NamedTuple):
    """Of a layer, beside its weights."""

    stride: int
    transposed: bool
    padding: tuple[int, int]
    boundary: str
    strategy: str | None


@lru_cache(dispatch.PLANS_KEPT)
def _layer(shape: Shape, dtype: np.dtype, groups: int, options: _Options) -> Layer:
    stride, transposed, padding, boundary, strategy = options
    extra = 0 if transposed else None
    layer = check_layer(shape, None, (dtype,), stride, 0, 1, groups, "zeros", extra, strategy)
    mode, open_ends = INDEX_MAPS[boundary], boundary == "open"
    return variant(layer, padding=padding, mode=mode, open_ends=open_ends, insists=False)


def _options(fir: Fir, length: int, strategy: str | None) -> _Options:
    after = (fir.outputs - 1) * fir.down + fir.taps - fir.before - (length - 1) * fir.up - 1
    if fir.up > 1:  # a transposed layer's padding is what it crops
        cropped = fir.taps - 1 - fir.before, fir.taps - 1 - after
        return _Options(fir.up, True, cropped, fir.boundary, strategy)
    after += -after % fir.down  # whole strides, so that lengths share their layer
    return _Options(fir.down, False, (fir.before, after), fir.boundary, strategy)


def run(fir: Fir, strategy: str | None, x: np.ndarray, y: np.ndarray, taps: np.ndarray) -> None:
    """Sums are made in the dtype of `y`. `fir` is an index map, with one rate at most."""
    options = _options(fir, x.shape[fir.axis], strategy)
    for signals, results, filters in as_signals(x, y, taps, fir.axis):
        if fir.backward != options.transposed:
            filters = filters[..., ::-1]
        groups, (own, bank, length) = signals.shape[1], filters.shape
        rows = max(1, MOST_COPIED_TAPS // length)
        if own == groups and groups * bank <= rows:
            _convolve(signals, results, filters, options)
            continue
        most = min(groups, max(1, rows // bank))  # of groups; if it is 1, the bank may be cut too
        if own < groups:
            filters = filters.repeat(most, 0) if most > 1 else filters
        for group, row in product(range(0, groups, most), range(0, bank, rows)):
            some = signals[:, group : group + most]
            weights = filters[group * (own == groups) :][: some.shape[1], row : row + rows]
            theirs = results[:, group * bank + row :][:, : math.prod(weights.shape[:2])]
            _convolve(some, theirs, weights, options)


def _convolve(x: np.ndarray, y: np.ndarray, filters: np.ndarray, options: _Options) -> None:
    if result_dtype(x.dtype, filters.dtype) != y.dtype:
        filters = filters.astype(y.dtype if filters.dtype.kind == "c" else real_type(y.dtype))
    weight = filters.reshape(-1, 1, filters.shape[2])
    layer = _layer(weight.shape, weight.dtype, x.shape[1], options)
    call = call_for(layer, x.shape, x.dtype, x.flags.aligned, pool.threads, layouts(x, y))
    call.compute(x, weight, None, None, y)
