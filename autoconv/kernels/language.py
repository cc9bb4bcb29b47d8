"""The dialect that kernels are written in: numba on raw pointers, with traced vector code.

A `@kernel` is ordinary Python that numba compiles to one object file. Kernels call each other
through the linker, so each is compiled once. An `@inline` function is traced instead: it runs at
compile time on the values of `vectors`, and what it does to them is emitted at the call.
"""

import operator
from collections.abc import Callable
from typing import Any, get_type_hints

from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
)

from .records import Array, Bytes, Ints, Reals, Triple, symbol_of
from .vectors import I8, I64, Int, Pointer, Vec, call, raw, target


class PointerType(types.CPointer):
    """A pointer to which integers can be added."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


def _words(hint: Any) -> int:
    is_record = hasattr(hint, "_fields")
    return sum(map(_words, get_type_hints(hint).values())) if is_record else 1


class RecordType(types.Type):
    """A pointer to a record of `records`, which does not change while a kernel runs."""

    def __init__(self, layout: type, itemsize: int) -> None:
        super().__init__(f"{layout.__name__}{itemsize}")
        self.fields: dict[str, tuple[int, Any, bool]] = {}
        word = object.__basicsize__ // 8 if layout is Array else 0
        for name, hint in get_type_hints(layout, include_extras=True).items():
            embedded = hasattr(hint, "_fields") and hint is not Array
            self.fields[name] = word, hint, embedded
            word += _words(hint) if embedded else 1


register_model(PointerType)(models.PointerModel)
register_model(RecordType)(models.OpaqueModel)


def numba_type(hint: Any) -> Any:
    """The type that an annotation stands for on the current target."""
    real = types.float32 if target.itemsize == 4 else types.float64
    if hasattr(hint, "_fields"):
        return RecordType(hint, target.itemsize)
    return {
        int: types.int64,
        Int: types.int64,
        float: real,
        Vec: real,
        Reals: PointerType(real),
        Ints: PointerType(types.int64),
        Bytes: PointerType(types.uint8),
        Triple: types.UniTuple(types.int64, 3),
        type(None): types.none,
    }[hint]


@infer_getattr
class _RecordFields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return numba_type(record.fields[name][1])


@lower_getattr_generic(RecordType)
def _read_field(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    word, hint, embedded = record.fields[name]
    address = builder.gep(value, [I64(8 * word)])
    if embedded:
        return address
    kind = context.get_value_type(numba_type(hint))
    field = builder.load(builder.bitcast(address, kind.as_pointer()))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


def _declare(function: Any, signature: Callable[[tuple[Any, ...]], Any]) -> None:
    """Tell numba's type inference how `function` may be called."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return signature(arguments)

    infer_global(function, types.Function(Template))


def _offset_signature(arguments: tuple[Any, ...]) -> Any:
    pointer = arguments[0]
    return pointer(pointer, types.int64) if isinstance(pointer, PointerType) else None


for _add in (operator.add, operator.iadd):
    _declare(_add, _offset_signature)
    lower_builtin(_add, PointerType, types.Integer)(
        lambda context, builder, signature, values: builder.gep(values[0], [values[1]])
    )


def hints(function: Callable[..., Any]) -> tuple[list[Any], Any]:
    """The numba types of a function's parameters, and of its result."""
    annotated = get_type_hints(function, include_extras=True)
    result = numba_type(annotated.pop("return"))
    return [numba_type(hint) for hint in annotated.values()], result


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function for compiling. It returns an integer or nothing."""
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    _declare(function, lambda arguments: types.int64(*hints(function)[0]))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target.builder = builder
        return call(symbol_of(name, target.itemsize), I64, *values)

    return function


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function that is traced."""

    def signature(arguments: tuple[Any, ...]) -> Any:
        result = numba_type(get_type_hints(function, include_extras=True)["return"])
        integral = (types.Integer, types.Boolean)
        return result(*(types.int64 if isinstance(kind, integral) else kind for kind in arguments))

    _declare(function, signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target.builder = builder
        result = function(*map(_traced, values))
        return context.get_dummy_value() if result is None else raw(result)

    return function


def _traced(value: Any) -> Any:
    if isinstance(value.type, ir.ArrayType):
        return [_traced(target.builder.extract_value(value, i)) for i in range(value.type.count)]
    return (Pointer if value.type.is_pointer else Int if value.type == I64 else Vec)(value)


@inline
def lanes() -> int:
    return target.lanes


@inline
def lesser(a: Int, b: Int) -> Int:
    """`min`, which numba takes a tenth of a second to compile."""
    return a.at_most(b)


@inline
def greater(a: Int, b: Int) -> Int:
    return (a > b).choose(a, b)


@inline
def ceil_div(a: Int, b: Int) -> Int:
    """For positive `b`."""
    return Int(target.builder.sdiv(raw((a > 0).choose(a + b - 1, a)), b.value))


@inline
def real(number: Int) -> Vec:
    return Vec(target.builder.sitofp(number.value, target.real))


@inline
def whole(number: Vec) -> Int:
    return Int(target.builder.fptosi(number.value, I64))


@inline
def step(array: Pointer, axis: Int) -> Int:
    """An array's stride along an axis, in elements."""
    strides = recast(array, I64)[RecordType(Array, 0).fields["byte_strides"][0]]
    return recast(strides, I64)[axis] >> target.itemsize.bit_length() - 1


@inline
def invoke(address: Int, *arguments: Any) -> Int:
    """Call the kernel at an address."""
    values = [raw(argument) for argument in arguments]
    kind = ir.FunctionType(I64, [value.type for value in values])
    function = target.builder.inttoptr(address.value, kind.as_pointer())
    return Int(target.builder.call(function, values))


def recast(value: Int | Pointer, element: Any = I8) -> Pointer:
    convert = target.builder.inttoptr if isinstance(value, Int) else target.builder.bitcast
    return Pointer(convert(value.value, element.as_pointer()))


@inline
def as_ints(address: Int | Pointer) -> Ints:
    return recast(address, I64)


@inline
def as_bytes(address: Int | Pointer) -> Bytes:
    return recast(address)


@inline
def address_of(pointer: Pointer) -> Int:
    return Int(target.builder.ptrtoint(pointer.value, I64))
