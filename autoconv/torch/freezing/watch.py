"""Noticing that something which a module's code can read has changed.

After a recorded run, that means that the module keeps state. Before a later call, it means that
the user has changed a setting, and that the recording is out of date.
"""

import pickle
import random
import threading
from collections.abc import Iterable
from operator import attrgetter, call, itemgetter
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .reach import BOOKKEEPING, SIMPLE, Reach, Variable, base_of, contents, is_library, joined

# Half of a typical model's modules are PyTorch's own, with no attributes but these.
_WITHOUT_EFFECT = BOOKKEEPING | {"training", "forward", "inplace"}
_WITHOUT_EFFECT |= {"unsafe", "is_tensor", "ntensors"}  # of a list of parametrizations
_GLOBAL_GENERATORS: dict[str, tuple[Any, Any]] = {
    "the state of Python's random": (random.getstate, random.setstate),
    "the state of NumPy's random": (np.random.get_state, np.random.set_state),
}
_version = attrgetter("_version")


def is_only_thread() -> bool:
    return threading.active_count() == 1


def weight_hooks(module: nn.Module) -> dict[Any, str]:
    """PyTorch's hooks that compute a weight anew before each call, with the attribute they set."""
    return {
        hook: hook._tensor_name if isinstance(hook, BasePruningMethod) else hook.name
        for hook in module._forward_pre_hooks.values()
        if isinstance(hook, WeightNorm | SpectralNorm | BasePruningMethod)
    }


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_same(before: Any, after: Any) -> bool:
    kind = type(before)
    return before is after or (kind in SIMPLE and kind is type(after) and before == after)


def _restore(live: Any, kept: Any) -> None:
    base = base_of(live)
    if isinstance(live, dict):  # never emptied, since other threads may be reading it
        for key in dict.keys(live) - kept.keys():
            base.__delitem__(live, key)
        for key, item in kept.items():
            base.__setitem__(live, key, item)
    else:
        base.clear(live)
        (base.update if base is set else base.extend)(live, kept)


def _has_moved(variable: Variable) -> bool:
    return pickle.dumps(variable.kept) != pickle.dumps(variable.get())


class Watch:
    """What can be reached from some objects, as it is now. Tensors are not copied."""

    def __init__(self, *roots: Any) -> None:
        self.reach = reach = Reach(*roots)
        self._generators = [
            Variable(name, get, put, get()) for name, (get, put) in _GLOBAL_GENERATORS.items()
        ]
        self._tensors: list[Tensor] = []
        self._versions: list[int] = []
        self._computed = {id(vars(m)): set(weight_hooks(m).values()) for m in reach.modules}
        # Every call pays for the comparison, and most of a module's attributes are bookkeeping.
        self._modules = [vars(module) for module in reach.modules]
        self._settable = [
            vars(module)
            for module in reach.modules
            if not (is_library(type(module)) and vars(module).keys() <= _WITHOUT_EFFECT)
        ]
        self._getters = [
            itemgetter(*(found.keys() - BOOKKEEPING - self._computed[id(found)]))
            for found in self._settable
        ]
        self._settings = self._settings_now()
        others = [each for each in reach.containers if id(each.live) not in self._computed]
        self._empty = [each.live for each in others if not each.kept]
        self._live = [each.live for each in others if each.kept]
        self._kept = [each.kept for each in others if each.kept]

    def _settings_now(self) -> list[Any]:
        return [*map(call, self._getters, self._settable), sum(map(len, self._modules))]

    def add_tensors(self, tensors: Iterable[Tensor]) -> None:
        known = set(map(id, self._tensors))
        self._tensors += [t for t in tensors if id(t) not in known and not t.is_inference()]
        self._versions = list(map(_version, self._tensors))

    def is_out_of_date(self) -> bool:
        try:
            if any(self._empty) or self._live != self._kept:
                return True
            if self._settings_now() != self._settings:
                return True
        except (KeyError, RuntimeError, ValueError):  # gone, or one tensor in another's place
            return True
        for _, get, _, kept in self.reach.variables:
            if not _is_same(kept, get()):
                return True
        return list(map(_version, self._tensors)) != self._versions

    def undo(self) -> list[str]:
        """Put back what the run has changed, other than the contents of tensors, and name it.

        Other threads' work must stand. With any about, a container's change is the run's only if
        its code names it, and the generators that all share are never rewound.
        """
        reach, is_alone, changed = self.reach, is_only_thread(), []
        for name, live, kept, attribute in reach.containers:
            now = contents(live)
            if len(now) == len(kept) and all(map(_is_same, _items(kept), _items(now))):
                continue
            if not (is_alone or attribute is None or attribute in reach.named):
                continue
            if isinstance(kept, dict):
                keys = [k for k in kept | now if not _is_same(kept.get(k, ...), now.get(k, ...))]
                changed += [
                    joined(name, k) for k in keys if k not in self._computed.get(id(live), ())
                ]
            elif not (isinstance(kept, set) and kept == now):
                changed.append(name)
            _restore(live, kept)
        moved = [each for each in reach.variables if not _is_same(each.kept, each.get())]
        moved += filter(_has_moved, reach.bulky)
        drawn = list(filter(_has_moved, self._generators))
        for variable in moved + (drawn if is_alone else []):
            variable.put(variable.kept)
        reach.bulky, self._generators = [], []
        is_ours = bool(reach.named)  # any code but PyTorch's may have drawn, through any library
        return changed + [variable.name for variable in moved + (drawn if is_ours else [])]
