"""Code for a bilinear algorithm's two transforms. Each vector lane holds one tile."""

from collections.abc import Callable
from typing import Any

from .bilinear import ALGORITHMS
from .language import inline, require
from .records import Ints
from .values import Lines, Spaced
from .vectors import Int, Pointer, Variable, Vec, load_columns, repeat, store_columns, target, when


def _tiles(line: Pointer, starts: Pointer) -> list[Pointer]:
    return [line + starts[lane] for lane in range(target.lanes)]


def forward(family: str, size: int) -> Callable[..., Any]:
    """A kernel that transforms the tiles at `starts` in each of several lines."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(lines: Lines, starts: Pointer, width: Int, u: Spaced) -> None:
        quad = target.quad
        for line in repeat(0, lines.count):
            for lane in repeat(0, width, target.lanes):
                tiles = _tiles(lines.data + line * lines.step, starts + lane)
                quads = [load_columns([tile + j for tile in tiles]) for j in range(0, size, quad)]
                samples = [column for columns in quads for column in columns]
                place = u.data + (line * width + lane)
                for value in algorithm.forward(samples[:size]):
                    place.store(value)
                    place = place + u.step

    def kernel(lines: Lines, starts: Ints, width: int, u: Spaced) -> None:
        """The rows of `u` are the products."""
        require(starts[width - 1] + size <= lines.length)
        transform(lines, starts, width, u)

    return kernel


def inverse(family: str, size: int) -> Callable[..., Any]:
    """A kernel that turns rows of products into lines of outputs, and says if any is not finite."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(
        lines: Lines, starts: Pointer, width: Int, z: Spaced, hop: Int, bias: Spaced
    ) -> Int:
        quad = target.quad
        nought, one = Vec.constant(0), Vec.constant(1)
        poison = Variable(nought)  # stays zero until multiplied by Inf or NaN

        def is_last(output: int) -> Vec:
            return hop.equals(output + 1).choose(one, nought)

        for row in repeat(0, lines.count):
            offset = (bias.data + row * bias.step).broadcast()
            for lane in repeat(0, width, target.lanes):
                source = z.data + (row * width + lane)
                products = [(source + z.step * i).load() for i in range(algorithm.products)]
                outputs = algorithm.inverse(products, is_last)
                tiles = _tiles(lines.data + row * lines.step, starts + lane)
                # Backwards, so that what a tile writes past its hop is overwritten by the next.
                for j in reversed(range(0, len(outputs), quad)):
                    with when(hop > j):
                        columns = [y * algorithm.scale + offset for y in outputs[j : j + quad]]
                        poison.add(sum(columns[1:], columns[0]) * nought)
                        columns += columns[-1:] * (quad - len(columns))
                        store_columns([tile + j for tile in tiles], columns)
        return poison.get().fold(Vec.__add__).magnitude()

    def kernel(lines: Lines, starts: Ints, width: int, z: Spaced, hop: int, bias: Spaced) -> int:
        require(0 < hop < size and starts[width - 1] + size <= lines.length)
        return transform(lines, starts, width, z, hop, bias)

    return kernel
