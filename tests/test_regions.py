"""Cutting a graph into regions."""

import random

import pytest

from autoconv.importing.regions import cut


def parts_of(text, **options):
    """Nodes are letters: capitals are convolutions, and x, y and z are not supported."""
    graph = {word[0]: list(word[2:]) for word in text.split()}
    supported = [node for node in graph if node not in "xyz"]
    parts = cut(graph, supported, filter(str.isupper, graph), **options)
    return " ".join(("[{}]" if p.is_region else "{}").format("".join(p.nodes)) for p in parts)


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("x a:x B:a c:Bx y:c", "x [aBc] y"),
        ("x a:x y:a", "xay"),
        ("x A:x y:A B:y c:AB", "x [A] y [Bc]"),
        ("x A:x y:x b:Ay", "xy [Ab]"),
        ("x A:x B:x y:AB", "x [AB] y"),
        ("x z a:z B:x y:B C:y d:Ca", "xz [B] y [aCd]"),
        ("x a:x y:a B:x c:By", "xay [Bc]"),
    ],
)
def test_regions_are_few_and_large(graph, expected):
    assert parts_of(graph) == expected


def test_a_region_turned_down_goes_to_the_host():
    assert parts_of("x A:x y:A B:y C:B", accept=lambda nodes: len(nodes) > 1) == "xAy [BC]"


@pytest.mark.parametrize("seed", range(200))
def test_parts_can_run_in_order(seed):
    rng = random.Random(seed)
    graph = {n: rng.sample(range(n), min(n, rng.randint(0, 2))) for n in range(40)}
    supported = {n for n in graph if rng.random() < 0.75}
    convolutions = {n for n in graph if rng.random() < 0.2}
    order = []
    for part in cut(graph, supported, convolutions):
        order += part.nodes
        if part.is_region:
            assert supported.issuperset(part.nodes)
            assert convolutions.intersection(part.nodes)
        else:
            assert not (supported & convolutions).intersection(part.nodes)
    assert sorted(order) == list(graph)
    assert all(order.index(source) < order.index(n) for n in graph for source in graph[n])
