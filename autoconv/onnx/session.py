"""ONNX Runtime's class, with autoconv in it."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..dispatch import check_name
from ..lazy import cached_property
from ..runtime.threads import caller
from . import loading
from .binding import Binding, owning_value
from .engine import Engine, Left
from .engine import InferenceSession as Original
from .explanation import Leftover, SessionExplanation
from .external import data_folder
from .program import Program, Values
from .schema import DTYPES, TENSOR_TYPES

NUMERIC_TENSORS = TENSOR_TYPES.keys() - {"tensor(string)"}
SHAPE_COMPLAINTS = ("Got invalid dimensions for input", "Invalid rank for input")


def _version(source: Any) -> tuple[int, int] | None:
    """Enough to tell that a model's file was written anew."""
    if isinstance(source, bytes):
        return None
    status = os.stat(source)
    return status.st_size, status.st_mtime_ns


class InferenceSession(onnxruntime.InferenceSession):
    """`onnxruntime.InferenceSession`, with the regions around 1-D convolutions run by autoconv.

    It takes the same arguments and has the same methods, and adds `explain`.

    Parameters
    ----------
    strategy : str, optional
        Forced wherever it applies. Every region is then taken, also one too small to gain.
    """

    # Without a program this is ONNX Runtime's session, and every method here just passes on. With
    # one, the inherited descriptions come from a model of the inputs alone, and the whole model is
    # loaded only for something that reaches for `_sess`.

    def __init__(
        self,
        path_or_bytes: str | bytes | Path,
        sess_options: onnxruntime.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        strategy: str | None = None,
        **kwargs: Any,
    ) -> None:
        if strategy is not None:
            check_name(strategy)
        self._program: Program | None = None
        self._left: list[Leftover] = []
        self._further = sess_options, providers, provider_options
        self._strategy, self._keywords = strategy, kwargs
        try:
            self._load_in_parts(path_or_bytes)
            return
        except Left as left:
            self._reason = str(left)
        except Exception as error:  # if the model is at fault, ONNX Runtime will now say how
            self._reason = f"it could not be cut into parts ({type(error).__name__}: {error})"
        super().__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)

    @cached_property
    def _sess(self) -> Any:
        """The native session of the whole model, on which the inherited methods work."""
        if _version(self._source) != self._version:
            raise OSError(f"ONNX Runtime must load {self._source!r} again, but it has changed")
        return Original(self._source, *self._further, **self._keywords)._sess

    def _load_in_parts(self, given: Any) -> None:
        options, providers, provider_options = self._further
        self._source = source = given if isinstance(given, bytes) else os.path.abspath(given)
        loading.check_arguments(
            options or onnxruntime.SessionOptions(), providers, **self._keywords
        )
        self._version = _version(source)
        model = loading.read(source)
        engine = Engine(options, data_folder(model, source, options), **self._keywords)
        program = loading.load(model, engine, self._strategy)
        if not program.parts:
            self._left = program.leftovers()
            raise Left("it has no 1-D convolution that autoconv would speed up")
        arguments = loading.entrance(model).SerializeToString(), engine.light_options
        self._entrance = Original(*arguments, providers, provider_options, **self._keywords)
        self.__dict__.update(vars(self._entrance))
        del self._sess
        self._model_path: Any = None if isinstance(source, bytes) else source
        self._model_bytes: Any = source if isinstance(source, bytes) else None
        self._sess_options, self._sess_options_initial = engine.user_options, options
        self._outputs_meta = list(program.results.values())
        self._output_meminfos = getattr(self, "_output_meminfos", []) * len(program.results)
        self._engine, self._program = engine, program
        self._threads = engine.user_options.intra_op_num_threads
        self._expected = {
            argument.name: (DTYPES.get(TENSOR_TYPES.get(argument.type, 0)), argument.shape)
            for argument in (*self.get_inputs(), *self.get_overridable_initializers())
        }
        self._required = {a.name for a in self.get_inputs() if not a.type.startswith("optional")}

    def explain(self, input_feed: Mapping[str, Any] | None = None) -> SessionExplanation:
        """Say what runs where, and why anything was left to ONNX Runtime.

        With a feed, the model is run once, and each region's steps and expected times are added.
        """
        if self._program is None:
            return SessionExplanation([], self._left, self._reason)
        values = None if input_feed is None else self._checked([], input_feed, None)
        with self._on_our_threads():
            parts = self._program.outline(values, None)
        return SessionExplanation(parts, self._program.leftovers())

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        return self._run(output_names, input_feed, run_options)

    def _run(self, output_names: Any, input_feed: Any, run_options: Any) -> Any:
        """For the other methods too, since a subclass's `run` may call them."""
        program = self._program
        if program is None:
            return super().run(output_names, input_feed, run_options)
        names = output_names or program.results
        values = self._checked(names, input_feed, run_options)
        try:
            with self._on_our_threads():
                return program.run(values, names, run_options)
        except Exception as error:
            if not any(complaint in str(error) for complaint in SHAPE_COMPLAINTS):
                raise
        # The feed has passed, so this is about a value on its way from one part to the next.
        results = super().run(output_names, input_feed, run_options)
        self._program, self._reason = None, "a value has another shape than the model implies"
        return results

    @contextmanager
    def _on_our_threads(self) -> Iterator[None]:
        if self._threads < 1:
            yield
            return
        caller.use_team(0, self._threads)
        try:
            yield
        finally:
            caller.leave_team()

    def _checked(self, names: Any, feed: Any, options: Any) -> Values:
        """The feed as arrays. Whatever is out of the ordinary, ONNX Runtime judges first."""
        assert self._program is not None
        unknown = [name for name in names if name not in self._program.results]
        ordinary = not unknown and not (options and options.terminate)
        if ordinary and feed.keys() >= self._required and all(map(self._fits, feed.items())):
            return dict(feed)
        self._entrance.run(unknown or [loading.CHECKED], feed, options)
        return {name: self._as_array(name, value) for name, value in feed.items()}

    def _fits(self, item: tuple[str, Any]) -> bool:
        name, value = item
        if type(value) is not np.ndarray or name not in self._expected:
            return False
        dtype, shape = self._expected[name]
        if dtype is None or value.dtype != dtype or value.ndim != len(shape):
            return False
        pairs = zip(shape, value.shape, strict=True)
        return all(size == given or not isinstance(size, int) for size, given in pairs)

    def _as_array(self, name: str, value: Any) -> Any:
        dtype = self._expected[name][0]
        if isinstance(value, onnxruntime.OrtValue) and dtype is not None:
            return value.numpy()
        return value if dtype in (None, object) else np.asarray(value, dtype)

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        if self._is_whole_for_ort_values():
            return super().run_with_ort_values(output_names, input_dict_ort_values, run_options)
        results = self._run(output_names, input_dict_ort_values, run_options)
        return [owning_value(result) for result in results]

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> None:
        if self._is_whole_for_ort_values():
            arguments = run_options, feed_names, feeds, fetch_names, fetches, fetch_devices
            return super().run_with_ortvaluevector(*arguments)
        feed = {name: onnxruntime.OrtValue(feeds[i]) for i, name in enumerate(feed_names)}
        for index, result in enumerate(self._run(fetch_names, feed, run_options)):
            if index < len(fetches):  # the caller has allocated it
                fetches[index].update_inplace(result)
            else:
                fetches.push_back(owning_value(result)._get_c_value())

    def run_async(
        self,
        output_names: Any,
        input_feed: Any,
        callback: Callable[[Any, Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        if self._program is None:
            return super().run_async(output_names, input_feed, callback, user_data, run_options)
        self._validate_input(list(input_feed))
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self._run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def _is_whole_for_ort_values(self) -> bool:
        """Only plain tensors can pass between OrtValues and our parts."""
        if self._program is None or self.get_overridable_initializers():
            return True
        return any(a.type not in NUMERIC_TENSORS for a in (*self.get_inputs(), *self.get_outputs()))

    def io_binding(self) -> Any:
        if self._is_whole_for_ort_values():
            return super().io_binding()
        return Binding(self._engine, self.get_inputs(), self.get_outputs())

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if isinstance(iobinding, Binding):
            iobinding.deliver(
                self._run(None, iobinding.feed(run_options), run_options), run_options
            )
        else:
            super().run_with_iobinding(iobinding, run_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        arguments = self._model_path or self._model_bytes, self._further[0]
        keywords = {"strategy": self._strategy, **self._keywords}
        InferenceSession.__init__(self, *arguments, providers, provider_options, **keywords)
