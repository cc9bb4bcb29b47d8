"""Tuning: budgets, stopping and going on, and the user's own shapes."""

import signal
import sys
import time
from itertools import islice
from unittest.mock import patch

import pytest
from problems import make
from processes import calling, finish, run, started, wait_until

import autoconv
from autoconv import dispatch
from autoconv.strategies.blockwise import BlockwisePlan
from autoconv.table import storage
from autoconv.table.buckets import Bucket
from autoconv.table.storage import Entry, Timing
from autoconv.tuning import ledger, progress, search, timing
from autoconv.tuning import run as runs
from autoconv.tuning.grid import standard_buckets

pytest_plugins = "caches"

SHAPE = 1, 2, 3, 40, 3


def entries():
    return storage.load(storage.local_path()).entries


def first_buckets(number):
    return list(islice(standard_buckets(autoconv.get_num_threads()), number))


def test_own_shape_times_every_candidate_once(cache, cli):
    words = "tune", "--shape", "2,4,6,50,3", "--stride", "2", "--padding", "1,2", "--groups", "2"
    report = cli(*words).stdout
    assert "Measured 1 bucket in" in report and "over the reference table's choices" in report
    explanation = make((2, 4, 6, 50, 3), stride=2, padding=(1, 2), groups=2).explain()
    assert "This very problem was measured on this machine" in str(explanation)
    ((bucket, entry),) = entries().items()
    assert bucket == explanation.bucket and entry.own
    allowed = {strategy.name for strategy in dispatch.within_thread_limit(bucket.threads)}
    assert set(entry.timings) == allowed & set(explanation.candidates)

    assert "All were measured before" in cli(*words).stdout
    assert "Measured 1 bucket in" in cli(*words, "--again").stdout


def test_tuning_from_python_takes_effect_at_once(table_path):
    case = make(SHAPE)
    assert case.explain().evidence[0].share < 1
    assert autoconv.tune([SHAPE], progress=False).path == table_path
    assert case.explain().evidence == [(case.explain().bucket, True, 1.0)]
    assert len(entries()) == 7  # those of the sample are kept


@pytest.mark.parametrize(
    "options",
    [{"transposed": True, "stride": 2}, {"dtype": "complex128"}, {"dtype": "float16"}],
    ids=["two sets of phases", "complex", "float16"],
)
def test_own_shape_covers_what_its_calls_reduce_to(options, cache, monkeypatch):
    autoconv.tune([SHAPE], progress=False, **options)
    chosen_for, choose = set(), dispatch.choose

    def noting(p, settings):
        chosen_for.add(Bucket.of(p, settings.threads))
        return choose(p, settings)

    monkeypatch.setattr(dispatch, "choose", noting)
    case = make(SHAPE, **options)
    case.check(case.run())
    case.check(case.prepare()(case.x))
    assert chosen_for == set(entries())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"shapes": SHAPE}, ValueError, "each shape must be five sizes"),
        ({"shapes": [SHAPE], "strides": 2}, TypeError, "strides is not an option"),
        ({"command": "python model.py"}, TypeError, "list of words"),
        ({"budget": "10"}, ValueError, "budget must be"),
    ],
)
def test_bad_arguments(arguments, error, message, empty_cache):
    with pytest.raises(error, match=message):
        autoconv.tune(**arguments)


def test_exact_entry_wins_over_predictions(cache, monkeypatch):
    """No model would choose `broadcast` here."""
    case = make((1, 16, 16, 500, 3))
    timings = {"broadcast": Timing(9, 9), "loops": Timing(5, 20), "direct:time": Timing(30, 30)}
    ledger.add({case.explain().bucket: Entry(timings, own=True)}, storage.Table(), [])
    dispatch.forget()
    assert autoconv.explain(case.x, case.w, prepared=True).strategy == "loops"
    ran = []
    monkeypatch.setattr(BlockwisePlan, "run", lambda plan, *_: ran.append(plan.strategy.name))
    case.run()
    assert ran == ["broadcast"]


def test_wrong_candidate_is_left_out(cache, monkeypatch):
    monkeypatch.setattr(BlockwisePlan, "run", lambda plan, x, packed, y: y.fill(1))
    assert "broadcast gave a wrong result" in str(autoconv.tune([SHAPE], progress=False))
    (entry,) = entries().values()
    assert "loops" in entry.timings and "broadcast" not in entry.timings


def test_gain_is_over_the_reference_choice(cache, monkeypatch):
    case = make((1, 16, 16, 500, 3))
    slow = {autoconv.explain(case.x, case.w, prepared=mode).strategy for mode in (False, True)}

    def measure(bucket, strategies, *_):
        return {s.name: Timing(*[3000 if s.name in slow else 2000] * 2) for s in strategies}

    monkeypatch.setattr(runs, "measure", measure)
    assert "gained 50.0%" in str(autoconv.tune([(1, 16, 16, 500, 3)], progress=False))


