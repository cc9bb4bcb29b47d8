"""Tables as JSON files. `tuning_cache/README.md` describes the format."""

import json
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_type_hints

from .. import machine
from ..runtime.files import write_atomically
from ..runtime.threads import MOST_THREADS
from .buckets import DTYPES, Bucket

FORMAT = 2
KERNELS = 2  # raised whenever kernels or operation counts change enough to outdate measurements
LARGEST_FILE = 32 << 20
SUFFIX = ".autoconv-table.json"

_Record = TypeVar("_Record", "Machine", Bucket)
_types_of: Callable[[type], dict[str, type]] = cache(get_type_hints)
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}


class TableError(ValueError):
    """A file cannot be used as a table. The message says why."""


class Timing(NamedTuple):
    """One candidate in one bucket. Pairs are (prepared, with packing)."""

    prepared_ns: int
    one_shot_ns: int
    prepared_error: float = 0.0  # log of measured over modelled time
    one_shot_error: float = 0.0
    estimated: bool = False  # scaled up from a smaller problem


class Entry(NamedTuple):
    timings: dict[str, Timing]
    own: bool = False  # the user asked for this shape


class Machine(NamedTuple):
    cpu: str
    isa: str
    forced_isa: bool
    l2_bytes: int

    @classmethod
    def current(cls) -> "Machine":
        isa = machine.isa().name
        return cls(
            machine.cpu_model(), isa, isa != machine.runnable_isas()[0], machine.profile().level_2
        )


@dataclass
class Table:
    machine: Machine = field(default_factory=Machine.current)
    kernels: int = KERNELS
    entries: dict[Bucket, Entry] = field(default_factory=dict)
    #: Nanoseconds for each of `Work`'s counts, by dtype and candidate.
    model: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def is_foreign(self) -> bool:
        here = Machine.current()
        return (self.machine.cpu, self.machine.isa) != (here.cpu, here.isa)

    def outdated(self) -> str | None:
        """Why this table's times do not hold on this machine, if they do not."""
        if self.is_foreign():
            other = "instruction set" if self.machine.cpu == machine.cpu_model() else "CPU"
            return f"measured on another {other} ({self.machine.cpu} with {self.machine.isa})"
        if self.kernels != KERNELS:
            return f"stale: measured with kernels of version {self.kernels}, not {KERNELS}"
        return None


def local_path() -> Path:
    """Machines and releases that share a cache folder each have their own file."""
    cpu = re.sub(r"[^\w.-]", "_", machine.cpu_model())
    return machine.cache_dir() / f"{cpu}-{machine.isa().name}-f{FORMAT}-k{KERNELS}{SUFFIX}"


def is_local(path: Path) -> bool:
    try:
        return path.resolve() == local_path().resolve()
    except machine.NoCacheFolderError:
        return False


def stored_paths() -> list[Path]:
    """Every table in the cache folder, this machine's current one first."""
    try:
        paths = machine.cache_dir().glob(f"*{SUFFIX}")
    except machine.NoCacheFolderError:
        return []
    return sorted(paths, key=lambda path: (path != local_path(), path))


def reference_path() -> Path:
    """The shipped table for this instruction set, or for the nearest one."""
    package = Path(__file__).parent.parent
    folder = package / "tuning_cache"
    if not folder.is_dir():  # a checkout
        folder = package.parent / "tuning_cache"
    return folder / ("avx512.json" if machine.isa().name == "avx512" else "avx2.json")


def _field(owner: Any, name: str, kind: type) -> Any:
    """A field of a JSON object. Types are exact, or `true` would pass for 1."""
    if type(owner) is not dict or name not in owner:
        raise ValueError(f"the field {name!r} is missing")
    if type(owner[name]) is not kind:
        raise ValueError(f"{name!r} must be {_JSON_NAMES[kind]}, not {reprlib.repr(owner[name])}")
    return owner[name]


def _record(owner: Any, name: str, record: type[_Record]) -> _Record:
    fields, kinds = _field(owner, name, dict), _types_of(record)
    return record._make([_field(fields, key, kind) for key, kind in kinds.items()])


