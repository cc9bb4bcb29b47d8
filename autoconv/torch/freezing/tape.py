"""What one run of a model did: its PyTorch calls and its arithmetic on sizes, in order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor


class Depends(IntEnum):
    """What a value can change with, from one call to the next."""

    NOTHING = 0
    SIZES = 1
    DATA = 2


@dataclass(eq=False)
class Value:
    """A tensor or a Python number. Its shape, strides and number are those of the recorded run."""

    depends: Depends
    step: "Step | None" = None
    dtype: torch.dtype | None = None
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    number: Any = None
    tensor: Tensor | None = None  # of a constant

    @property
    def is_tensor(self) -> bool:
        return self.dtype is not None

    @property
    def ndim(self) -> int:
        return len(self.shape)


@dataclass(eq=False)
class Step:
    """A call, with a `Value` for each argument that is a tensor or comes from one."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    place: str  # the module that made the call
    results: list[Value | None] = field(default_factory=list)
    gives_sequence: bool = False
    writes: bool = False  # to its first argument, whose new contents are the result
    is_random: bool = False
    expected: Any = None  # what Python saw and acted on; another outcome is another path

    def __post_init__(self) -> None:
        self.reads = values_in((self.args, self.kwargs))

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def squeezes(self) -> bool:
        """Whether the rank of its result depends on the sizes."""
        return self.name in ("squeeze", "squeeze_")

    @property
    def made(self) -> list[Value]:
        return [value for value in self.results if value is not None]


@dataclass
class Tape:
    inputs: list[Value]
    steps: list[Step]
    outputs: list[Any]
    assemble: Callable[[list[Any]], Any]  # the model's own type of result, from the outputs


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if name == "forward":
        return type(function.__self__).__name__
    return function.__self__.__name__ if name in ("__get__", "__set__") else name


def rebuilt(nested: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` applied to everything that is not a plain container."""
    kind = type(nested)
    if kind is tuple or kind is list:
        return kind([rebuilt(item, change) for item in nested])
    if kind is torch.Size:
        items = [change(item) for item in nested]
        return tuple(items) if any(type(item) is Value for item in items) else kind(items)
    if kind is dict:
        return {key: rebuilt(item, change) for key, item in nested.items()}
    if kind is slice:
        return slice(change(nested.start), change(nested.stop), change(nested.step))
    return change(nested)


def leaves(nested: Any) -> list[Any]:
    found: list[Any] = []
    rebuilt(nested, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return found


def values_in(nested: Any) -> list[Value]:
    return [leaf for leaf in leaves(nested) if type(leaf) is Value]


def run(step: Step, argument: Callable[[Value], Any]) -> list[Any]:
    """The step's results, given what each value that it reads stands for."""
    args, kwargs = rebuilt(
        (step.args, step.kwargs), lambda leaf: argument(leaf) if type(leaf) is Value else leaf
    )
    if step.writes:
        target = args[0].clone()
        step.function(target, *args[1:], **kwargs)
        return [target]
    result = step.function(*args, **kwargs)
    return list(result) if step.gives_sequence else [result]
