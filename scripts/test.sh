#!/bin/sh
# Install autoconv and its development tools in .venv, and run the tests. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable ".[dev]"
.venv/bin/pytest --numprocesses auto --maxprocesses 8 "$@"