def _bucket(entry: Any, version: int) -> Bucket:
    if version == 1:  # which was measured on ordinary arrays alone
        entry = {"bucket": _field(entry, "bucket", dict) | Bucket._field_defaults}
    bucket = _record(entry, "bucket", Bucket)
    for name, size in zip(bucket._fields, bucket, strict=True):
        most = MOST_THREADS if name == "threads" else 2**48
        if type(size) is int and not (name != "length") <= size <= most:
            raise ValueError(f"{name!r} is out of range: {reprlib.repr(size)}")
    if bucket.dtype not in DTYPES:
        raise ValueError(f"'dtype' must be float32 or float64, not {reprlib.repr(bucket.dtype)}")
    if bucket.c_in % bucket.groups or bucket.c_out % (bucket.groups * bucket.interleave):
        raise ValueError("the channels do not divide into the groups")
    return bucket


def _timing(name: str, values: Any) -> Timing:
    match values:
        case [int() | float(), int() | float(), int() | float(), int() | float(), bool()]:
            timing = Timing(*values)
            times_fit = 1 <= timing.prepared_ns < 1e18 and 1 <= timing.one_shot_ns < 1e18
            if times_fit and abs(timing.prepared_error) < 50 and abs(timing.one_shot_error) < 50:
                return timing
    raise ValueError(
        f"{name!r} needs two times, two errors and true or false, not {reprlib.repr(values)}"
    )


def _entry(entry: Any) -> Entry:
    timings = {name: _timing(name, values) for name, values in _field(entry, "times", dict).items()}
    if not timings:
        raise ValueError("'times' is empty")
    return Entry(timings, _field(entry, "own", bool))


def _parse(document: Any) -> Table:
    version = _field(document, "format", int)
    if version > FORMAT:
        raise TableError(f"it has format {version}, from a newer autoconv")
    if version < 1:
        raise ValueError(f"there is no format {version}")
    table = Table(_record(document, "machine", Machine), _field(document, "kernels", int))
    table.model = _field(document, "model", dict)
    for dtype in table.model:
        for name in _field(table.model, dtype, dict):
            values = _field(table.model[dtype], name, list)
            if not all(type(value) in (int, float) and 1e-9 < value < 1e9 for value in values):
                raise ValueError(f"the model of {name!r} must hold positive numbers below 1e9")
    for number, entry in enumerate(_field(document, "entries", list), 1):
        try:
            table.entries[_bucket(entry, version)] = _entry(entry)
        except ValueError as error:
            raise ValueError(f"entry {number}: {error}") from None
    return table


def load(path: Path) -> Table:
    """Read a table, or raise TableError."""
    try:
        if not path.is_file():
            raise TableError("it is not a file" if path.exists() else "there is no such file")
        if path.stat().st_size > LARGEST_FILE:
            raise TableError(f"it is larger than the limit of {LARGEST_FILE >> 20} MiB")
        return _parse(json.loads(path.read_bytes()))
    except TableError:
        raise
    except OSError as error:
        raise TableError(f"it cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise TableError(f"it is damaged ({error})") from error


def load_or_empty(path: Path, must_be_current: bool) -> Table:
    """A missing, stale, foreign or damaged table may cost speed, but never a call."""
    try:
        table = load(path)
    except TableError:
        return Table()
    return Table() if must_be_current and table.outdated() else table


def reference() -> Table:
    return load_or_empty(reference_path(), must_be_current=False)


def save(table: Table, path: Path) -> None:
    """Write a table with one line to an entry."""

    def block(lines: list[str]) -> str:
        return "\n" + ",\n".join(lines) + "\n"

    def compact(value: Any) -> str:
        return json.dumps(value, separators=(",", ":"))

    entries = [
        compact({"bucket": bucket._asdict(), "own": entry.own, "times": entry.timings})
        for bucket, entry in table.entries.items()
    ]
    model = [f"{compact(dtype)}: {compact(fitted)}" for dtype, fitted in table.model.items()]
    fields = [
        f'"format": {FORMAT}',
        f'"kernels": {table.kernels}',
        f'"machine": {json.dumps(table.machine._asdict())}',
        f'"model": {{{block(model)}}}',
        f'"entries": [{block(entries)}]',
    ]
    content = f"{{{block(fields)}}}\n".encode()
    if len(content) > LARGEST_FILE:
        raise TableError(f"the table would be larger than the limit of {LARGEST_FILE >> 20} MiB")
    write_atomically(path, content, durable=True)
