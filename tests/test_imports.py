"""Imports point down the layers, and a plain call loads nothing heavy."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

from processes import run

import autoconv

pytest_plugins = "caches"

PACKAGE = Path(autoconv.__file__).parent
LAYERS = [
    {"__init__", "__main__", "cli", "signal", "torch"},
    {"tuning"},
    {"functional", "prepared", "stream", "layer", "gradients", "explanation"},
    {"calls", "arguments", "destination"},
    {"dispatch"},
    {"table"},
    {"reductions"},
    {"strategies"},
    {"runtime"},
    {"kernels"},
    {"outline"},
    {"problem", "machine", "lazy"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
HEAVY = {"numba", "scipy", "torch", "matplotlib", "typer", "rich"}


def imported_parts(path):
    """The top-level parts of the package that a file imports, in functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
        elif isinstance(node, ast.Import):
            prefix = ""
        else:
            continue
        for alias in node.names:
            top, *rest = (prefix + alias.name).split(".")
            if top == "autoconv":
                yield rest[0] if rest and rest[0] in DEPTH else "__init__"


def test_imports_point_down():
    upward, parts = [], set()
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert part in DEPTH, f"{part} is in no layer"
        imported = set(imported_parts(path))
        upward += [f"{path} imports {name}" for name in imported if DEPTH[name] < DEPTH[part]]
        parts |= imported
    assert not upward
    assert parts >= {"kernels", "dispatch", "machine"}


def test_cached_calls_load_nothing_heavy(cache):
    """Nor does anything compile after `autoconv tune`, whichever compiled candidate is chosen."""
    code = """if True:
        import sys, numpy as np, autoconv
        from autoconv.strategies import STRATEGIES
        for dtype in "float32", "float64", "float16", "int16", "complex64":
            for c_out, groups in (19, 1), (32, 32):
                x, w = np.ones((2, 32, 999), dtype), np.ones((c_out, 32 // groups, 5), dtype)
                x[0, 0, 500] = 30_000
                for name in autoconv.explain(x, w, groups=groups).candidates:
                    if STRATEGIES[name].compiled:
                        autoconv.conv1d(x, w, groups=groups, strategy=name)
                        autoconv.conv1d(np.asfortranarray(x), w, groups=groups, strategy=name)
                autoconv.prepare(w, groups=groups)(x)
                autoconv.conv_transpose1d(x[:, :c_out], w, stride=2, groups=groups)
        print(*sys.modules)
    """
    loaded = set(run([sys.executable, "-c", code], AUTOCONV_NUM_THREADS="2").stdout.split())
    assert "autoconv.runtime.linker" in loaded
    assert not loaded & (HEAVY | {"autoconv.tuning"})
