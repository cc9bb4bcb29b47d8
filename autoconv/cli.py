"""The `autoconv` command."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

from . import dispatch, machine, tuning
from .explanation import counted, explain_layer, plain
from .runtime.code_cache import KERNELS
from .runtime.files import PARTIAL_PREFIX
from .runtime.threads import get_num_threads
from .table import storage
from .table.loading import DIGESTS
from .tuning import reports
from .tuning.shapes import OPTIONS, layer_of, layouts_of

app = typer.Typer(
    help="Fast 1-D convolution, tuned to this machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

SIZES = "N,C_in,C_out,F,K"
Stride = Annotated[int, typer.Option(help="Stride of the shape.")]
Padding = Annotated[str, typer.Option(help="A number, LEFT,RIGHT, valid, causal, full or same.")]
Dilation = Annotated[int, typer.Option(help="Dilation of the shape.")]
Groups = Annotated[int, typer.Option(help="Groups of the shape.")]
Dtype = Annotated[str, typer.Option(help="NumPy dtype of the arrays.")]
Transposed = Annotated[bool, typer.Option("--transposed", help="It is a transposed convolution.")]
OutputPadding = Annotated[int, typer.Option(help="Of a transposed shape.")]
ChannelsLast = Annotated[str, typer.Option(help="Which arrays are: none, input, output or both.")]
Prepared = Annotated[bool, typer.Option("--prepared", help="Leave out the time to pack weights.")]


def _warn(message: object) -> None:
    typer.echo(plain(message), err=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, OSError, MemoryError) as error:
        _warn(f"Error: {error}")
        raise typer.Exit(1) from None


def _numbers(name: str, text: str, form: str) -> list[int]:
    try:
        return [int(word) for word in text.strip("()[] ").split(",")]
    except ValueError:
        raise ValueError(f"{name} must be {form}, not {text!r}") from None


def _shape(text: str) -> list[int]:
    sizes = _numbers("a shape", text, SIZES)
    if len(sizes) != 5 or min(sizes) < 1:
        raise ValueError(f"a shape must be five positive sizes, {SIZES}, not {text!r}")
    return sizes


def _options(context: typer.Context) -> dict[str, Any]:
    """The options of a shape that differ from their defaults."""
    defaults = {option.name: option.default for option in context.command.params}
    given = {name: context.params[name] for name in OPTIONS}
    given = {name: value for name, value in given.items() if value != defaults[name]}
    if "padding" in given and not given["padding"].isalpha():
        given["padding"] = _numbers("--padding", given["padding"], "a number or LEFT,RIGHT")
    return given


@app.command()
def tune(
    context: typer.Context,
    command: Annotated[
        list[str] | None, typer.Argument(help="After --, a program whose calls are to be tuned.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="An eighth of the buckets.")] = False,
    budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop after this long.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Measure known buckets afresh.")] = False,
    shape: Annotated[
        list[str] | None, typer.Option(metavar=SIZES, help="Tune this problem; repeatable.")
    ] = None,
    stride: Stride = 1,
    padding: Padding = "0",
    dilation: Dilation = 1,
    groups: Groups = 1,
    dtype: Dtype = "float32",
    transposed: Transposed = False,
    output_padding: OutputPadding = 0,
    channels_last: ChannelsLast = "none",
) -> None:
    """Time every strategy on this machine, and store the table."""
    with _plain_errors():
        if budget is not None and budget > 0:  # starting up has used some of it
            budget = max(budget - time.thread_time(), 1e-3)
        given = _options(context)
        shapes = [_shape(text) for text in shape or ()]
        try:
            result = tuning.tune(
                shapes, command=command or (), quick=quick, budget=budget, again=again, **given
            )
        except KeyboardInterrupt:
            _warn("Stopped. What was measured is kept, and the same command goes on from there.")
            raise typer.Exit(130) from None
    typer.echo(result)


@app.command()
def show(
    file: Annotated[Path | None, typer.Argument(help="A table other than this machine's.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar=SIZES, help="The buckets nearest to this.")
    ] = None,
    dtype: Annotated[
        Literal["float32", "float64"] | None, typer.Option(help="Only this type.")
    ] = None,
    strategy: Annotated[str | None, typer.Option(help="Only where this one wins.")] = None,
    prepared: Prepared = False,
    everything: Annotated[bool, typer.Option("--all", help="List every bucket.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with all times.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw what wins where.")] = None,
) -> None:
    """Show the table: the machine, and each bucket's winner, runner-up and margin."""
    with _plain_errors():
        if strategy is not None:
            dispatch.check_name(strategy)
        shown = reports.find(file)
        for warning in shown.warnings:
            _warn(warning)
        sizes = None if shape is None else _shape(shape)
        rows = reports.select(shown.table, prepared, sizes, dtype, strategy)
        if plot:
            measured_on = shown.table.machine
            title = f"Fastest strategy on {measured_on.cpu}, {measured_on.isa}"
            _draw(rows, f"{title} ({reports.timed(prepared)})", plot)
        if as_json:
            typer.echo(json.dumps(reports.as_json(shown, rows, prepared), indent=1))
        elif not plot:
            filtered = bool(shape or dtype or strategy)
            console = Console(markup=False, highlight=False, emoji=False)
            if not console.is_terminal:
                console.width = 120
            reports.print_table(console, shown, rows, prepared, not filtered, everything)


