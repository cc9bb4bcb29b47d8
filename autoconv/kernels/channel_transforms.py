"""Code for a bilinear algorithm's two transforms, with a channel in each vector lane.

A tile's samples are then plain loads, however far apart a stride or a dilation puts them.
"""

from collections.abc import Callable
from typing import Any

from .bilinear import ALGORITHMS
from .copy import covering
from .language import greater, inline
from .records import Reals, Triple
from .vectors import Int, Pointer, Variable, Vec, repeat, spaced, target, when


def forward(family: str, size: int) -> Callable[..., Any]:
    """A kernel that transforms the tiles of one line."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(x: Pointer, sizes: list[Int], u: Pointer, steps: list[Int]) -> None:
        (tiles, hop, channels), (position_step, tile_step, product_step) = sizes, steps
        for tile in repeat(0, tiles):
            for c in covering(greater(channels, Int.constant(target.lanes)), target.lanes):
                first = x + (tile * hop * position_step + c)
                samples = [place.load() for place in spaced(first, position_step, size)]
                places = spaced(u + (tile * tile_step + c), product_step, algorithm.products)
                for place, value in zip(places, algorithm.forward(samples), strict=True):
                    place.store(value)

    def kernel(x: Reals, sizes: Triple, u: Reals, steps: Triple) -> None:
        """`sizes` is the tiles, their hop and the channels. `steps` is between positions in `x`,
        and between tiles and between products in `u`. It moves at least a vector of channels."""
        transform(x, sizes, u, steps)

    return kernel


def inverse(family: str, size: int) -> Callable[..., Any]:
    """A kernel that turns one line's products into outputs, and says if any is not finite."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(y: Pointer, sizes: list[Int], z: Pointer, steps: list[Int], bias: Pointer) -> Int:
        (tiles, hop, channels), (position_step, tile_step, product_step) = sizes, steps
        nought, one = Vec.constant(0), Vec.constant(1)
        poison = Variable(nought)  # stays zero until multiplied by Inf or NaN

        def is_last(output: int) -> Vec:
            return hop.equals(output + 1).choose(one, nought)

        for tile in repeat(0, tiles):
            for c in repeat(0, channels, target.lanes):
                sources = spaced(z + (tile * tile_step + c), product_step, algorithm.products)
                outputs = algorithm.inverse([source.load() for source in sources], is_last)
                places = spaced(y + (tile * hop * position_step + c), position_step, len(outputs))
                offset, total = (bias + c).load(), Variable(nought)
                for j, (place, output) in enumerate(zip(places, outputs, strict=True)):
                    with when(hop > j):
                        result = output * algorithm.scale + offset
                        total.add(result)
                        place.store(result)
                poison.add(total.get() * nought)
        return poison.get().fold(Vec.__add__).magnitude()

    def kernel(y: Reals, sizes: Triple, z: Reals, steps: Triple, bias: Reals) -> int:
        """The arguments are as for `forward`. It moves whole vectors of channels."""
        return transform(y, sizes, z, steps, bias)

    return kernel
