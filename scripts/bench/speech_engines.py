"""The engines that run a speech model. As a program, it measures one of them in a fresh process."""

import json
import pickle
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], np.ndarray]

DEFAULT_PRECISION = "OpenVINO, default precision"
MODULES = {"autoconv": "autoconv.onnx", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


def load(engine: str, path: str) -> Run:
    from .engines import openvino_request, session

    if engine in ("OpenVINO", DEFAULT_PRECISION):
        request = openvino_request(Path(path), float32=engine == "OpenVINO")
        return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True)[0]
    loaded = session(Path(path), kind=import_module(MODULES[engine]).InferenceSession)
    return lambda feed: loaded.run(None, feed)[0]


class Footprint(NamedTuple):
    importing: float  # seconds, NumPy aside
    loading: float  # seconds from the file to the first result
    memory: int  # resident bytes after the last
    samples: list[int]  # in each result


def footprint(engine: str, path: str, threads: int, feeds: list[Feed]) -> Footprint:
    start = time.perf_counter()
    import_module(MODULES[engine])
    importing = time.perf_counter() - start
    import_module("autoconv").set_num_threads(threads)  # which the others copy
    start = time.perf_counter()
    run = load(engine, path)
    samples = [run(feeds[0]).size]
    loading = time.perf_counter() - start
    samples += [run(feed).size for feed in feeds[1:]]
    return Footprint(importing, loading, psutil.Process().memory_info().rss, samples)


if __name__ == "__main__":
    print(json.dumps(footprint(*pickle.load(sys.stdin.buffer))))
