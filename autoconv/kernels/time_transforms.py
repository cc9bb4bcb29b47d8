"""Code for a bilinear algorithm's two transforms. Each vector lane holds one tile."""

from collections.abc import Callable
from typing import Any

from .bilinear import ALGORITHMS
from .language import inline
from .records import Ints, Reals, Triple
from .vectors import Int, Pointer, Variable, Vec, load_columns, repeat, store_columns, target, when


def _tiles(line: Pointer, starts: Pointer) -> list[Pointer]:
    return [line + starts[lane] for lane in range(target.lanes)]


def forward(family: str, size: int) -> Callable[..., Any]:
    """A kernel that transforms the tiles at `starts` in each of several lines."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(
        lines: Pointer, steps: list[Int], starts: Pointer, width: Int, u: Pointer
    ) -> None:
        (count, line_step, _), quad = steps, target.quad
        for line in repeat(0, count):
            for lane in repeat(0, width, target.lanes):
                tiles = _tiles(lines + line * line_step, starts + lane)
                quads = [load_columns([tile + j for tile in tiles]) for j in range(0, size, quad)]
                samples = [column for columns in quads for column in columns]
                place = u + (line * width + lane)
                for value in algorithm.forward(samples[:size]):
                    place.store(value)
                    place = place + steps[2]

    def kernel(lines: Reals, steps: Triple, starts: Ints, width: int, u: Reals) -> None:
        """`steps` is the number of lines, their step, and the step between products in `u`."""
        transform(lines, steps, starts, width, u)

    return kernel


def inverse(family: str, size: int) -> Callable[..., Any]:
    """A kernel that turns rows of products into lines of outputs, and says if any is not finite."""
    algorithm = ALGORITHMS[family](size)

    @inline
    def transform(
        lines: Pointer,
        steps: list[Int],
        starts: Pointer,
        width: Int,
        z: Pointer,
        hop: Int,
        bias: Pointer,
        bias_step: Int,
    ) -> Int:
        (count, line_step, product_step), quad = steps, target.quad
        nought, one = Vec.constant(0), Vec.constant(1)
        poison = Variable(nought)  # stays zero until multiplied by Inf or NaN

        def is_last(output: int) -> Vec:
            return hop.equals(output + 1).choose(one, nought)

        for row in repeat(0, count):
            offset = (bias + row * bias_step).broadcast()
            for lane in repeat(0, width, target.lanes):
                source = z + (row * width + lane)
                products = [(source + product_step * i).load() for i in range(algorithm.products)]
                outputs = algorithm.inverse(products, is_last)
                tiles = _tiles(lines + row * line_step, starts + lane)
                # Backwards, so that what a tile writes past its hop is overwritten by the next.
                for j in reversed(range(0, len(outputs), quad)):
                    with when(hop > j):
                        columns = [y * algorithm.scale + offset for y in outputs[j : j + quad]]
                        poison.add(sum(columns[1:], columns[0]) * nought)
                        columns += columns[-1:] * (quad - len(columns))
                        store_columns([tile + j for tile in tiles], columns)
        return poison.get().fold(Vec.__add__).magnitude()

    def kernel(
        lines: Reals,
        steps: Triple,
        starts: Ints,
        width: int,
        z: Reals,
        hop: int,
        bias: Reals,
        bias_step: int,
    ) -> int:
        return transform(lines, steps, starts, width, z, hop, bias, bias_step)

    return kernel
