"""Imports point down the layers, only one knows the system, and a call loads nothing heavy."""

import ast
import re
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from processes import run

import autoconv
from autoconv.runtime import code_cache

pytest_plugins = "caches"

PACKAGE = Path(autoconv.__file__).parent
LAYERS = [
    {"__init__", "__main__", "cli", "torch", "onnx", "importing"},
    {"signal", "ndimage", "filtering"},
    {"tuning"},
    {"functional", "prepared", "layer", "gradients", "explanation", "network", "pooling"},
    {"calls", "arguments", "specification", "destination"},
    {"dispatch"},
    {"table"},
    {"reductions"},
    {"strategies"},
    {"runtime"},
    {"kernels"},
    {"outline"},
    {"problem", "machine", "lazy"},
    {"system"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
HEAVY = {"numba", "scipy", "torch", "matplotlib", "typer", "rich"}
SYSTEM_MODULES = {"fcntl", "grp", "pwd", "resource", "signal", "posix", "msvcrt", "winreg", "nt"}
# What is listed is allowed, so that a call that nobody thought of is caught too.
PORTABLE = {
    "os": r"environ|path|fsencode|fsdecode|stat|access|[RWX]_OK|chmod|fdopen|write|fsync|replace",
    "ctypes": r"(?!\w*(DLL|dll)$|util$)\w+",
    "mmap": "mmap",
}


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


def test_kernel_cache_hashes_all_that_kernels_import():
    """`machine` may ask the system, since its answers reach kernels only as the instruction set."""
    hashed = set(code_cache.sources())
    assert hashed >= {PACKAGE / "runtime" / "compiler.py", *(PACKAGE / "kernels").rglob("*.py")}
    for path in hashed - {PACKAGE / "machine.py"}:
        for part in set(imported_parts(path)) - {"kernels"}:
            assert PACKAGE / f"{part}.py" in hashed, f"{path} imports {part}"


def system_uses(source):
    """The modules, functions and paths in some code that not every system has."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=module, names=aliases, level=0):
                names = [module, *(f"{module}.{alias.name}" for alias in aliases)]
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in PORTABLE:
                names = [f"{module}.{name}"]
            case ast.Call(args=[ast.Name(id=module), ast.Constant(value=str(name)), *_]) if (
                module in PORTABLE
            ):
                names = [f"{module}.{name}"]  # getattr and hasattr
            case ast.Constant(value=str(text)) if re.match(r"/(proc|sys|dev)\b", text):
                yield text
                continue
            case _:
                continue
        for name in names:
            module, _, member = name.partition(".")
            if name in SYSTEM_MODULES or (
                member and module in PORTABLE and not re.fullmatch(PORTABLE[module], member)
            ):
                yield name


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("import os, fcntl", "fcntl"),
        ("from pwd import getpwuid", "pwd"),
        ("from os import environ, sysconf", "os.sysconf"),
        ("os.path.exists(os.geteuid())", "os.geteuid"),
        ("getattr(os, 'sched_getaffinity', None)", "os.sched_getaffinity"),
        ("ctypes.cast(ctypes.CDLL(None).memcmp, ctypes.c_void_p)", "ctypes.CDLL"),
        ("open(f'/proc/{pid}/maps')", "/proc/"),
    ],
)
def test_uses_of_the_system_are_noticed(source, use):
    assert list(system_uses(source)) == [use]


def test_only_one_part_knows_the_system():
    outside = set(PACKAGE.rglob("*.py")) - set((PACKAGE / "system").rglob("*.py"))
    assert not [f"{path}: {use}" for path in outside for use in system_uses(path.read_text())]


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
