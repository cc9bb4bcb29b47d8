"""`fuse`, and the networks that it makes."""

import functools
import pickle
from collections.abc import Callable, Hashable, Sequence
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
from .schedule import tops_of
from .stand_in import StandIn
from .stream import Stream
from .streaming import Streaming, check_is_local, streaming_of
from .tracing import Argument, trace

CALLS_KEPT = 256  # shapes of arguments
TRACES_KEPT = 32  # for arguments that differ only in their sizes


class Network:
    """Made by `fuse`. Threads may share it, and it can be pickled."""

    def __init__(self, function: Callable[..., Any], strategy: str | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._chooser, self._arenas = function, Chooser(strategy), Arenas()
        self._executables: dict[tuple[Argument, ...], list[Executable]] = {}
        self._streamings: dict[tuple[Argument, ...], Streaming] = {}
        self._calls: dict[Hashable, Call] = {}

    def __call__(self, *arrays: Any) -> Any:
        """Compute what the function would, for any batch size and length."""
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
        executable = Executable(trace(self._function, arguments, symbols), self._chooser)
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

        A network that needs the whole signal is refused with a ValueError: here if it has been
        called before, and otherwise at the first chunk.
        """
        for known in list(self._executables.values())[:1]:
            check_is_local(known[0].trace)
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
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        bound = Network(self._function.__get__(instance, owner), self._chooser.strategy)
        return vars(instance).setdefault(self._function.__name__, bound)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # a decorated function's name now means the network, so pickle fails

        return _unpickled, (cloudpickle.dumps(self._function), self._chooser.strategy)

    def __repr__(self) -> str:
        return f"<network of {getattr(self._function, '__qualname__', self._function)}>"


def _unpickled(function: bytes, strategy: str | None) -> Network:
    return Network(pickle.loads(function), strategy)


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
