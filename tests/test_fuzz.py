"""A quick slice of scripts/fuzz.py."""

import runpy
from pathlib import Path

import autoconv

main = runpy.run_path(str(Path(__file__).resolve().parents[1] / "scripts" / "fuzz.py"))["main"]


def test_no_violations():
    assert main(["--count", "1000"]) == 0


def test_a_violation_is_reported_with_a_seed_that_repeats_it(monkeypatch, capsys):
    conv1d = autoconv.conv1d
    monkeypatch.setattr(autoconv, "conv1d", lambda *args, **kwargs: conv1d(*args, **kwargs) + 1)
    assert main(["--count", "20", "--seed", "100"]) == 1
    report = capsys.readouterr().out.splitlines()[0]
    assert main(report.partition(":")[0].split()) == 1
    assert capsys.readouterr().out.splitlines()[0] == report
