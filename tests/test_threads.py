"""The pool beside fork, other threads, Ctrl-C, exit and CPU affinity.

Each scenario is a function that runs in a process of its own, since it could crash or hang.
"""

import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from problems import make
from processes import calling, run

import autoconv
from autoconv.runtime import linker
from autoconv.runtime.threads import pool

STRATEGIES = "direct:time", "winograd:6", "spectral:16", "fft:4x"


@cache
def threaded_case():
    return make((2, 16, 16, 2000, 5))


def convolve(index=0):
    """A call on several threads, even where there is only one CPU."""
    autoconv.set_num_threads(3)
    case = threaded_case()
    case.check(case.run(STRATEGIES[index % len(STRATEGIES)]))
    assert pool.workers == 2
    assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) >= 3
    return index


def convolve_for_ever(strategy):
    def loop():
        while True:
            threaded_case().run(strategy)

    threading.Thread(target=loop, daemon=True).start()


def forked_child_convolves():
    child = multiprocessing.get_context("fork").Process(target=convolve)
    child.start()
    child.join()
    assert child.exitcode == 0


def process_pool(method):
    convolve()
    with multiprocessing.get_context(method).Pool(2) as processes:
        assert processes.map(convolve, range(8)) == list(range(8))
    convolve()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_process_pool_after_a_threaded_call(method):
    run(calling(process_pool, method))


def fork_beside_calls():
    convolve()
    convolve_for_ever("direct:time")
    for _ in range(20):
        forked_child_convolves()


def test_fork_while_another_thread_convolves():
    run(calling(fork_beside_calls))


def fork_beside_linking():
    linking = threading.Event()

    def link_slowly(*arguments, link=linker._link):
        if not linking.is_set():
            linking.set()
            time.sleep(0.2)
        return link(*arguments)

    linker._link = link_slowly
    threading.Thread(target=convolve).start()
    linking.wait()
    forked_child_convolves()


def test_fork_while_another_thread_loads_a_kernel():
    run(calling(fork_beside_linking))


def fork_beside_planning():
    from autoconv.strategies import tiles

    planning, forked, parent = threading.Event(), threading.Event(), os.getpid()

    def plan_slowly(task, *arguments, launcher=tiles.launcher):
        if task == "time_tiles.weights_task" and os.getpid() == parent:
            planning.set()
            forked.wait()
        return launcher(task, *arguments)

    def check_winograd():
        case = threaded_case()
        case.check(case.run("winograd:6"))

    tiles.launcher = plan_slowly
    threading.Thread(target=check_winograd).start()
    planning.wait()
    child = multiprocessing.get_context("fork").Process(target=check_winograd)
    child.start()
    forked.set()
    child.join()
    assert child.exitcode == 0


def test_fork_while_another_thread_completes_a_plan():
    run(calling(fork_beside_planning))


def eight_callers():
    """Their first calls too are made together, and all share one prepared layer."""
    autoconv.set_num_threads(3)
    case, together = threaded_case(), threading.Barrier(8)
    layer = case.prepare("winograd:6")

    def call_often(index):
        together.wait()
        strategy = STRATEGIES[index % len(STRATEGIES)]
        first, shared = case.run(strategy), layer(case.x)
        for _ in range(50):
            assert np.array_equal(case.run(strategy), first)
            assert np.array_equal(layer(case.x), shared)
        return first, shared

    with ThreadPoolExecutor(8) as callers:
        for results in callers.map(call_often, range(8)):
            for result in results:
                case.check(result)


def test_eight_calling_threads():
    run(calling(eight_callers))


def interrupted_calls():
    """Each call would take minutes. The clock is this thread's, which a load does not advance."""
    x, w = np.ones((1, 64, 200_000), np.float32), np.ones((64, 64, 4000), np.float32)
    signal.signal(signal.SIGVTALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    for strategy in ("direct:time", "direct:dot", "loops"):
        convolve()
        threaded_case().run(strategy)
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            autoconv.conv1d(x, w, strategy=strategy)
        assert time.thread_time() - start < 1.1, strategy
        convolve()


def test_ctrl_c_in_a_long_call():
    run(calling(interrupted_calls))


def interrupted_import():
    class Interrupter:
        def find_spec(self, name, *_):
            if name == "numba.core.lowering":
                signal.raise_signal(signal.SIGINT)

    sys.meta_path.insert(0, Interrupter())
    case = make((1, 2, 3, 40, 3))
    with pytest.raises(KeyboardInterrupt):
        case.run("loops")
    case.check(case.run("loops"))


def test_ctrl_c_while_the_compiler_loads(tmp_path):
    run(calling(interrupted_import), AUTOCONV_CACHE_DIR=str(tmp_path))


def exit_with_workers(busy):
    convolve()
    if busy:
        convolve_for_ever("direct:time")
        time.sleep(0.05)
    sys.exit(7)


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "in a daemon thread's call"])
def test_exit_with_workers_alive(busy):
    assert not run(calling(exit_with_workers, busy), status=7).stderr


def idle():
    convolve()
    used = []
    while len(used) < 20 and min(used, default=math.inf) > 0.002:
        start = time.process_time()
        time.sleep(0.2)
        used.append(time.process_time() - start)
    assert min(used) <= 0.002, used
    convolve()


def test_idle_workers_use_no_cpu():
    run(calling(idle))


def report_threads():
    """Prints the default count, and how many threads a large call then starts."""
    before = len(os.listdir("/proc/self/task"))
    threaded_case().run("direct:time")
    tasks = os.listdir("/proc/self/task")
    assert all(os.sched_getaffinity(int(task)) == os.sched_getaffinity(0) for task in tasks)
    print(autoconv.get_num_threads(), len(tasks) - before)


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and /proc")
@pytest.mark.parametrize(
    ("ours", "openmp", "threads"), [("", "", 1), ("", "2,4", 2), ("3", "2", 3), ("many", "", 1)]
)
def test_default_count_on_one_allowed_cpu(ours, openmp, threads):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})  # the child inherits it
    try:
        done = run(calling(report_threads), AUTOCONV_NUM_THREADS=ours, OMP_NUM_THREADS=openmp)
    finally:
        os.sched_setaffinity(0, allowed)
    assert done.stdout.split() == [str(threads), str(threads - 1)]
    assert ("must be a positive integer" in done.stderr) == (ours == "many")
