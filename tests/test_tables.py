"""A table may cost speed, never a call; the commands say what is wrong; no good table is lost."""

import json
import os
import random
from functools import reduce
from operator import getitem

import pytest
from problems import make

import autoconv
from autoconv import dispatch
from autoconv.table import storage
from autoconv.table.buckets import Bucket
from autoconv.table.prediction import Predictor, digest
from autoconv.tuning import reports
from autoconv.tuning.fitting import refit

pytest_plugins = "caches"

SAMPLE_SHAPE = 3, 16, 40, 341, 63  # one of the sample table's
SMALL_SHAPE = 1, 2, 3, 40, 3


def with_field(content, keys, value):
    document = json.loads(content)
    reduce(getitem, keys[:-1], document)[keys[-1]] = value
    return json.dumps(document).encode()


def setting(*keys, to):
    return lambda content: with_field(content, keys, to)


DAMAGE = {
    "empty": (lambda content: b"", "damaged"),
    "cut short": (lambda content: content[: len(content) // 2], "damaged"),
    "bit flipped": (lambda content: content.replace(b'"own"', b'"\xefwn"'), "damaged"),
    "a list": (lambda content: b"[]", "'format' is missing"),
    "nested without end": (lambda content: b"[" * 100_000, "damaged"),
    "wrong type": (setting("entries", 1, "bucket", "n", to="2"), "entry 2: 'n' must be a whole"),
    "not a number": (setting("entries", 0, "times", "loops", 0, to=float("nan")), "entry 1"),
    "newer format": (setting("format", to=storage.FORMAT + 1), "from a newer autoconv"),
    "another CPU": (setting("machine", "cpu", to="abacus"), "another CPU (abacus"),
    "stale": (setting("kernels", to=0), "stale"),
}


@pytest.mark.parametrize(("version", "kernels", "entries"), [(1, 1, 6), (2, 2, 3)])
def test_every_format_opens_whole(version, kernels, entries, sample, tmp_path):
    """The sample is as a release stored it. Never edit it: a new format gets a new sample."""
    sample = sample.with_name(f"table-format-{version}.json")
    document, table = json.loads(sample.read_text()), storage.load(sample)
    assert (table.kernels, table.model) == (kernels, document["model"])
    assert table.machine._asdict() == document["machine"]
    assert len(table.entries) == len(document["entries"]) == entries
    for stored in document["entries"]:
        entry = table.entries[Bucket(**stored["bucket"])]
        assert entry.own == stored["own"]
        assert {name: list(timing) for name, timing in entry.timings.items()} == stored["times"]
    storage.save(table, tmp_path / "again.json")
    assert storage.load(tmp_path / "again.json") == table


def test_a_table_of_format_1_keeps_its_file_and_hands_on_its_own_shapes(sample, cache):
    """The release that wrote it reads and replaces only the file of this name."""
    here = storage.Machine.current()
    theirs = cache / f"{here.cpu}-{here.isa}-k1{storage.SUFFIX}"
    content = with_field(sample.read_text(), ["machine"], here._asdict())
    theirs.write_bytes(content)
    autoconv.tune([SMALL_SHAPE], channels_last="both", progress=False)
    assert theirs.read_bytes() == content
    ours = storage.load(storage.local_path()).entries
    own = {bucket for bucket, entry in storage.load(sample).entries.items() if entry.own}
    (asked,) = ours.keys() - own
    assert own < ours.keys()
    assert (asked[:5], asked.channels_last) == (SMALL_SHAPE, "both")


@pytest.mark.parametrize("isa", ["avx512", "avx2"])
def test_reference_tables_are_current(isa):
    table = storage.load(storage.reference_path().with_name(f"{isa}.json"))
    assert (table.machine.isa, table.kernels) == (isa, storage.KERNELS)
    assert table.entries


@pytest.mark.parametrize("kind", DAMAGE)
def test_unusable_table(kind, table_path, cli):
    damage, reason = DAMAGE[kind]
    content = damage(table_path.read_bytes())
    table_path.write_bytes(content)

    case = make(SAMPLE_SHAPE)
    case.check(case.run())
    assert not any(evidence.measured_here for evidence in case.explain().evidence)
    assert reason in cli("show", "--shape", "1,1,1,1,1").stderr
    assert table_path.read_bytes() == content


@pytest.mark.parametrize("kind", ["cut short", "newer format", "another CPU"])
def test_tuning_sets_an_unusable_table_aside(kind, table_path, cli):
    damage, reason = DAMAGE[kind]
    content = damage(table_path.read_bytes())
    table_path.write_bytes(content)
    assert reason in cli("explain", "1,2,3,40,3").stderr
    assert reason in cli("tune", "--shape", "1,2,3,40,3").stdout
    new, old = storage.stored_paths()
    assert old.read_bytes() == content
    assert [bucket[:5] for bucket in storage.load(new).entries] == [SMALL_SHAPE]


def test_unknown_strategies_are_reported_and_kept(sample, table_path, cli):
    table_path.write_text(table_path.read_text().replace("spectral:64", "abacus"))
    case = make(SAMPLE_SHAPE)
    case.check(case.run())
    assert "Unknown strategies are never chosen: abacus" in cli("show").stderr
    autoconv.tune([SMALL_SHAPE], progress=False)
    assert table_path.read_text().count('"abacus"') == sample.read_text().count('"spectral:64"')


def test_table_cannot_force_a_strategy_that_does_not_apply(cache):
    case = make(SMALL_SHAPE)
    assert "fft:partitioned" not in case.explain().candidates
    entry = storage.Entry({"fft:partitioned": storage.Timing(1, 1)})
    storage.save(storage.Table(entries={case.explain().bucket: entry}), storage.local_path())
    dispatch.forget()
    assert case.explain().strategy != "fft:partitioned"
    case.check(case.run())


def refused_or_usable(content, path):
    """Whether a table opens. If so, all that reads tables must cope with it."""
    path.write_bytes(content)
    try:
        table = storage.load(path)
    except storage.TableError:
        return False
    predictor = Predictor(digest(table, storage.Table()))
    for bucket, entry in table.entries.items():
        p = bucket.problem()
        assert dispatch.choose(p, dispatch.Settings(bucket.threads, False), predictor).applies(p)
        assert reports.Row.of(bucket, entry, prepared=False).seconds > 0
    refit(table, storage.Table())
    storage.save(table, path)
    assert storage.load(path).entries.keys() == table.entries.keys()
    return True


@pytest.fixture
def tiny_table(sample):
    """The sample with one entry and two candidates, so that a sweep can reach every field."""
    document = json.loads(sample.read_text())
    entry, names = document["entries"][0], ("direct:time", "fft:2x")
    entry["times"] = {name: entry["times"][name] for name in names}
    model = {"float32": {name: document["model"]["float32"][name] for name in names}}
    return document | {"entries": [entry], "model": model}


def test_any_value_in_any_field(tiny_table, tmp_path):
    def fields(value, keys=()):
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield (*keys, key)
                yield from fields(value[key], (*keys, key))

    values = None, True, "1", [], {}, -1, 0, 1, 0.5, 2**48, 10**400, float("inf"), float("nan")
    opened = [
        refused_or_usable(with_field(json.dumps(tiny_table), keys, value), tmp_path / "table")
        for keys in fields(tiny_table)
        for value in values
    ]
    assert any(opened) and not all(opened)


def test_any_flipped_bit(tiny_table, tmp_path):
    content, draw, opened = json.dumps(tiny_table).encode(), random.Random(0), []
    for place in range(len(content)):
        flipped = bytearray(content)
        flipped[place] ^= 1 << draw.randrange(8)
        opened.append(refused_or_usable(flipped, tmp_path / "table"))
    assert any(opened) and not all(opened)


def test_table_past_the_size_limit_is_not_read(table_path, cli):
    os.truncate(table_path, 1 << 36)  # a sparse file, which could not be read into memory
    case = make(SMALL_SHAPE)
    case.check(case.run())
    assert "larger than the limit of 32 MiB" in cli("show", table_path, status=1).stderr


def test_table_past_the_size_limit_is_not_written(table_path, monkeypatch):
    content = table_path.read_bytes()
    monkeypatch.setattr(storage, "reference", storage.Table)
    monkeypatch.setattr(storage, "LARGEST_FILE", len(content))
    with pytest.raises(ValueError, match="larger than the limit"):
        autoconv.tune([SMALL_SHAPE], progress=False)
    assert table_path.read_bytes() == content


def test_own_shapes_of_a_stale_table_are_tuned_again(table_path, cli):
    stale = table_path.with_name(f"earlier-release{storage.SUFFIX}")
    stale.write_bytes(with_field(table_path.read_bytes(), ["kernels"], 0))
    table_path.unlink()
    shown = json.loads(cli("show", "--json").stdout)
    assert "stale" in shown["status"]
    own = {Bucket(**row["bucket"]) for row in shown["buckets"] if row["own"]}

    assert autoconv.tune([SMALL_SHAPE], progress=False).measured == len(own) + 1 == 5
    entries = storage.load(table_path).entries
    assert all(entries[bucket].own for bucket in own)
    assert autoconv.tune([SMALL_SHAPE], progress=False).measured == 0
