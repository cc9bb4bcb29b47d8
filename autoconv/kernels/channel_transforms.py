"""Code for a bilinear algorithm's two transforms, with a channel in each vector lane.

A tile's samples are then plain loads, however far apart a stride or a dilation puts them.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from .bilinear import ALGORITHMS
from .copy import covering
from .language import Value, greater, inline, require
from .records import Reals, Word
from .values import Spaced
from .vectors import Int, Pointer, Variable, Vec, repeat, spaced, target, when


class TileLine(Value):
    """Consecutive tiles. Their samples or outputs are rows of channels, one for each position."""

    positions: Spaced
    tiles: Word
    hop: Word
    channels: Word


class Products(Value):
    """Transformed tiles, as rows of channels."""

    data: Reals
    tile_step: Word
    product_step: Word


def _walk(first: Pointer, step: Int, count: int) -> Iterator[Pointer]:
    """`spaced`, but in one register. LLVM would keep all these offsets, and on the stack."""
    for _ in range(count):
        yield first
        first = (first + step).opaque()


def forward(family: str, size: int) -> Callable[..., Any]:
    """A kernel that transforms the tiles of one line."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(line: TileLine, u: Products) -> None:
        x, channels = line.positions, greater(line.channels, Int.constant(target.lanes))
        for tile in repeat(0, line.tiles):
            for c in covering(channels, target.lanes):
                first = x.data + (tile * line.hop * x.step + c)
                samples = [place.load() for place in spaced(first, x.step, size)]
                to = u.data + (tile * u.tile_step + c)
                places = spaced(to, u.product_step, algorithm.products)
                for place, value in zip(places, algorithm.forward(samples), strict=True):
                    place.store(value)

    def kernel(line: TileLine, u: Products) -> None:
        """It moves at least a vector of channels."""
        require(0 < line.hop < size and line.channels <= u.tile_step)
        transform(line, u)

    return kernel


def inverse(family: str, size: int) -> Callable[..., Any]:
    """A kernel that turns one line's products into outputs, and says if any is not finite."""
    algorithm, least_hop = ALGORITHMS[family](size), size // 4

    @inline
    def transform(line: TileLine, z: Products, bias: Pointer) -> Int:
        y, hop = line.positions, line.hop
        nought, one = Vec.constant(0), Vec.constant(1)
        poison = Variable(nought)  # stays zero until multiplied by Inf or NaN

        def is_last(output: int) -> Vec:
            return hop.equals(output + 1).choose(one, nought)

        for tile in repeat(0, line.tiles):
            for c in repeat(0, line.channels, target.lanes):
                first = z.data + (tile * z.tile_step + c)
                sources = _walk(first, z.product_step, algorithm.products)
                outputs = algorithm.inverse([source.load() for source in sources], is_last)
                places = _walk(y.data + (tile * hop * y.step + c), y.step, len(outputs))
                offset, totals = (bias + c).load(), [Variable(nought), Variable(nought)]
                with ExitStack() as branches:  # nested, so that one jump skips all past the hop
                    for j, (place, output) in enumerate(zip(places, outputs, strict=True)):
                        if j >= least_hop:
                            branches.enter_context(when(hop > j))
                        result = output * algorithm.scale + offset
                        totals[j % 2].add(result)
                        place.store(result)
                poison.add((totals[0].get() + totals[1].get()) * nought)
        return poison.get().fold(Vec.__add__).magnitude()

    def kernel(line: TileLine, z: Products, bias: Reals) -> int:
        """It moves whole vectors of channels."""
        require(least_hop <= line.hop < size and line.channels <= z.tile_step)
        return transform(line, z, bias)

    return kernel
