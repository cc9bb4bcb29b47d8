"""Command-line options that several subcommands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Float(StrEnum):
    float32 = "float32"
    float64 = "float64"


File = Annotated[Path, Option(exists=True, dir_okay=False, show_default=False, help="Layer CSV.")]
Kinds = Annotated[str, Option(help="Keep kinds that contain one of these, comma-separated.")]
Names = Annotated[str, Option(help="Keep names that contain one of these, comma-separated.")]
Threads = Annotated[int, Option(min=1, help="Threads for every contestant.")]
Seed = Annotated[int, Option(min=0, help="Seed of the random shapes.")]
Dtypes = Annotated[list[Float] | None, Option(help="Only this dtype.", show_default="both")]
