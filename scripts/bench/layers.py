"""The main comparison: every layer, prepared and one-shot, beside every peer."""

import json
import os
import platform
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import BadParameter, Option

from .catalog import CSV, KINDS, matches, random_layers, read_layers, select
from .layer import Layer
from .limits import bandwidth, gemm_rate
from .options import File, Float, Kinds, Names, Seed, Threads
from .peers import INSTALLED, ONE_SHOT, PEERS, build_peers, contest, fastest
from .report import console, progress, show, summarise, versus
from .timing import ALL_THREADS, use_threads

Record = dict[str, Any]
RIVALS = {"prepared": list(PEERS), "one-shot": ONE_SHOT}


class Isa(StrEnum):
    avx512 = "avx512"
    avx2 = "avx2"
    sse2 = "sse2"


ISA_VARIABLES = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")
ISA_VALUES = {
    Isa.avx512: ("avx512", "AVX512_CORE", "AVX512"),
    Isa.avx2: ("avx2", "AVX2", "AVX2"),
    Isa.sse2: ("default", "SSE41", "SSE4_2"),  # the lowest that each one offers
}


def layers(
    file: File = CSV,
    kind: Kinds = "",
    name: Names = "",
    dtype: Float = Float.float32,
    threads: Threads = ALL_THREADS,
    random: Annotated[
        int | None,
        Option(min=0, help="Random shapes of the kinds kept.", show_default="30 dense and long"),
    ] = None,
    seed: Seed = 0,
    peers: Annotated[str, Option(help="Peers to run, comma-separated.")] = ",".join(INSTALLED),
    isa: Annotated[
        Isa | None, Option(help="Force on autoconv and PyTorch; best with --peers torch.")
    ] = None,
    save: Annotated[Path | None, Option("--json", help="Save the raw times here.")] = None,
    reuse_peers: Annotated[
        Path | None, Option(exists=True, help="Take the peers' times from this --json file.")
    ] = None,
) -> None:
    """Time each layer, prepared and one-shot, beside the fastest peer."""
    if isa:
        _force(isa)
    names = list(filter(None, peers.split(",")))
    if not set(names) <= set(INSTALLED):
        raise BadParameter(f"the installed peers are {', '.join(INSTALLED)}", param_hint="--peers")
    if random is None:
        extra = random_layers(30, seed, ["dense", "long"])
    else:
        extra = random_layers(random, seed, [k for k in KINDS if matches(k, kind)])
    chosen = select(read_layers(file) + extra, kind, name)
    use_threads(threads)
    settings = {"dtype": dtype.value, "threads": threads, "isa": os.environ.get("AUTOCONV_ISA")}
    earlier = _read_earlier(reuse_peers, settings) if reuse_peers else {}
    run: Record = {"cpu": _cpu(), "settings": settings, "peers": names}
    run |= {"gemm": gemm_rate(dtype.value), "bandwidth": bandwidth()}
    run["layers"] = [
        _measure(layer, dtype.value, names, earlier.get(layer)) | {"random": layer in extra}
        for layer in progress(chosen)
    ]
    if save:
        save.parent.mkdir(parents=True, exist_ok=True)
        save.write_text(json.dumps(run, indent=1) + "\n")
    console.print(
        f"{describe(run)}; gemm {run['gemm'] / 1e9:.0f} GFLOP/s, memory "
        f"{run['bandwidth'] / 1e9:.1f} GB/s\npeers: {', '.join(names)}"
        f"{f' (times from {reuse_peers})' if reuse_peers else ''}\n"
        "gemm, mem: the prepared call's share of those rates, counting the plain sum's operations"
    )
    for title, is_random in ((file.name, False), (f"Random shapes, seed {seed}", True)):
        if records := [record for record in run["layers"] if record["random"] == is_random]:
            _report(title, records, run)


def describe(run: Record) -> str:
    dtype, threads, isa = (run["settings"][key] for key in ("dtype", "threads", "isa"))
    forced = f", {isa} forced" if isa else ""
    return f"{run['cpu']}, {dtype}, {threads} thread{'s' * (threads > 1)}{forced}"


def ratios(records: list[Record], mode: str) -> list[tuple[str, Layer, float]]:
    """Kind, layer and lead over the fastest rival, for each layer on which a rival ran."""
    return [
        (r["layer"]["kind"], Layer(**r["layer"]), r["seconds"][peer] / r["seconds"][mode])
        for r in records
        if (peer := fastest(r["seconds"], RIVALS[mode]))
    ]


def _force(isa: Isa) -> None:
    """Start again with the variables set, since libraries read them as they load."""
    wanted = {"AUTOCONV_ISA": isa.value, **dict(zip(ISA_VARIABLES, ISA_VALUES[isa], strict=True))}
    if not wanted.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, **wanted})


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _read_earlier(file: Path, settings: Record) -> dict[Layer, Record]:
    run = json.loads(file.read_text())
    if run["settings"] != settings:
        raise BadParameter(f"it was measured with {run['settings']}", param_hint="--reuse-peers")
    return {Layer(**record["layer"]): record for record in run["layers"]}


def _measure(layer: Layer, dtype: str, names: list[str], earlier: Record | None) -> Record:
    data = layer.data(dtype)
    known, skipped = (
        {name: value for name, value in earlier[key].items() if name in names} if earlier else {}
        for key in ("seconds", "skipped")
    )
    peers, left_out = build_peers(layer, data, [n for n in names if n not in known | skipped])
    ours = {mode: layer.call(data, mode == "prepared") for mode in RIVALS}
    seconds, failed = contest(layer, data, ours, peers)
    return {
        "layer": asdict(layer),
        "strategies": {mode: layer.explain(data, mode == "prepared").strategy for mode in RIVALS},
        "seconds": known | seconds,
        "skipped": skipped | left_out | failed,
    }


def _report(title: str, records: list[Record], run: Record) -> None:
    records = sorted(records, key=lambda record: record["layer"]["kind"])
    itemsize, rows, failures = np.dtype(run["settings"]["dtype"]).itemsize, [], []
    for record in records:
        layer, seconds = Layer(**record["layer"]), record["seconds"]
        row: list[object] = [layer]
        for mode, rivals in RIVALS.items():
            row += [*versus(seconds, mode, fastest(seconds, rivals)), record["strategies"][mode]]
        floors = layer.flops / run["gemm"], layer.elements * itemsize / run["bandwidth"]
        shares = [floor / seconds["prepared"] for floor in floors]
        rows.append(row + [f"{share:.0%}" if share < 10 else f"{share:.0f}x" for share in shares])
        failures += [
            f"{peer} on {layer} {reason}"
            for peer, reason in record["skipped"].items()
            if reason.startswith("failed")
        ]
    columns = [column for mode in RIVALS for column in (f">{mode}", ">lead", "over", "strategy")]
    show(title, ["layer", *columns, ">gemm", ">mem"], rows)
    for failure in failures:
        console.print(failure)
    summarise(f"{title}: prepared, over the fastest of all peers", ratios(records, "prepared"))
    summarise(f"{title}: one-shot, over the fastest one-shot peer", ratios(records, "one-shot"))
