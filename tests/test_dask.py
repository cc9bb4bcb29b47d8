"""A prepared layer on a chunked array, with Dask's `map_overlap` on a loopback-only cluster."""

import os
from unittest import mock

import numpy as np
import pytest
from reference import check, expect

import autoconv

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

WORKERS, LOOPBACK, PATIENCE = 2, "127.0.0.1", 300


@pytest.fixture(scope="module")
def client():
    # Dask sets its workers' thread counts in this process's environment, and leaves them there.
    with mock.patch.dict(os.environ):
        os.environ.pop("AUTOCONV_NUM_THREADS", None)
        cluster = distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            dashboard_address=None,
            # Even without a dashboard there are HTTP servers, by default on every interface.
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
            worker_dashboard_address=f"{LOOPBACK}:0",
        )
        with cluster, distributed.Client(cluster, timeout=PATIENCE) as connected:
            yield connected


def test_the_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [found for process in processes for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {LOOPBACK}


@pytest.mark.parametrize(
    ("taps", "options", "depth"),
    [
        (9, {"padding": "same"}, 4),
        (4, {"padding": "same", "dilation": 3, "padding_mode": "reflect"}, (4, 5)),
        (201, {"padding": "causal"}, (200, 0)),
    ],
)
def test_chunks_give_the_whole_result(client, taps, options, depth, rng):
    x = rng.standard_normal((2, 3, 5000), np.float32)
    weight, bias = rng.standard_normal((3, 3, taps), np.float32), np.ones(3, np.float32)
    layer, wanted = autoconv.prepare(weight, bias, **options), expect(x, weight, bias, **options)
    check(layer(x), wanted)  # the workers then find the kernels compiled
    chunked = da.from_array(x, chunks=(1, -1, 1300))
    y = chunked.map_overlap(layer, depth={2: depth}, boundary="none", meta=x[:0, :0, :0])
    check(y.compute(), wanted)


@pytest.mark.parametrize(("boundary", "mode"), [(0, "zeros"), ("periodic", "circular")])
def test_a_layer_that_changes_the_channels_and_the_length(client, boundary, mode, rng):
    x, weight = rng.standard_normal((3, 5000)), rng.standard_normal((5, 3, 7))
    wanted = expect(x, weight, stride=2, padding=3, padding_mode=mode)
    chunked = da.from_array(x, chunks=(-1, 1300))
    y = chunked.map_overlap(
        autoconv.prepare(weight, stride=2),
        depth={1: 3},
        boundary={1: boundary},
        trim=False,
        chunks=((5,), tuple(length // 2 for length in chunked.chunks[1])),
        meta=x[:0, :0],
    )
    assert y.shape == wanted.exact.shape
    check(y.compute(), wanted)


def test_workers_start_no_threads_of_ours(client, rng):
    x, weight = rng.standard_normal((16, 40_000)), rng.integers(-9, 9, (16, 16, 5))
    layer = autoconv.prepare(weight, padding="same")
    whole, chunked = layer(x), da.from_array(x, chunks=(-1, 10_000))
    y = chunked.map_overlap(layer, depth={1: 2}, boundary="none", meta=x[:0, :0]).compute()
    assert np.abs(y - whole).max() < 400 * np.finfo(float).eps * whole.std()

    def threads():
        from autoconv.runtime.threads import pool

        layer(x)  # on every worker, whichever had the chunks
        return autoconv.get_num_threads(), pool.workers

    assert list(client.run(threads).values()) == [(1, 0)] * WORKERS
