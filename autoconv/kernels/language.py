"""The dialect that kernels are written in: numba on raw pointers, with traced vector code.

A `@kernel` is ordinary Python that numba compiles to one object file. Kernels call each other
through the linker, so each is compiled once. An `@inline` function is traced instead: it runs at
compile time on the values of `vectors`, and what it does to them is emitted at the call.

Both read two kinds of record by name. Python fills in those of `records`, and kernels get their
address. Kernels build a `Value` themselves, and pass it in registers.
"""

import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, dataclass_transform, get_type_hints

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
)

from .records import Array, Bytes, Ints, Reals, Word, symbol_of
from .vectors import I1, I8, I64, Int, Pointer, Vec, call, raw, target, when


@cache
def _hints_of(annotated: Any) -> dict[str, Any]:
    return get_type_hints(annotated, include_extras=True)


@dataclass_transform(frozen_default=True)
class Value:
    """A small record that is passed by value. A subclass lists its fields, as a dataclass does."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)
        _declare_typed(cls, lambda: (_field_types(cls), cls))
        lower_builtin(cls, types.VarArg(types.Any))(
            lambda context, builder, _, fields: cgutils.make_anonymous_struct(builder, fields)
        )

    @property
    def value(self) -> Any:
        return cgutils.make_anonymous_struct(target.builder, list(map(raw, vars(self).values())))


class Record(Pointer):
    """The address of a record of `records`, in traced code."""

    def __init__(self, value: Any, layout: type) -> None:
        self.value, self._layout = value, layout

    def __getattr__(self, name: str) -> Any:
        if name not in _hints_of(self._layout):
            return getattr(self._layout, name).fget(self)
        builder, hint = target.builder, _hints_of(self._layout)[name]
        field = builder.gep(self.value, [I64(8 * _places(self._layout)[name])])
        if not _is_embedded(hint):
            field = builder.load(builder.bitcast(field, _llvm_type(numba_type(hint)).as_pointer()))
            field.set_metadata("invariant.load", builder.module.add_metadata([]))
        return _traced(field, numba_type(hint))


def _is_embedded(hint: Any) -> bool:
    return hasattr(hint, "_fields") and hint is not Array


def _words(hint: Any) -> int:
    return sum(map(_words, _hints_of(hint).values())) if _is_embedded(hint) else 1


@cache
def _places(layout: type) -> dict[str, int]:
    """The word at which each field starts."""
    places, word = {}, object.__basicsize__ // 8 if layout is Array else 0
    for name, hint in _hints_of(layout).items():
        places[name], word = word, word + _words(hint)
    return places


class PointerType(types.CPointer):
    """A pointer to which integers can be added."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


class NamedType(types.Type):
    """What has fields and properties."""

    def __init__(self, layout: type, itemsize: int) -> None:
        super().__init__(f"{layout.__module__}.{layout.__name__}{itemsize}")
        self.layout = layout


class RecordType(NamedType):
    """A pointer to a record of `records`, which does not change while a kernel runs."""


class ValueType(NamedType):
    """A `Value`."""


def numba_type(hint: Any) -> Any:
    """The type that an annotation stands for on the current target."""
    return _numba_type(hint, target.itemsize)


@cache
def _numba_type(hint: Any, itemsize: int) -> Any:
    real = types.float32 if itemsize == 4 else types.float64
    if hasattr(hint, "_fields"):
        return RecordType(hint, itemsize)
    if isinstance(hint, type) and issubclass(hint, Value):
        return ValueType(hint, itemsize)
    return {
        int: types.int64,
        Int: types.int64,
        Word: types.int64,
        float: real,
        Vec: real,
        Reals: PointerType(real),
        Ints: PointerType(types.int64),
        Bytes: PointerType(types.uint8),
        type(None): types.none,
    }[hint]


def _field_types(layout: Any) -> list[Any]:
    return list(map(numba_type, _hints_of(layout).values()))


def _llvm_type(kind: Any) -> Any:
    return default_manager[kind].get_value_type()


def _traced(value: Any, kind: Any) -> Any:
    """What traced code gets for an LLVM value of a numba type."""
    if isinstance(kind, RecordType):
        return Record(value, kind.layout)
    if isinstance(kind, ValueType):
        fields = cgutils.unpack_tuple(target.builder, value)
        return kind.layout(*map(_traced, fields, _field_types(kind.layout)))
    return (Pointer if value.type.is_pointer else Int if value.type == I64 else Vec)(value)


