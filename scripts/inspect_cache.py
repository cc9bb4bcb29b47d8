"""Print the decision table. This is `autoconv show`, with the same options."""

import typer

from autoconv.cli import show

if __name__ == "__main__":
    typer.run(show)