def _draw(rows: list[reports.Row], title: str, path: Path) -> None:
    try:
        from .tuning.plot import draw
    except ImportError:
        raise ValueError("--plot needs matplotlib, which the extra `plot` installs") from None
    if not rows:
        raise ValueError("no bucket passes the filters, so there is nothing to plot")
    if not path.suffix:
        raise ValueError(f"--plot needs a name with a type, such as {path}.png")
    draw(rows, title, path)
    _warn(f"Wrote {path}")


@app.command()
def explain(
    context: typer.Context,
    sizes: Annotated[
        str | None, typer.Argument(metavar=f"{SIZES}|MODEL", help="A problem, or an ONNX file.")
    ] = None,
    shape: Annotated[str | None, typer.Option(metavar=SIZES, help="The same, as for tune.")] = None,
    stride: Stride = 1,
    padding: Padding = "0",
    dilation: Dilation = 1,
    groups: Groups = 1,
    dtype: Dtype = "float32",
    transposed: Transposed = False,
    output_padding: OutputPadding = 0,
    channels_last: ChannelsLast = "none",
    prepared: Prepared = False,
    strategy: Annotated[str | None, typer.Option(help="Force this one in a model.")] = None,
) -> None:
    """Say which strategy a problem would get, or what of an ONNX model runs where, and why."""
    with _plain_errors():
        if (sizes is None) == (shape is None):
            raise ValueError(f"give one shape, as in `autoconv explain 1,80,384,3000,3` ({SIZES})")
        options = _options(context)
        if sizes and (sizes.lower().endswith((".onnx", ".ort")) or Path(sizes).is_file()):
            if options or prepared:
                raise ValueError("options describe a shape, and do not apply to a model")
            return typer.echo(_explain_model(Path(sizes), strategy))
        if strategy is not None:
            raise ValueError("--strategy is for a model; a shape lists every candidate")
        options.pop("channels_last", None)
        described = layer_of(_shape(sizes or shape or ""), **options, prepared=prepared)
        layouts = layouts_of(channels_last, described[0])
        with suppress(storage.TableError):
            for warning in reports.find().warnings:
                _warn(warning)
        typer.echo(explain_layer(*described, get_num_threads(), layouts))


def _explain_model(path: Path, strategy: str | None) -> object:
    try:
        from .onnx import InferenceSession
    except ImportError:
        raise ValueError(
            "a model needs onnx and onnxruntime, which the extra `onnx` installs"
        ) from None
    try:
        return InferenceSession(path, strategy=strategy).explain()
    except Exception as error:  # ONNX Runtime's have no base class of their own
        raise ValueError(error) from None


@app.command()
def clear() -> None:
    """Remove the stored tables, their digests and the compiled kernels, and nothing else."""
    with _plain_errors():
        folders = machine.cache_dir(), KERNELS.folder(), DIGESTS.folder()
        tables, kernels = _remove(storage.stored_paths()), _remove(KERNELS.paths())
        _remove(DIGESTS.paths())
        _remove([path for folder in folders for path in folder.glob(f"{PARTIAL_PREFIX}*")])
        for folder in folders[1:]:
            with suppress(OSError):  # unless it holds someone else's files
                folder.rmdir()
    removed = f"{counted(tables, 'table')} and {counted(kernels, 'compiled file')}"
    typer.echo(plain(f"Removed {removed} from {folders[0]}."))


def _remove(paths: list[Path]) -> int:
    files = [path for path in paths if not path.is_dir()]
    for path in files:
        path.unlink(missing_ok=True)
    return len(files)