register_model(PointerType)(models.PointerModel)
register_model(RecordType)(models.OpaqueModel)
typeof_impl.register(Value)(lambda value, context: numba_type(type(value)))


@register_model(ValueType)
class _ValueModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: ValueType) -> None:
        fields = list(map(_llvm_type, _field_types(kind.layout)))
        super().__init__(manager, kind, ir.LiteralStructType(fields))


@lower_constant(ValueType)
def _constant_value(context: Any, builder: Any, kind: ValueType, value: Value) -> Any:
    return _llvm_type(kind)(list(vars(value).values()))


@lower_cast(RecordType, RecordType)
def _as_base(context: Any, builder: Any, kind: RecordType, base: RecordType, value: Any) -> Any:
    """A subclass adds its fields at the end, and so passes for its base."""
    if not issubclass(kind.layout, base.layout):
        raise TypeError(f"{kind} was passed for {base}")
    return value


@infer_getattr
class _Attributes(AttributeTemplate):
    key = NamedType

    def generic_resolve(self, kind: NamedType, name: str) -> Any:
        fields = _hints_of(kind.layout)
        if name in fields:
            return numba_type(fields[name])
        return numba_type(_hints_of(getattr(kind.layout, name).fget)["return"])


@lower_getattr_generic(NamedType)
def _read_attribute(context: Any, builder: Any, kind: NamedType, value: Any, name: str) -> Any:
    target.builder, fields = builder, list(_hints_of(kind.layout))
    if isinstance(kind, ValueType) and name in fields:  # sooner than taking all of it apart
        return builder.extract_value(value, fields.index(name))
    return raw(getattr(_traced(value, kind), name))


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


def _declare_typed(function: Any, types_of: Callable[[], tuple[list[Any], Any]]) -> None:
    """Declare a function that takes keywords. `types_of` gives its parameters and result."""

    @cache
    def signature(itemsize: int) -> Any:
        parameters, result = types_of()
        return numba_type(result)(*parameters).replace(pysig=inspect.signature(function))

    _declare(function, lambda arguments: signature(target.itemsize))


def hints(function: Callable[..., Any]) -> tuple[list[Any], Any]:
    """The numba types of a function's parameters, and of its result."""
    *parameters, result = map(numba_type, _hints_of(function).values())
    return parameters, result


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function for compiling. It returns an integer, a `Value` or nothing."""
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def types_of() -> tuple[list[Any], Any]:
        result = _hints_of(function)["return"]
        return hints(function)[0], int if result is type(None) else result

    _declare_typed(function, types_of)

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target.builder = builder
        return call(symbol_of(name, target.itemsize), _llvm_type(signature.return_type), *values)

    return function


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call a function that is traced."""

    def signature(arguments: tuple[Any, ...]) -> Any:
        result, integral = numba_type(_hints_of(function)["return"]), (types.Integer, types.Boolean)
        return result(*(types.int64 if isinstance(kind, integral) else kind for kind in arguments))

    _declare(function, signature)

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target.builder = builder
        result = function(*map(_traced, values, signature.args))
        if result is None:
            return context.get_dummy_value()
        result = raw(result)
        return builder.zext(result, I64) if result.type == I1 else result

    return function


@inline
def require(condition: Int) -> None:
    """With AUTOCONV_CHECKED set, end the process unless this holds. Otherwise it is no code."""
    if target.checked:
        truth = condition.value
        with when(Int(target.builder.icmp_signed("==", truth, truth.type(0)))):
            module, text = target.builder.module, f"a kernel's requirement failed: {target.line()}"
            name, content = module.get_unique_name("failure"), f"{text}\0".encode()
            message = cgutils.global_constant(module, name, cgutils.make_bytearray(content))
            call("Py_FatalError", ir.VoidType(), target.builder.bitcast(message, I8.as_pointer()))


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
def step(array: Record, axis: Int) -> Int:
    """An array's stride along an axis, in elements."""
    return array.byte_strides[axis] >> target.itemsize.bit_length() - 1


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
