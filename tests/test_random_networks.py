"""Random graphs against their plain functions: whole, a stretch at a time, and streamed."""

import os

import numpy as np
import pytest
from graphs import RandomGraph, check_close, short_stretches, streamed

import autoconv

SEEDS = range(int(os.environ.get("AUTOCONV_GRAPHS", 60)))


def graph_for(seed, **options):
    return RandomGraph(seed, np.float64 if seed % 3 == 0 else np.float32, **options)


def spoilt(graph, x):
    """With a NaN and two spikes."""
    for value in np.nan, 1e6, -1e4:
        x.flat[graph.rng.integers(x.size)] = value
    return x


def check_where_calm(found, function, x):
    """Outputs that a spike does not reach must not feel it, and NaN must be where it belongs."""
    expected, calm = function(x), function(np.where(abs(x) > 99, np.nan, x))
    for got, wanted, unmoved in zip(found, expected, calm, strict=True):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(wanted))
        check_close(np.where(np.isnan(unmoved), np.nan, got), unmoved)


@pytest.mark.parametrize("seed", SEEDS)
def test_whole(seed):
    graph = graph_for(seed)
    net = autoconv.fuse(graph)
    for batch, length in (2, 60), (1, 61), (3, 97), (1, 700):
        x = graph.input(batch, length)
        check_close(net(x), graph(x))
    x = np.asfortranarray(graph.input(2, 130))
    check_close(net(x), graph(x))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stretch_at_a_time(seed):
    graph = graph_for(1000 + seed, local=seed % 2 == 0)
    net = autoconv.fuse(graph)
    with short_stretches(graph.pick([8, 30, 100])):
        for batch, length in (1, 60), (1, 601), (3, 333), (9, 64):
            x = graph.input(batch, length)
            check_close(net(x), graph(x))
        x = spoilt(graph, graph.input(1, 601))
        check_where_calm(net(x), graph, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_streamed_in_random_chunks(seed):
    graph = graph_for(2000 + seed, local=True)
    stream, rng = autoconv.fuse(graph).stream(), graph.rng

    def sizes():
        return rng.choice([0, 1, 1, 2, 7, rng.integers(20), rng.integers(90)])

    for batch, length in (2, 60), (1, 333):
        x = graph.input(batch, length)
        check_close(streamed(stream, x, sizes), graph(x))
    x = spoilt(graph, graph.input(1, 400))
    check_where_calm(streamed(stream, x, sizes), graph, x)


@pytest.mark.parametrize("strategy", autoconv.available_strategies())
@pytest.mark.parametrize("seed", range(5))
def test_every_strategy(seed, strategy):
    graph = graph_for(3000 + seed, local=True)
    net, x = autoconv.fuse(graph, strategy=strategy), spoilt(graph, graph.input(2, 400))
    with short_stretches(64):
        check_where_calm(net(x), graph, x)
    check_where_calm(streamed(net.stream(), x, lambda: 53), graph, x)
