"""Random operators in a rehearsal, which must leave PyTorch's generator to other threads."""

from functools import cache
from typing import Any

import torch

SEEDING = frozenset({"manual_seed", "set_rng_state"})
_SWITCHES = "dropout_p", "train", "training"  # of attention and recurrence, which seldom draw


def draws(operator: Any, arguments: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return False
    switches = [name for name in _parameters(operator) if name in _SWITCHES]
    return all(arguments.get(name) for name in switches)


def _parameters(operator: Any) -> list[str]:
    return [parameter.name for parameter in operator._schema.arguments]


@cache
def with_generator(operator: Any) -> Any:
    """The overload that differs only by taking a generator, or None."""
    packet = operator.overloadpacket
    overloads = operator, *(getattr(packet, name) for name in packet.overloads())
    wanted = {*_parameters(operator), "generator"}
    return next((found for found in overloads if set(_parameters(found)) == wanted), None)


def _state(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


class Seeds:
    """Tells the run's seeding from other threads' draws: only a seed leaves a fresh state."""

    def __init__(self) -> None:
        self._before = _state(torch.default_generator)

    def were_set(self) -> bool:
        fresh = _state(torch.Generator().manual_seed(torch.initial_seed()))
        return self._before != _state(torch.default_generator) == fresh
