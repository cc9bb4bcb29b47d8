"""How close the plain sum comes to the machine's matrix product."""

from .catalog import CSV, read_layers, select
from .layer import require
from .limits import gemm_rate
from .options import File, Float, Names, Threads
from .report import duration, progress, show, summarise
from .timing import ALL_THREADS, race, use_threads


def direct(
    file: File = CSV, name: Names = "", dtype: Float = Float.float32, threads: Threads = ALL_THREADS
) -> None:
    """Large dense layers (1 GFLOP or more) under strategy="direct", against gemm's rate."""
    large = select((layer for layer in read_layers(file) if layer.flops >= 1e9), "dense", name)
    use_threads(threads)
    gemm, rows, shares = gemm_rate(dtype.value), [], []
    for layer in progress(large):
        data = layer.data(dtype.value)
        calls = {
            mode: layer.call(data, mode == "prepared", strategy="direct")
            for mode in ("prepared", "one-shot")
        }
        check = layer.checker(data)
        require(all(check(call()) for call in calls.values()), layer)
        row: list[object] = [layer]
        for mode, seconds in race(calls).items():
            rate = layer.flops / seconds
            row += [duration(seconds), f"{rate / 1e9:.0f}", f"{rate / gemm:.0%}"]
            shares.append((mode, layer, rate / gemm))
        rows.append(row)
    columns = ["layer", ">prepared", ">GFLOP/s", ">of gemm", ">one-shot", ">GFLOP/s", ">of gemm"]
    show(f"direct, {dtype}, {threads} threads; gemm does {gemm / 1e9:.0f} GFLOP/s", columns, rows)
    summarise("Rate over gemm's", shares)
