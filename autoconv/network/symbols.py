"""What a traced function finds in `x.shape` for the batch size and the length."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from .graph import NotFusable
from .sizes import Assumptions, Size


def size_of(value: Any) -> Size:
    return value.size if isinstance(value, Symbol) else operator.index(value)


def shown(size: Size, assumptions: Assumptions) -> Any:
    return size if isinstance(size, int) else Symbol(size, assumptions)


def _arithmetic(operation: Callable[[Any, Any], Size], reflected: bool = False) -> Any:
    def method(self: "Symbol", other: Any) -> Any:
        if hasattr(other, "through_layer"):
            return NotImplemented
        if not isinstance(other, Symbol | int | np.integer):
            raise NotFusable(f"the batch size or length meets {other!r}, which is not an integer")
        a, b = (size_of(other), self.size) if reflected else (self.size, size_of(other))
        divides = operation in (operator.floordiv, operator.mod)
        if not isinstance(b, int) and (
            divides or (operation is operator.mul and type(a) is not int)
        ):
            raise NotFusable("a product or quotient of two lengths cannot be fused")
        return shown(operation(a, b), self.assumptions)

    return method


def _comparison(operation: Callable[[Any, Any], bool]) -> Any:
    def method(self: "Symbol", other: Any) -> Any:
        if not isinstance(other, Symbol | int | float | np.number):
            return NotImplemented
        if isinstance(other, Symbol) and isinstance(difference := self.size - other.size, int):
            return operation(difference, 0)
        raise NotFusable(
            "branching on the length or the batch size cannot be fused; "
            "numpy.minimum and numpy.maximum take them in place of min and max"
        )

    return method


class Symbol:
    """Good for whole-number arithmetic, slicing, padding and reshaping."""

    def __init__(self, size: Size, assumptions: Assumptions) -> None:
        self.size, self.assumptions = size, assumptions

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __floordiv__, __rfloordiv__ = (_arithmetic(operator.floordiv, way) for way in (False, True))
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return self * -1

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> NoReturn:
        raise NotFusable(
            "the length or the batch size is used as a fixed number, which a network cannot do: "
            "it may only slice, pad and reshape what comes from the arguments"
        )

    __float__ = __hash__ = __index__

    def __truediv__(self, other: Any) -> Any:
        if hasattr(other, "through_layer"):
            return NotImplemented
        raise NotFusable("the length and the batch size take only + - * // %, and no fractions")

    __rtruediv__ = __pow__ = __rpow__ = __truediv__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(value, "through_layer") for value in inputs):
            return NotImplemented
        known, whole = self.assumptions, (Symbol, int, np.integer)
        ways: dict[Any, Any] = {
            np.minimum: lambda a, b: shown(known.least(size_of(a), size_of(b)), known),
            np.maximum: lambda a, b: shown(known.greatest(size_of(a), size_of(b)), known),
            np.add: operator.add,
            np.subtract: operator.sub,
            np.multiply: operator.mul,
        }
        if ufunc not in ways or options or not all(isinstance(value, whole) for value in inputs):
            raise NotFusable(f"{ufunc.__name__} of the length or the batch size cannot be fused")
        return ways[ufunc](*(shown(size_of(value), known) for value in inputs))

    def __repr__(self) -> str:
        return f"<a size that varies, here {self.assumptions.value(self.size)}>"
