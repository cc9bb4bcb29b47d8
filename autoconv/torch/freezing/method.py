"""What stands in for a method of a frozen module."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable
from functools import update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from ...system.process import in_forked_child
from ..eligibility import is_plain, is_watched
from .program import MISS, Program
from .recorder import KeepsState, Uncapturable, active, record
from .results import IMMUTABLE
from .schedule import schedule
from .watch import weight_hooks

ROOT = "model"
MOST_CAPTURES = 16  # of one method; each takes several times as long as a call
MOST_PINNED = 4  # of those that hold for one size only, and so are unlikely to be the last
CONVOLUTIONS = frozenset({"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"})
# These take another, faster path when nothing watches them, so each is recorded as one step.
OPAQUE = nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder

_recording = [threading.RLock()]
in_forked_child(lambda: _recording.__setitem__(0, threading.RLock()))


class InTraining(ValueError):
    pass


class _NotPlain(Exception):
    """An argument that no program can take."""


def _signature(argument: Any, tensors: list[Tensor]) -> Any:
    """What a program is specific to. The tensors go to the list, in the order of `tape.leaves`."""
    kind = type(argument)
    if isinstance(argument, Tensor):
        if not is_plain(argument) or not argument.numel():
            raise _NotPlain("a tensor that is empty, sparse, of a subclass or not on the CPU")
        tensors.append(argument)
        return argument.dtype, argument.ndim, argument.is_contiguous()  # as results may then be
    if kind is tuple or kind is list or kind is torch.Size:
        return kind, *[_signature(item, tensors) for item in argument]
    if kind is dict:
        return kind, *[(key, _signature(item, tensors)) for key, item in argument.items()]
    if isinstance(argument, IMMUTABLE):
        return kind, argument
    raise _NotPlain(f"a {kind.__name__}")


def signature_of(args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Tensor]) -> Hashable:
    positional = [_signature(argument, tensors) for argument in args]
    return torch.get_default_dtype(), *positional, _signature(kwargs, tensors) if kwargs else None


def refuse_training(place: str, module: nn.Module) -> None:
    for name, part in module.named_modules(prefix=place):
        if part.training:
            raise InTraining(
                f"{name} is in training mode, and a frozen model is for inference: call "
                "model.eval(), or train with autoconv.torch.accelerate"
            )


def holds_filters(module: nn.Module) -> bool:
    return any(tensor.ndim > 2 for tensor in (*module.parameters(), *module.buffers()))


def refuse_gradients(tensors: Iterable[Tensor]) -> None:
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise RuntimeError(
            "an input needs gradients, and a frozen model is for inference: detach it, "
            "call under torch.no_grad(), or use autoconv.torch.accelerate"
        )


class Method:
    """Runs a program if one fits the call, or else captures one, or else runs the method itself.

    Then the frozen methods of the modules that it calls do the same.
    """

    def __init__(
        self,
        module: nn.Module,
        original: Callable[..., Any],
        place: str,
        name: str,
        strategy: str | None,
    ) -> None:
        update_wrapper(self, original, updated=())
        self.module, self.original, self.strategy = module, original, strategy
        self.place, self.name = place, name
        self.programs: dict[Hashable, list[Program]] = {}
        self.for_streams: dict[Hashable, Program] = {}
        self.reasons: dict[Hashable, str] = {}  # for running eagerly
        self.is_idle = False  # having no convolutions
        self._settled: set[Hashable] = set()
        self._captures = self._misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self.module, self.original, self.place, self.name, self.strategy)

    def __getattr__(self, name: str) -> Any:
        """PyTorch's tracers look at the code of `forward`."""
        if name not in ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"):
            raise AttributeError(name)
        return getattr(self.original, name)

    @property
    def label(self) -> str:
        return self.place if self.name == "forward" else f"{self.place}.{self.name}"

    @property
    def is_undecided(self) -> bool:
        return bool(self.reasons.keys() - self._settled - {None})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.original(*args, **kwargs)
        if active.recorder is not None:
            return self._within_recording(args, kwargs)
        if self.module.training:
            refuse_training(self.place, self.module)
        if (self.is_idle and self.place != ROOT) or is_watched():
            return self.original(*args, **kwargs)
        tensors: list[Tensor] = []
        try:
            signature = signature_of(args, kwargs, tensors)
        except _NotPlain as argument:
            self.reasons[None] = f"is given {argument}"
            return self.original(*args, **kwargs)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            if self.place == ROOT:
                refuse_gradients(tensors)
            return self.original(*args, **kwargs)
        if modules._global_forward_hooks or modules._global_forward_pre_hooks:
            return self.original(*args, **kwargs)

        try:
            result = self._replay(signature, tensors)
            if result is MISS and tensors and signature not in self._settled:
                program = self._try_to_capture(signature, args, kwargs)
                result = MISS if program is None else program.run(*tensors)
        except InTraining:
            raise
        except Exception as error:
            failure = error
        else:
            return self.original(*args, **kwargs) if result is MISS else result
        result = self.original(*args, **kwargs)  # which raises its own error for a bad input
        self._give_up(signature, failure)
        return result

    def _replay(self, signature: Hashable, tensors: list[Tensor]) -> Any:
        for program in self.programs.get(signature, ()):
            if program.watch.is_out_of_date():
                self.programs = {}
                break
            result = program.run(*tensors)
            if result is not MISS:
                return result
        return MISS

    def _try_to_capture(self, signature: Hashable, args: Any, kwargs: Any) -> Program | None:
        # Past the limit, a method whose programs have gone out of date tries ever more seldom.
        self._misses += 1
        excess, held = self._captures - MOST_CAPTURES, sum(map(len, self.programs.values()))
        if held >= MOST_CAPTURES or (excess >= 0 and self._misses < 2**excess):
            changes = "its sizes, arguments or settings changed"
            self.reasons[None] = f"took more than {MOST_CAPTURES} paths, as {changes}"
            return None
        if len({program.pinned for program in self.programs.get(signature, ())}) >= MOST_PINNED:
            self.reasons[None] = (
                f"turns a size into a Python number, and has met {MOST_PINNED} others"
            )
            return None
        program, self._misses = None, 0
        self.reasons.pop(None, None)
        try:
            program = self.capture(args, kwargs)
        except Uncapturable as reason:
            # What looks like state at first may be a cache, which the eager call is about to fill.
            if signature in self.reasons or not isinstance(reason, KeepsState):
                self._settled.add(signature)
            self.reasons[signature] = str(reason)
        else:
            self.reasons.pop(signature, None)
            if program is None:
                self._settled.add(signature)
            else:
                self.programs.setdefault(signature, []).append(program)
        self._captures += 1
        return program

    def _give_up(self, signature: Hashable, failure: Exception) -> None:
        """The method itself has succeeded, where its recording or its program did not."""
        self._settled.add(signature)
        self._captures += 1
        if isinstance(failure, RecordingFailed):
            self.reasons[signature] = f"cannot be recorded: {failure.__cause__!r}"
        else:
            self.programs.pop(signature, None)
            self.reasons[signature] = reason = f"failed in autoconv, with {failure!r}"
            warnings.warn(f"{self.label} now runs eagerly: it {reason}", stacklevel=3)

    def capture(self, args: Any, kwargs: Any) -> Program | None:
        """None if the call makes no convolution."""
        refuse_training(self.place, self.module)
        for name, part in self.module.named_modules(prefix=self.place):
            is_called = part is not self.module or self.name != "forward"
            if is_called and len(part._forward_hooks) + len(part._forward_pre_hooks) > len(
                weight_hooks(part)
            ):
                raise Uncapturable(f"has to call the hooks of {name}")
        with _recording[0], torch.inference_mode(False), torch.no_grad():
            try:
                tape, watch, entered = record(self.original, self.module, self.place, args, kwargs)
            except Exception as error:
                raise RecordingFailed from error
            if not any(step.name in CONVOLUTIONS for step in tape.steps):
                for method in (*entered, self):
                    method.is_idle = not holds_filters(method.module)
                return None
            return Program(tape, schedule(tape, self.strategy), watch)

    def _within_recording(self, args: Any, kwargs: Any) -> Any:
        recorder: Any = active.recorder
        if type(self.module) in OPAQUE:
            active.recorder = None
            try:
                return recorder.call(self.original, args, kwargs)
            finally:
                active.recorder = recorder
        recorder.entered.add(self)
        outer, recorder.place = recorder.place, self.place
        try:
            return self.original(*args, **kwargs)
        finally:
            recorder.place = outer


class RecordingFailed(Exception):
    """The input may be wrong, or the model may do something that traced sizes cannot."""
