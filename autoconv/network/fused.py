"""`fuse`, and the networks that it makes."""

import functools
import inspect
import pickle
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from .. import dispatch
from ..runtime.subnormals import flushing, keeps_subnormals, unflushed
from ..runtime.threads import caller
from .arena import Arenas
from .arrays import checked, described, is_channels_last, readable
from .choices import Chooser
from .executable import Call, Executable
from .explanation import NetworkExplanation, explained
from .network_stream import NetworkStream
from .recording import Recording
from .schedule import tops_of
from .sizes import Assumptions
from .stand_in import StandIn
from .stream import Stream
from .streaming import LONG_TIME, Streaming, check_is_local, streaming_of
from .tracing import Argument, trace

CALLS_KEPT = 256  # shapes of arguments
TRACES_KEPT = 32  # for arguments that differ only in their sizes

_being_pickled: ContextVar[tuple["Network", ...]] = ContextVar("being_pickled", default=())


class Network:
    """Made by `fuse`. Threads may share it, and it can be pickled."""

    def __init__(self, function: Callable[..., Any], strategy: str | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function: Any = function
        self._chooser, self._arenas = Chooser(strategy), Arenas()
        self._executables: dict[tuple[Argument, ...], list[Executable]] = {}
        self._streamings: dict[tuple[Argument, ...], Streaming] = {}
        self._calls: dict[Hashable, Call] = {}

    def __call__(self, *arrays: Any, **named: Any) -> Any:
        """Compute what the function would, for any batch size and length."""
        if named:
            bound = inspect.signature(self._function).bind(*arrays, **named)
            if bound.kwargs:
                raise TypeError(f"a network must take {', '.join(bound.kwargs)} by position")
            arrays = bound.args
        if flushing():
            return unflushed(self, *arrays)
        threads = caller.threads()
        key: list[Hashable] = [threads, dispatch.predictor()]
        for x in arrays:
            if type(x) is not np.ndarray or not x.flags.aligned:
                return self._new_call(arrays, threads, None)
            key += x.shape, x.strides, x.dtype
        if (call := self._calls.get(key := tuple(key))) is None:  # type: ignore[assignment]
            return self._new_call(arrays, threads, key)
        return call.compute(arrays, self._arenas)

    def _new_call(self, given: Sequence[Any], threads: int, key: Any) -> Any:
        if any(isinstance(x, StandIn) for x in given):  # this network is part of another
            return self._function(*given)
        arrays = [checked(*pair) for pair in enumerate(given)]
        executable, symbols = self._executable(given, arrays)
        arrays = list(map(readable, arrays))
        call = executable.call(symbols, tuple(map(is_channels_last, arrays)), threads)
        if key and all(x is value for x, value in zip(arrays, given, strict=True)):
            if len(self._calls) >= CALLS_KEPT:
                self._calls.clear()
            self._calls[key] = call
        return call.compute(arrays, self._arenas)

    def _executable(
        self, given: Sequence[Any], arrays: list[np.ndarray]
    ) -> tuple[Executable, list[int]]:
        arguments, symbols = described(given, arrays)
        known = self._executables.get(arguments, [])
        for executable in known:
            if executable.trace.serves(symbols):
                return executable, symbols
        executable = Executable(
            trace(self._function, arguments, Recording(Assumptions(symbols))), self._chooser
        )
        self._executables[arguments] = [executable, *known[: TRACES_KEPT - 1]]
        return executable, symbols

    @keeps_subnormals
    def explain(self, *arrays: Any) -> NetworkExplanation:
        """Say how a call would run: what is fused, and each step's strategy, time and memory.

        Nothing is computed or compiled.
        """
        given, checks = arrays, [checked(*pair) for pair in enumerate(arrays)]
        executable, symbols = self._executable(given, checks)
        turned = tuple(map(is_channels_last, checks))
        return explained(executable.schedule(tops_of(symbols), turned, caller.threads()), symbols)

    def stream(self) -> Stream:
        """Start applying the network to signals that arrive in chunks.

        A network that needs the whole signal is refused with a ValueError: at the first chunk,
        or here if an earlier call has shown that.
        """
        for arguments, (newest, *_) in list(self._executables.items()):
            if len(arguments) == 1 and arguments[0].rate and newest.trace.serves((1, LONG_TIME)):
                check_is_local(newest.trace)
        return NetworkStream(self._streaming)

    def _streaming(self, arguments: tuple[Argument, ...], batch: int) -> Streaming:
        streaming = self._streamings.get(arguments)
        if streaming is None or not streaming.serves_batch(batch):
            streaming = self._streamings[arguments] = streaming_of(
                self._function, arguments, batch, self._chooser
            )
        return streaming

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a method's decorator, it gives each instance a network of its own."""
        if instance is None or not isinstance(self._function, FunctionType):
            return self
        name = f"_network of {self._function.__module__}.{self._function.__qualname__}"
        bound: Any = vars(instance).get(name)
        if bound is None or bound._function.__self__ is not instance:  # or a copy's original
            method = MethodType(self._function, instance)
            bound = vars(instance)[name] = Network(method, self._chooser.strategy)
        return bound

    def __getstate__(self) -> tuple[Any, ...]:
        """Only cloudpickle takes closures, and a function whose name now means its network."""
        import cloudpickle

        function: Any = self._function
        instance = []
        if isinstance(function, MethodType):  # which may hold this network, as pickle must see
            instance.append(function.__self__)
            function = function.__func__
        if self not in (begun := _being_pickled.get()):  # or else its function holds it
            token = _being_pickled.set((*begun, self))
            try:
                function = cloudpickle.dumps(function)
            finally:
                _being_pickled.reset(token)
        return function, instance, self._chooser.strategy

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        function, instance, strategy = state
        function = pickle.loads(function) if isinstance(function, bytes) else function
        Network.__init__(self, MethodType(function, *instance) if instance else function, strategy)

    def __repr__(self) -> str:
        return f"<network of {getattr(self._function, '__qualname__', self._function)}>"


def fuse(function: Callable[..., Any] | None = None, *, strategy: str | None = None) -> Any:
    """Turn a NumPy function of prepared layers into a network that runs as one native call.

    The function is run once on stand-ins for each rank, channel count and dtype. Whatever does not
    come from its arguments is copied then. It may also be used as a decorator.

    Parameters
    ----------
    function : callable
        Takes arrays of shape (N, C, T), (C, T) or (T,), and returns an array or a tuple of them.
    strategy : str, optional
        Forces a strategy in every layer that it applies to.

    Raises
    ------
    NotFusable
        At the first call, if the function does something that a network cannot.

    Examples
    --------
    >>> import autoconv
    >>> smooth = autoconv.prepare([[[0.5, 0.5]]], padding="causal")
    >>> net = fuse(lambda x: x + smooth(np.maximum(x, 0)))
    >>> net(np.array([[2.0, -4.0, 6.0]]))
    array([[ 3., -3.,  9.]])
    """
    if strategy is not None:
        dispatch.check_name(strategy)
    if function is None:
        return functools.partial(fuse, strategy=strategy)
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    return Network(function, strategy)
