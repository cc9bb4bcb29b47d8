"""A long FFT made for convolution alone, with vectors inside one transform.

A real line of 2M samples is a polynomial modulo x**2M + 1, and so a complex one modulo x**M - i
whose real part is the line's first half. Each pass splits a modulus x**n - c into its factors
x**(n/radix) - root, with one twiddle factor for a whole node. Bins stay in the order that this
leaves, since products do not care. A spectrum alternates real and imaginary vectors.
"""

from collections.abc import Callable, Iterator

from .. import machine
from .bilinear import Complex, dft, times
from .language import inline, kernel, lanes, lesser
from .records import ROOT_RADICES, Fourier, Reals
from .vectors import (
    Int,
    Pointer,
    Variable,
    Vec,
    load_columns,
    repeat,
    store_columns,
    target,
    when,
)

Butterfly = Callable[[list[Complex], list[Complex]], list[Complex]]


def load_complex(place: Pointer) -> Complex:
    return place.load(), (place + target.lanes).load()


def store_complex(place: Pointer, z: Complex) -> None:
    place.store(z[0])
    (place + target.lanes).store(z[1])


def _split(z: list[Complex], twiddles: list[Complex]) -> list[Complex]:
    return dft([z[0], *map(times, z[1:], twiddles)], 1)


def _merge(z: list[Complex], twiddles: list[Complex]) -> list[Complex]:
    first, *rest = dft(z, -1)
    return [
        first,
        *(times(value, (re, -im)) for value, (re, im) in zip(rest, twiddles, strict=True)),
    ]


def _node_twiddles(table: Pointer, radix: int) -> list[Complex]:
    return [
        ((table + 2 * i).broadcast(), (table + (2 * i + 1)).broadcast()) for i in range(radix - 1)
    ]


def _root_radices(radix: Int) -> Iterator[int]:
    """A branch for each."""
    for ways in ROOT_RADICES:
        with when(radix.equals(ways)):
            yield ways


@inline
def split_root(line: Pointer, spectrum: Pointer, size: Int, radix: Int, table: Pointer) -> None:
    for ways in _root_radices(radix):
        twiddles, part = _node_twiddles(table, ways), size // (2 * ways)
        for i in repeat(0, part, target.lanes):
            z = [
                ((line + (i + part * k)).load(), (line + (i + part * (k + ways))).load())
                for k in range(ways)
            ]
            for k, value in enumerate(_split(z, twiddles)):
                store_complex(spectrum + (i + part * k) * 2, value)


@inline
def merge_root(
    line: Pointer, spectrum: Pointer, size: Int, radix: Int, table: Pointer, scale: Vec, bias: Vec
) -> None:
    scale, bias = scale.spread(), bias.spread()
    for ways in _root_radices(radix):
        twiddles, part = _node_twiddles(table, ways), size // (2 * ways)
        for i in repeat(0, part, target.lanes):
            z = [load_complex(spectrum + (i + part * k) * 2) for k in range(ways)]
            for k, (re, im) in enumerate(_merge(z, twiddles)):
                (line + (i + part * k)).store(re * scale + bias)
                (line + (i + part * (k + ways))).store(im * scale + bias)


def _nodes(butterfly: Butterfly, data: Pointer, length: Int, size: Int, table: Pointer) -> None:
    """One radix-4 pass over nodes of `size` numbers."""
    quarter = size >> 2
    node_table = Variable(table)
    for node in repeat(0, length, size):
        twiddles = _node_twiddles(node_table.get(), 4)
        node_table.add(6)
        for i in repeat(node, node + quarter, 2 * target.lanes):
            places = [data + (i + quarter * k) for k in range(4)]
            results = butterfly([load_complex(place) for place in places], twiddles)
            for place, value in zip(places, results, strict=True):
                store_complex(place, value)


@inline
def split_nodes(data: Pointer, length: Int, size: Int, table: Pointer) -> None:
    _nodes(_split, data, length, size, table)


@inline
def merge_nodes(data: Pointer, length: Int, size: Int, table: Pointer) -> None:
    _nodes(_merge, data, length, size, table)


def _leaves(
    data: Pointer, length: Int, table: Pointer
) -> Iterator[tuple[list[Pointer], list[Complex]]]:
    """Nodes of one vector go a vector's worth at a time, transposed so that each has a lane."""
    step = 2 * target.lanes
    for first in repeat(0, length, step * target.lanes):
        places = [first + i * step for i in range(target.lanes)]
        yield (
            [data + place for place in places],
            [load_complex(table + place) for place in places[1:]],
        )


@inline
def split_leaves(data: Pointer, length: Int, table: Pointer) -> None:
    lanes = target.lanes
    for nodes, twiddles in _leaves(data, length, table):
        z: list[Complex] = []
        for j in range(0, lanes, target.quad):
            re, im = (load_columns([node + (j + part) for node in nodes]) for part in (0, lanes))
            z += zip(re, im, strict=True)
        for node, value in zip(nodes, _split(z, twiddles), strict=True):
            store_complex(node, value)


@inline
def merge_leaves(data: Pointer, length: Int, table: Pointer) -> None:
    lanes, quad = target.lanes, target.quad
    for nodes, twiddles in _leaves(data, length, table):
        z = _merge([load_complex(node) for node in nodes], twiddles)
        for j in range(0, lanes, quad):
            for part in (0, 1):
                columns = [value[part] for value in z[j : j + quad]]
                store_columns([node + (j + part * lanes) for node in nodes], columns)


@inline
def chunk_size() -> int:
    return machine.profile().fourier_chunk // target.itemsize


@kernel
def forward(f: Fourier, line: Reals, spectrum: Reals) -> None:
    """Depth first: each chunk is finished as soon as the nodes above it have been split."""
    split_root(line, spectrum, f.size, f.first_radix, f.twiddles)
    chunk = lesser(f.size & -f.size, chunk_size())
    for start in range(0, f.size, chunk):
        size, nodes = f.size // f.first_radix, f.first_radix
        while size > 2 * lanes():
            if start & (size - 1) == 0:
                table = f.twiddles + (2 * nodes - 2 + 6 * (start // size))
                split_nodes(spectrum + start, chunk, size, table)
            size, nodes = size >> 2, nodes << 2
        split_leaves(spectrum + start, chunk, f.leaf_twiddles + start)


@kernel
def inverse(f: Fourier, line: Reals, spectrum: Reals, gain: float, bias: float) -> None:
    """Undo `forward` if `gain` is 2 / size, destroying the spectrum, and add `bias`."""
    chunk = lesser(f.size & -f.size, chunk_size())
    for start in range(0, f.size, chunk):
        merge_leaves(spectrum + start, chunk, f.leaf_twiddles + start)
        size, nodes = 8 * lanes(), f.size // (8 * lanes())
        while nodes >= f.first_radix and (start + chunk) & (size - 1) == 0:
            first = start & -size
            table = f.twiddles + (2 * nodes - 2 + 6 * (first // size))
            merge_nodes(spectrum + first, chunk, size, table)
            size, nodes = size << 2, nodes >> 2
    merge_root(line, spectrum, f.size, f.first_radix, f.twiddles, gain, bias)