def test_command_is_recorded_and_tuned(cache, cli):
    program = """if True:
        import sys, numpy as np, autoconv
        for _ in range(2):
            autoconv.conv1d(np.ones((2, 3, 50)), np.ones((4, 3, 5)), dilation=2)
        autoconv.prepare(np.ones((2, 2, 3), np.float32))(np.ones((2, 30), np.float32))
        sys.exit(3)
    """
    assert "ended with status 3" in cli("tune", "--", sys.executable, "-c", program).stdout
    assert {(*b[:5], b.dilation, b.dtype, entry.own) for b, entry in entries().items()} == {
        (2, 3, 4, 50, 5, 2, "float64", True),
        (1, 2, 2, 30, 3, 1, "float32", True),
    }
    assert "never called autoconv" in cli("tune", "--", sys.executable, "-c", "", status=1).stderr


@pytest.fixture
def simulated(cache, monkeypatch):
    """Time passes only while a candidate is timed, so no load can change what fits a budget."""

    class Clock:
        now, perf_counter_ns = 0.0, time.perf_counter_ns

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    def measure(bucket, strategies, deadline, best_ns):
        for _ in strategies:
            if clock.now > deadline:
                raise timing.OutOfTime
            clock.sleep(0.1)
        return {strategy.name: Timing(10**5, 10**5) for strategy in strategies}

    clock = Clock()
    for module in (runs, search, progress):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(runs, "measure", measure)
    return clock


def test_budget_is_kept_and_the_next_run_goes_on(simulated, capsys):
    first = autoconv.tune(budget=15)
    assert 13.5 <= simulated.now <= 16.5
    assert list(entries()) == first_buckets(first.measured)
    assert f"too short for {search.FULL_BUCKETS - first.measured} more" in str(first)
    shown = capsys.readouterr().err
    assert f"of {search.FULL_BUCKETS} buckets, " in shown and " s left" in shown

    second = autoconv.tune(budget=5, progress=False)
    assert second.measured and list(entries()) == first_buckets(first.measured + second.measured)
    assert not capsys.readouterr().err


def test_timing_stops_at_its_deadline(cache):
    with pytest.raises(timing.OutOfTime):
        timing.measure(first_buckets(1)[0], dispatch.named("direct:time"), time.monotonic())


def test_budget_too_short_to_measure(cache):
    report = str(autoconv.tune(budget=1e-6, progress=False))
    assert "allow more time" in report and "Table:" not in report
    assert not storage.stored_paths()


def tune_saving_often():
    from autoconv.cli import app

    runs.SAVE_EVERY = 0.2
    app(["tune", "--budget", "1000"])


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopped_run_keeps_what_it_measured(stop, status, cache, monkeypatch):
    with started(calling(tune_saving_often)) as process:
        wait_until(lambda: storage.local_path().exists() or process.poll() is not None)
        process.send_signal(stop)
        assert ("What was measured is kept" in finish(process, status).stderr) == (status == 130)
    kept = entries()
    assert kept and list(kept) == first_buckets(len(kept))

    monkeypatch.setattr(search, "QUICK_BUCKETS", len(kept) + 1)
    assert autoconv.tune(quick=True, budget=1000, progress=False).measured == 1
    for bucket, entry in kept.items():
        assert entries()[bucket].timings["loops"][:2] == entry.timings["loops"][:2]


def add_entries(n):
    """As a tuner does, but so often that two are sure to meet."""
    bucket = make(SHAPE).explain().bucket._replace(n=n)
    (storage.local_path().parent / f"ready-{n}").touch()
    wait_until(lambda: len(list(storage.local_path().parent.glob("ready-*"))) == 2)
    for length in range(40, 90):
        entry = Entry({"loops": Timing(1000, 1000)})
        ledger.add({bucket._replace(length=length): entry}, storage.Table(), [])


def test_two_tuners_at_once_lose_nothing(cache):
    with started(calling(add_entries, 1)) as first, started(calling(add_entries, 2)) as second:
        finish(first), finish(second)
    assert len(entries()) == 100
    assert storage.stored_paths() == [storage.local_path()]


def test_measuring_again_goes_on_with_the_oldest(simulated):
    first = autoconv.tune(budget=15, progress=False).measured
    order = list(entries())
    with patch.object(search, "FULL_BUCKETS", first):
        again = autoconv.tune(budget=5, again=True, progress=False).measured
        assert again and list(entries())[-again:] == order[:again]
        autoconv.tune(budget=5, again=True, progress=False)
    assert order[again] in list(entries())[-2 * again :]


def test_command_stopped_by_ctrl_c_is_still_tuned(cache):
    program = """if True:
        import os, signal, time, autoconv
        autoconv.conv1d([[1.0, 2.0, 3.0]], [[[1.0, 1.0]]])
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)
    """
    run(calling(tune_command, program))
    assert [bucket[:5] for bucket in entries()] == [(1, 1, 1, 3, 2)]


def tune_command(program):
    autoconv.tune(command=[sys.executable, "-c", program])


def test_table_that_cannot_be_read_is_left_in_place(table_path):
    denied = patch.object(type(table_path), "read_bytes", side_effect=PermissionError(13, "denied"))
    with denied, pytest.raises(PermissionError, match="denied"):
        ledger.start([])
    assert storage.stored_paths() == [table_path]
