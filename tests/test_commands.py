"""`autoconv show` and `autoconv explain`, as a user reads them."""

import json
import sys
from pathlib import Path

import pytest
from onnx_models import model_of
from processes import run

from autoconv import machine
from autoconv.table import storage

pytest_plugins = "caches"


@pytest.fixture
def shown(cli, table_path):
    """The buckets that `show --json` lists for the sample table."""
    return lambda *options: json.loads(cli("show", "--json", *options).stdout)["buckets"]


def test_untuned_show_is_one_screen_of_the_reference(cache, cli):
    result = cli("show")
    assert "reference table; `autoconv tune` measures this machine" in result.stdout
    assert len(result.stdout.splitlines()) <= 26
    assert not result.stderr


def test_show_names_the_machine_winner_runner_up_and_margin(table_path, cli):
    lines = [" ".join(line.split()) for line in cli("show").stdout.splitlines()]
    assert "Status: measured on this machine, and in use" in lines
    assert any(line.startswith(f"Machine: {machine.cpu_model()}, ") for line in lines)
    assert "1,80,384,300,3 * float32/2 winograd:8 104 us direct:time 1.17x" in lines
    assert "2,1,1,20000,2000 * float64/2 fft:4x 42 us spectral:64 ~25.61x" in lines


def test_show_all_lists_every_bucket(cache, cli):
    lines = cli("show", "--all").stdout.splitlines()
    assert sum(" float" in line for line in lines) == len(storage.reference().entries)


@pytest.mark.parametrize(
    ("options", "winner", "seconds", "runner_up", "its_seconds"),
    [
        ((), "spectral:64", 81582e-9, "fft:2x", 106851e-9),
        (("--prepared",), "fft:2x", 31262e-9, "spectral:64", 55458e-9),
    ],
)
def test_json(options, winner, seconds, runner_up, its_seconds, shown):
    row = shown("--shape", "3,16,40,341,63", *options)[0]
    assert (row["winner"], row["runner_up"], row["own"]) == (winner, runner_up, False)
    assert row["seconds"] == row["candidates"][winner] == pytest.approx(seconds)
    assert row["margin"] == pytest.approx(its_seconds / seconds)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_table_saved_again_by_an_editor(encoding, table_path, cli):
    before, document = cli("show", "--json").stdout, json.loads(table_path.read_text())
    text = json.dumps(document | {"comment": "mine"}, indent=2, sort_keys=True)
    table_path.write_text(text, encoding, newline="\r\n")
    assert cli("show", "--json").stdout == before


@pytest.mark.parametrize(
    ("options", "kernel_sizes"),
    [
        ("--dtype float64", [2000, 74]),
        ("--strategy direct", [5, 2, 74]),
        ("--strategy direct:time --dtype float32", [2]),
        ("--strategy im2col", []),
        ("--shape 1,16,1,100,70 --dtype float64", [74, 2000]),
    ],
)
def test_filters(options, kernel_sizes, shown):
    assert [row["bucket"]["kernel"] for row in shown(*options.split())] == kernel_sizes


def test_inspect_cache_script_is_show(table_path, cli):
    script = Path(__file__).parents[1] / "scripts" / "inspect_cache.py"
    options = "--json", "--dtype", "float64"
    assert run([sys.executable, script, *options]).stdout == cli("show", *options).stdout


def test_plot(table_path, tmp_path, cli):
    matplotlib = pytest.importorskip("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        cli("show", "--dtype", "float64", "--plot", tmp_path / "wins.svg")
    picture = (tmp_path / "wins.svg").read_text()
    assert [f">{name}<" in picture for name in ("direct", "fft", "winograd")] == [True, True, False]
    assert (
        "nothing to plot" in cli("show", "--strategy", "im2col", "--plot", "x.png", status=1).stderr
    )


def test_plot_without_matplotlib(table_path, tmp_path, cli, monkeypatch):
    monkeypatch.delitem(sys.modules, "autoconv.tuning.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "needs matplotlib" in cli("show", "--plot", tmp_path / "wins.png", status=1).stderr


def test_text_from_a_table_cannot_drive_the_terminal(table_path, cli):
    table_path.write_text(table_path.read_text().replace("winograd:8", r"\u001b[2J[bold]"))
    result = cli("show")
    assert r"\x1b[2J[bold]" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_explain_untuned(cache, cli):
    text = cli("explain", "1,1,1,100000,4000").stdout
    assert "Choice: fft" in text
    assert "None was measured on this machine" in text


def test_explain_names_the_entries_measured_here(table_path, cli):
    text = cli("explain", "1,80,384,310,3", "--padding", "same").stdout
    assert "measured here  1,80,384,300,3 float32 2 threads" in text


def test_explain_a_model(cache, cli, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model_of("h = Conv(x, w) r = Relu(h) y = Softmax(r)").SerializeToString())
    lines = [" ".join(line.split()) for line in cli("explain", str(path)).stdout.splitlines()]
    assert lines[0] == "autoconv runs 1 convolution in 1 region."
    assert {"autoconv 2 nodes: 1 Conv, 1 Relu", "Softmax y: autoconv has no such operator"} < {
        *lines
    }
    path.write_text("Conv")
    assert "Protobuf parsing failed" in cli("explain", str(path), status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("explain model.onnx --stride 2", "do not apply to a model"),
        ("explain model.onnx --strategy abacus", "strategy must be one of"),
        ("explain 1,2,3,40,5 --strategy fft", "is for a model"),
        ("explain", "give one shape"),
        ("explain 1,2,3", "five positive sizes"),
        ("explain 1x2x3x4x5", "must be N,C_in,C_out,F,K"),
        ("explain 1,2,3,4,5", "too short"),
        ("explain 1,2,3,40,5 --groups 2", "groups=2 must divide"),
        ("explain 1,2,3,40,5 --padding wide", "padding"),
        ("explain 1,2,3,40,5 --dtype real", "dtype must be a NumPy type"),
        ("explain 1,2,3,40,5 --output-padding 1", "only for a transposed shape"),
        ("show nowhere.json", "there is no such file"),
        ("show --strategy abacus", "strategy must be one of"),
        ("tune --budget 0", "budget must be a positive number"),
        ("tune --budget nan", "budget must be a positive number"),
        ("tune --stride 2", "stride can only be given with shapes"),
        ("tune --shape 1000000,1000,1000,1000000,3", "over half of the memory"),
        ("tune -- ./no-such-program", "cannot be run"),
    ],
)
def test_mistakes_get_one_plain_line(words, message, empty_cache, cli):
    (line,) = cli(*words.split(), status=1).stderr.splitlines()
    assert line.startswith("Error: ") and message in line
