#!/bin/sh
# Install autoconv in .venv, tune quickly, convolve, and show the table.
set -eu
cd "$(dirname "$0")/.."

[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable .
.venv/bin/autoconv tune --quick
.venv/bin/python -c "
import numpy as np, autoconv
x, w = np.ones((1, 80, 3000), np.float32), np.ones((384, 80, 3), np.float32)
y = autoconv.conv1d(x, w, padding=1)
print(f'\nconv1d: {x.shape} with {w.shape} gives {y.shape}, by {autoconv.explain(x, w, padding=1).strategy}\n')"
.venv/bin/autoconv show
