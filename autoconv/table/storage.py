"""Tables as JSON files. `tuning_cache/README.md` describes the format."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .. import machine
from ..runtime.files import write_atomically
from .buckets import DTYPES, Bucket

FORMAT = 1
KERNELS = 1  # raised whenever kernels or operation counts change enough to outdate measurements
LARGEST_FILE = 32 << 20
SUFFIX = ".autoconv-table.json"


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
        return cls(machine.cpu_model(), isa, isa != machine.runnable_isas()[0], machine.l2_bytes())


@dataclass
class Table:
    machine: Machine = field(default_factory=Machine.current)
    kernels: int = KERNELS
    entries: dict[Bucket, Entry] = field(default_factory=dict)
    #: Nanoseconds for each of `Work`'s counts, by dtype and candidate.
    model: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def outdated(self) -> str | None:
        """Why this table's times do not hold on this machine, if they do not."""
        here = Machine.current()
        if self.machine[:2] != here[:2]:
            return f"measured on another CPU ({self.machine.cpu} with {self.machine.isa})"
        if self.kernels != KERNELS:
            return f"stale: measured with kernels of version {self.kernels}, not {KERNELS}"
        return None


def local_path(kernels: int = KERNELS) -> Path:
    """Machines and releases that share a cache folder each have their own file."""
    cpu = re.sub(r"[^\w.-]", "_", machine.cpu_model())
    return machine.cache_dir() / f"{cpu}-{machine.isa().name}-k{kernels}{SUFFIX}"


def stored_paths() -> list[Path]:
    """Every table in the cache folder, this machine's current one first."""
    return sorted(
        machine.cache_dir().glob(f"*{SUFFIX}"), key=lambda path: (path != local_path(), path)
    )


def reference_path() -> Path:
    """The shipped table for this instruction set, or for the nearest one."""
    package = Path(__file__).parent.parent
    folder = package / "tuning_cache"
    if not folder.is_dir():  # a checkout
        folder = package.parent / "tuning_cache"
    return folder / ("avx512.json" if machine.isa().name == "avx512" else "avx2.json")


def _bucket(shape: dict[str, Any]) -> Bucket:
    bucket = Bucket(**shape)
    if not all(type(n) is int and 0 <= n < 2**48 for n in (*bucket[:-2], bucket.threads)):
        raise ValueError(f"a size in {shape} is not a whole number in range")
    if bucket.dtype not in DTYPES or 0 in bucket._replace(length=1):
        raise ValueError(f"{shape} is not a problem")
    if bucket.c_in % bucket.groups or bucket.c_out % (bucket.groups * bucket.interleave):
        raise ValueError(f"the channels of {shape} do not divide into its groups")
    return bucket


def _timing(values: list[Any]) -> Timing:
    timing = Timing(*values)
    if not (0 < timing[0] < 1e18 and 0 < timing[1] < 1e18 and abs(timing[2]) + abs(timing[3]) < 50):
        raise ValueError(f"{values} are not times")
    return timing


def _parse(document: dict[str, Any]) -> Table:
    table = Table(Machine(**document["machine"]), document["kernels"])
    if list(map(type, (*table.machine, table.kernels))) != [str, str, bool, int, int]:
        raise TypeError("its machine or kernel version has the wrong type")
    for dtype, candidates in document["model"].items():
        table.model[dtype] = {name: list(values) for name, values in candidates.items()}
        if not all(0 <= value < 1e9 for values in candidates.values() for value in values):
            raise ValueError("a coefficient is out of range")
    for entry in document["entries"]:
        timings = {name: _timing(values) for name, values in entry["times"].items()}
        if not timings:
            raise ValueError(f"{entry['bucket']} has no times")
        table.entries[_bucket(entry["bucket"])] = Entry(timings, entry["own"] is True)
    return table


def load(path: Path) -> Table:
    """Read a table, or raise TableError."""
    try:
        if not path.is_file():
            raise TableError("there is no such file")
        if path.stat().st_size > LARGEST_FILE:
            raise TableError(f"it is larger than the limit of {LARGEST_FILE >> 20} MiB")
        document = json.loads(path.read_bytes())
        if document["format"] > FORMAT:
            raise TableError(f"it has format {document['format']}, from a newer autoconv")
        return _parse(document)
    except TableError:
        raise
    except OSError as error:
        raise TableError(f"it cannot be read ({error.strerror})") from error
    except KeyError as error:
        raise TableError(f"it is damaged (the field {error} is missing)") from error
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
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
    model = [f'"{dtype}": {compact(candidates)}' for dtype, candidates in table.model.items()]
    fields = [
        f'"format": {FORMAT}',
        f'"kernels": {table.kernels}',
        f'"machine": {json.dumps(table.machine._asdict())}',
        f'"model": {{{block(model)}}}',
        f'"entries": [{block(entries)}]',
    ]
    content = f"{{{block(fields)}}}\n".encode()
    if len(content) > LARGEST_FILE:
        raise TableError(f"it would be larger than the limit of {LARGEST_FILE >> 20} MiB")
    write_atomically(path, content)
