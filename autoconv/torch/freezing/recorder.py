"""Recording a method's PyTorch calls in a rehearsal, which leaves nothing changed.

The method runs on real tensors, so any Python and any operator will do. A function mode sees each
call with its sizes still traced. A dispatch mode beneath it sees what the call writes to, whether
it draws random numbers, and any operator that went around the function mode.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from ..eligibility import is_plain
from . import randomness
from .results import taken_apart
from .tape import Depends, Step, Tape, Value, leaves, name_of, rebuilt
from .traced import Traced, traced, untraced
from .watch import Watch, weight_hooks

MOST_STEPS = 20_000
# Questions whose answers follow from the inputs' ranks and dtypes, or cannot change a result.
_SETTLED = frozenset(
    [
        "dim",
        "ndim",
        "ndimension",
        "dtype",
        "device",
        "layout",
        "type",
        "element_size",
        "itemsize",
        "get_device",
        "requires_grad",
        "grad_fn",
        "is_leaf",
        "is_floating_point",
        "is_complex",
        "is_contiguous",
        "is_cpu",
        "is_cuda",
        "is_mps",
        "is_xpu",
        "is_meta",
        "is_nested",
        "is_sparse",
        "is_quantized",
        "is_mkldnn",
        "is_inference",
        "result_type",
        "_has_storage",
        "_is_functional_tensor",
        "__hash__",
    ]
)
_TO_PYTHON: dict[str, Any] = {
    "__bool__": bool,
    "__int__": int,
    "__index__": int,
    "__float__": float,
}
_CASTS = frozenset({"to", "type", "float", "double", "cpu"})
_MAKERS = frozenset({"new_zeros", "new_ones", "new_full", "new_empty", "new_tensor"})
_VIEWS_IF_POSSIBLE = frozenset({"contiguous", "reshape", "reshape_as", "flatten", "ravel", "to"})
_SHARING_MEMORY = frozenset({"numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage"})
_FROM_OUTSIDE = frozenset(
    [
        "default_rng",
        "RandomState",
        "urandom",
        "open",
        "load",
        "loadtxt",
        "fromfile",
        "save",
        "savez",
        "write",
    ]
)
_SEEDS = "seeds PyTorch's random numbers"
_BY_ADDRESS = frozenset({"as_strided", "as_strided_", "set_", "resize_", "resize_as_"})


class Uncapturable(BaseException):  # so that the model's `except Exception` lets it through
    """Its text completes the sentence "This runs eagerly, because it ..."."""


class KeepsState(Uncapturable):
    pass


@dataclass
class _Memory:
    """What a tensor shares with its views."""

    owner: str | None  # None if the run made it
    is_constant: bool = False
    writes: int = 0


class _Active(threading.local):
    recorder: "Recorder | None" = None


active = _Active()


class Recorder(TorchFunctionMode):
    def __init__(self, watch: Watch, place: str) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.outside: list[Tensor] = []
        self.place, self.is_over = place, False
        self.entered: set[Any] = set()  # the frozen methods that ran
        self.stopped: Uncapturable | None = None
        self._names = watch.reach.tensor_names
        self._values = WeakIdKeyDictionary()  # a tensor's value, and its memory's writes by then
        self._memories: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()
        self._step: Step | None = None
        self._written: list[_Memory] = []
        self._generator, self._seeds = torch.Generator(), randomness.Seeds()

    def stop(self, reason: str, kind: type[Uncapturable] = Uncapturable) -> Uncapturable:
        self.stopped = kind(f"{reason}, in {self.place}")
        return self.stopped

    # Values

    def new_input(self, tensor: Tensor) -> Value:
        self._memories[tensor.untyped_storage()] = _Memory("its input")
        return self._bind(tensor, Depends.DATA, None)

    def _bind(self, tensor: Tensor, depends: Depends, step: Step | None) -> Value:
        if not is_plain(tensor):
            raise self.stop("uses a tensor that is sparse, of a subclass or not on the CPU")
        memory = self._memories.setdefault(tensor.untyped_storage(), _Memory(None))
        value = Value(depends, step, tensor.dtype, tuple(tensor.shape), tensor.stride())
        self._values[tensor] = value, memory, memory.writes
        return value

    def _adopt(self, tensor: Tensor) -> None:
        """A tensor that the run did not make: a weight, for example."""
        if is_plain(tensor):
            owner = self._names.get(id(tensor), "a tensor that it did not make")
            memory = self._memories.setdefault(tensor.untyped_storage(), _Memory(owner, True))
            if not memory.is_constant:
                raise self.stop("makes a view of a tensor without PyTorch's operators")
        self._bind(tensor, Depends.NOTHING, None).tensor = tensor
        self.outside.append(tensor)

    def value_of(self, thing: Any, reading: bool = True) -> Any:
        if isinstance(thing, Traced):
            return thing.value if thing.recorder is self else thing.value.number
        if not isinstance(thing, Tensor):
            return thing
        if thing not in self._values:
            self._adopt(thing)
        value, memory, writes = self._values[thing]
        if reading and writes != memory.writes:
            raise self.stop("reads a tensor after writing to another view of it")
        return value

    def _append(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reading: bool = True
    ) -> Step:
        if len(self.steps) >= MOST_STEPS:
            raise self.stop(f"makes more than {MOST_STEPS:,} calls")
        args, kwargs = rebuilt((args, kwargs), lambda leaf: self.value_of(leaf, reading))
        self.steps.append(Step(function, args, kwargs, self.place))
        return self.steps[-1]

    # Numbers

    def calculate(self, function: Callable[..., Any], *operands: Any) -> Traced:
        step = self._append(function, operands, {}, reading=False)
        value = Value(Depends.SIZES, step, number=function(*rebuilt(operands, untraced)))
        step.results = [value]
        return traced(value, self)

    def check(self, function: Callable[..., Any], *operands: Any) -> Any:
        step = self._append(function, operands, {})
        step.expected = function(*rebuilt(operands, untraced))
        return step.expected

    def _answer_about_size(self, name: str, tensor: Tensor, dim: Any = None) -> Any:
        if dim is not None:
            tensor.size(dim := int(dim))  # raises PyTorch's error
            return self.calculate(Tensor.size, tensor, dim % tensor.ndim)
        if name == "__len__":
            return int(self._answer_about_size(name, tensor, 0))
        sizes: Any = [self.calculate(Tensor.size, tensor, dim) for dim in range(tensor.ndim)]
        return torch.Size(sizes) if name in ("shape", "size") else math.prod(sizes)

    # Calls

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        if name == "_set_grad_enabled":
            return function(*args, **kwargs)
        if (
            name in ("shape", "size", "numel", "nelement", "__len__")
            and function.__name__ != "__set__"
        ):
            if self.value_of(args[0], reading=False).depends is Depends.NOTHING:
                return function(*args, **kwargs)
            return self._answer_about_size(name, *args, **kwargs)
        if function.__name__ == "__set__":
            raise self.stop(f"sets a tensor's {name}")
        if name in _SETTLED and not (name == "type" and (args[1:] or kwargs)):
            return function(*args, **kwargs)
        # These read only the dtype of a tensor, which therefore need not be computed for them.
        if name in ("to", "type_as") and len(args) == 2 and isinstance(args[1], Tensor):
            function, args = Tensor.to, (args[0], args[1].dtype)
        elif name in _MAKERS:
            with self._inside(None):
                args = (args[0].new_empty(0), *args[1:])
        return self.call(function, args, kwargs)

    @contextmanager
    def _inside(self, step: Step | None) -> Iterator[None]:
        self._step, self._written = step or Step(id, (), {}, ""), []
        try:
            with torch._C.DisableTorchFunction():
                yield
        finally:
            self._step = None

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a call, and record it as one step."""
        name = name_of(function)
        if name in _BY_ADDRESS or torch.is_autocast_enabled("cpu"):
            raise self.stop(f"uses {name if name in _BY_ADDRESS else 'autocast'}")
        if any(isinstance(leaf, torch.Generator) for leaf in leaves((args, kwargs))):
            raise self.stop("keeps state: a random generator", KeepsState)
        with torch._C.DisableTorchFunction():
            step = self._append(function, args, kwargs)
        with self._inside(step):
            args, kwargs = rebuilt((args, kwargs), untraced)
            result = function(*args, **kwargs)
            depends = max((value.depends for value in step.reads), default=Depends.NOTHING)
            depends = Depends.DATA if step.is_random else depends
            if self._written:
                self._note_write(step, args[0] if args else None, depends)
                return result
            if name in _CASTS and result is args[0]:
                self.steps.pop()
                return result
            if isinstance(result, Tensor):
                if (
                    name in _VIEWS_IF_POSSIBLE
                    and args
                    and depends
                    and result.dtype == args[0].dtype
                ):
                    # A copy at these sizes may be a view at others.
                    self._memories[result.untyped_storage()] = self._values[args[0]][1]
                return self._note_result(step, result, depends)
            if isinstance(result, tuple | list) and any(isinstance(t, Tensor) for t in result):
                step.gives_sequence = True
                return type(result)([self._note_result(step, t, depends) for t in result])
            return self._note_answer(step, result, depends)

    def _note_result(self, step: Step, result: Any, depends: Depends) -> Any:
        if result is None:
            step.results.append(None)
            return None
        if not isinstance(result, Tensor):
            raise self.stop(f"reads a tensor into Python, by {step.name}")
        if result.requires_grad and torch.is_grad_enabled():
            raise self.stop("computes gradients")
        if result in self._values:  # it might be a new tensor at other sizes
            result = result.detach()
        step.results.append(self._bind(result, depends, step))
        if depends is not Depends.DATA and not result.ndim:
            step.made[-1].number = result.item()
        return result

    def _note_write(self, step: Step, target: Any, depends: Depends) -> None:
        """From here on, the tensor stands for a new value."""
        memory = self._values[target][1] if isinstance(target, Tensor) else None
        if "out" in step.kwargs or any(written is not memory for written in self._written):
            raise self.stop(f"writes to an argument of {step.name}")
        self._written[0].writes += 1
        step.writes, step.results = True, [self._bind(target, depends, step)]
        if depends is not Depends.DATA and not target.ndim:
            step.made[0].number = target.item()

    def _note_answer(self, step: Step, answer: Any, depends: Depends) -> Any:
        """A call that gave no tensor."""
        if depends is Depends.NOTHING and step.name not in _SHARING_MEMORY:
            self.steps.pop()
        elif answer is None and step.name.startswith("_assert"):
            pass
        elif depends is Depends.SIZES and step.name == "item" and type(answer) in (int, float):
            step.results = [Value(depends, step, number=answer)]
            return traced(step.made[0], self)
        elif depends is Depends.SIZES and step.name in _TO_PYTHON:
            step.function, step.expected = _TO_PYTHON[step.name], answer
        else:
            raise self.stop(f"reads a tensor into Python, by {step.name.strip('_')}")
        return answer

    def run_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Beneath a call, and before anything is written."""
        step = self._step
        if step is None:
            if operator is not torch.ops.aten.lift_fresh.default:  # a constant, from Python
                raise self.stop(f"calls {operator} from TorchScript or C++")
            return args[0]
        names = (parameter.name for parameter in operator._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        for tensor in _written_by(operator, given):
            memory = self._memories.get(tensor.untyped_storage())
            if memory is not None and memory.owner is not None:
                if memory.is_constant:
                    raise self.stop(f"keeps state: {memory.owner}", KeepsState)
                raise self.stop(f"writes to {memory.owner}")
            self._written += [] if memory is None else [memory]
        if not randomness.draws(operator, given):
            return operator(*args, **kwargs)
        self.check_seed()
        if (private := randomness.with_generator(operator)) is None:
            raise self.stop(f"draws random numbers by {operator}")
        step.is_random = True
        return private(**given | {"generator": self._generator})

    def check_seed(self) -> None:
        if self._seeds.were_set():
            raise self.stop(_SEEDS)


class _Operators(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self.recorder.run_operator(operator, args, kwargs or {})


def _written_by(operator: Any, given: dict[str, Any]) -> list[Tensor]:
    parameters = operator._schema.arguments
    written = [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    if given.get("training"):  # batch norm does not declare these
        written += [given.get("running_mean"), given.get("running_var")]
    return [leaf for leaf in leaves(written) if isinstance(leaf, Tensor)]


@contextmanager
def _script_functions_as_python() -> Iterator[None]:
    """TorchScript hides sizes, but `torch.jit.script` keeps the function that it compiled."""
    kind: Any = torch.jit.ScriptFunction
    compiled = vars(kind)["__call__"]

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        source = active.recorder and getattr(function, "_torchdynamo_inline", None)
        return (source or compiled.__get__(function))(*args, **kwargs)

    kind.__call__ = call
    try:
        yield
    finally:
        kind.__call__ = compiled


def record(
    function: Callable[..., Any], module: nn.Module, place: str, args: Any, kwargs: Any
) -> tuple[Tape, Watch, set[Any]]:
    """The tape of a call, what it was recorded under, and the frozen methods that it went through.

    Only one thread may record at a time.
    """
    with torch.inference_mode(False), torch.no_grad():
        watch = Watch(module, function)
        if watch.reach.iterators:
            raise Uncapturable(f"keeps state: {watch.reach.iterators[0]}")
        if watch.reach.named & randomness.SEEDING:  # the same seed again would not show
            raise Uncapturable(_SEEDS)
        if outside := watch.reach.named & _FROM_OUTSIDE:
            raise Uncapturable(f"may use files or fresh random numbers, by {min(outside)}")
        recorder = Recorder(watch, place)
        args, kwargs = rebuilt((args, kwargs), lambda a: a.detach() if isinstance(a, Tensor) else a)
        inputs = [recorder.new_input(a) for a in leaves((args, kwargs)) if isinstance(a, Tensor)]
        arguments = Watch({"an argument": [args, kwargs]})
        active.recorder = recorder
        try:
            with _script_functions_as_python(), _Operators(recorder), recorder:
                for hook in weight_hooks(module):  # so that the tape starts from the parameters
                    hook(module, args)
                result = function(*args, **kwargs)
        except Exception:
            if recorder.stopped is None:  # otherwise TorchScript has wrapped it
                raise
        finally:
            active.recorder, recorder.is_over = None, True
            changed = watch.undo() + arguments.undo()
        if recorder.stopped is not None:
            raise recorder.stopped
        if changed:
            raise KeepsState(f"keeps state: {changed[0]}")
        recorder.check_seed()
        try:
            parts, assemble = taken_apart(result)
        except TypeError as error:
            raise Uncapturable(str(error)) from None
        outputs = rebuilt(parts, recorder.value_of)
        watch.add_tensors(recorder.outside)
    return Tape(inputs, recorder.steps, outputs, assemble), watch, recorder.entered
