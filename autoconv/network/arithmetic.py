"""NumPy's elementwise functions on traced values, with NumPy's dtypes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..problem import FLOAT32, FLOAT64
from .graph import NotFusable, View
from .recording import Recording
from .symbols import Symbol
from .values import BOOL, Value, aligned, broadcast, float_for

Formula = Callable[..., View]  # of a recording, and then the operands


def _one(operation: str, *numbers: float) -> Formula:
    return lambda recording, *views: recording.elementwise(operation, *views, *numbers)


def _swapped(operation: str) -> Formula:
    return lambda recording, a, b: recording.elementwise(operation, b, a)


def _reciprocal(recording: Recording, x: View) -> View:
    return recording.elementwise("divide", recording.filled_like(x, 1), x)


def _power(recording: Recording, x: View, exponent: View) -> View:
    """Small whole powers by multiplying, which stays within 2 ulp."""
    times = partial(recording.elementwise, "multiply")
    match exponent.node.setting.item() if exponent.node.is_scalar else None:
        case 1:
            return recording.elementwise("copy", x)
        case 2:
            return times(x, x)
        case 3:
            return times(times(x, x), x)
        case 4:
            return times(times(x, x), times(x, x))
        case 0.5:
            return recording.elementwise("sqrt", x)
        case -1:
            return _reciprocal(recording, x)
    return recording.elementwise("power", x, exponent)


def _clip(recording: Recording, x: View, low: View, high: View) -> View:
    return recording.elementwise("minimum", recording.elementwise("maximum", x, low), high)


SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "maximum", "minimum"),
    *("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "expit"),
    *("less", "less_equal", "equal", "not_equal"),
)
PYTHON_OPERATORS = "add", "subtract", "multiply", "divide", "negative", "absolute", "power"
OF_NUMBERS: dict[str, Formula] = {name: _one(name) for name in SAME_NAME} | {
    "positive": _one("copy"),
    "fabs": _one("absolute"),
    "greater": _swapped("less"),
    "greater_equal": _swapped("less_equal"),
    "square": lambda recording, x: recording.elementwise("multiply", x, x),
    "reciprocal": _reciprocal,
    "power": _power,
    "clip": _clip,
}
OF_TRUTHS: dict[str, Formula] = {
    **dict.fromkeys(("logical_and", "bitwise_and", "multiply", "minimum"), _one("multiply")),
    **dict.fromkeys(("logical_or", "bitwise_or", "add", "maximum"), _one("maximum")),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), _one("not_equal")),
    **dict.fromkeys(("logical_not", "invert"), _one("equal", 0)),
    "absolute": _one("copy"),
}


def _kind(operand: Any) -> Any:
    """As `ufunc.resolve_dtypes` takes it: Python's numbers follow the arrays that they meet."""
    if isinstance(operand, Symbol):
        return int
    if type(operand) in (int, float, complex):
        return type(operand)
    if isinstance(operand, Value) and operand.is_python_number:
        return float
    return operand.dtype if isinstance(operand, Value) else np.asarray(operand).dtype


def result_type(operands: Sequence[Any]) -> np.dtype:
    kinds = map(_kind, operands)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def storage_for(dtype: np.dtype, operands: Sequence[Any], name: str) -> np.dtype:
    """Truth values stay in the float that they came in."""
    if dtype != BOOL:
        return float_for(dtype, name)
    return next((o.view.node.dtype for o in operands if isinstance(o, Value)), FLOAT32)


def as_truths(operand: Any) -> Any:
    if not isinstance(operand, Value):
        return np.asarray(operand, bool)
    if operand.is_bool:
        return operand
    truths = operand.recording.elementwise("not_equal", operand.flat(), 0)
    return operand.holding(truths, is_bool=True)


def _apply(formula: Formula, operands: Sequence[Any], storage: np.dtype, is_bool: bool) -> Value:
    model, views = broadcast(aligned(operands, storage))
    return model.holding(formula(model.recording, *views), is_bool=is_bool)


def apply_ufunc(ufunc: np.ufunc, operands: Sequence[Any]) -> Value:
    name = ufunc.__name__
    if name not in OF_NUMBERS and name not in OF_TRUTHS:
        raise NotFusable(f"{name} cannot be fused")
    if name.startswith("logical"):
        operands = list(map(as_truths, operands))
    *taken, given = ufunc.resolve_dtypes((*map(_kind, operands), None))
    working = np.result_type(*taken)
    if given == BOOL and working.kind in "iu":  # a truth value compared with an integer
        working = FLOAT64
    storage = storage_for(working, operands, name)
    formula = OF_TRUTHS[name] if working == BOOL and name in OF_TRUTHS else OF_NUMBERS[name]
    result = _apply(formula, operands, storage, given == BOOL)
    stays_python = name in PYTHON_OPERATORS and all(isinstance(_kind(o), type) for o in operands)
    return replace(result, is_python_number=stays_python)


def where(condition: Any, *choices: Any) -> Value:
    if len(choices) != 2:
        raise NotFusable("where with one argument cannot be fused")
    operands, dtype = [as_truths(condition), *choices], result_type(choices)
    return _apply(_one("where"), operands, storage_for(dtype, operands, "where"), dtype == BOOL)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    operands = [a, -np.inf if low is None else low, np.inf if high is None else high]
    return _apply(_clip, operands, float_for(result_type(operands), "clip"), False)


def astype(x: Value, dtype: Any, *, copy: bool = True) -> Value:
    if np.dtype(dtype) == BOOL:
        return as_truths(x)
    return replace(x.stored_as(float_for(np.dtype(dtype), "astype")), is_bool=False)


def full_like(a: Value, fill_value: Any, dtype: Any = None) -> Value:
    filling = np.asarray(fill_value, a.dtype if dtype is None else dtype)

    def fill(recording: Recording, like: View, view: View) -> View:
        return recording.add("copy", [view], view.channels, view.length, batched=like.node.batched)

    storage = storage_for(filling.dtype, [a], "full_like")
    return _apply(fill, [a, filling], storage, filling.dtype == BOOL)
