"""Finding which dimension of each tensor is the batch, the channels or time.

Convolutions say so for their own tensors, and the answer spreads in both directions along the
dimensions that formulas line up. A dimension of size one has no role.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

from .rules.base import BATCH, CHANNELS, ROWS, Dims, Formula
from .tape import Value

Roles = dict[int, str]


def _wide(value: Value, dims: Dims) -> list[tuple[int, int]]:
    """The dimensions that need a role, in the tensor's numbering and in the formula's."""
    pairs = enumerate(zip(value.shape, dims, strict=True))
    return [(own, dim) for own, (size, dim) in pairs if size != 1 and dim is not None]


def _tensors(result: Value, formula: Formula) -> Iterator[tuple[Value, Dims]]:
    """Other than constants, which each formula may line up in its own way."""
    for value, dims in zip(formula.operands, formula.operand_dims, strict=True):
        if value.tensor is None:
            yield value, dims
    yield result, formula.result_dims


class Assignment:
    def __init__(self, formulas: dict[Value, Formula]) -> None:
        self.of_values: defaultdict[Value, Roles] = defaultdict(dict)
        touching = defaultdict(list)
        for result, formula in formulas.items():
            for value, _ in _tensors(result, formula):
                touching[value].append(result)
        waiting = deque(result for result, formula in formulas.items() if formula.is_convolution)
        while waiting:
            result = waiting.popleft()
            roles = self._agreed(result, formulas[result]) or {}
            for value, dims in _tensors(result, formulas[result]):
                own = self.of_values[value]
                news = {
                    d: roles[dim] for d, dim in _wide(value, dims) if dim in roles and d not in own
                }
                if news:
                    own.update(news)
                    waiting.extend(touching[value])

    def _agreed(self, result: Value, formula: Formula) -> Roles | None:
        """What is known of the formula's dimensions, or None if that contradicts itself."""
        roles = {dim: allowed for dim, allowed in formula.acts_on.items() if len(allowed) == 1}
        for value, dims in _tensors(result, formula):
            own = self.of_values[value]
            for d, dim in _wide(value, dims):
                if d in own and roles.setdefault(dim, own[d]) != own[d]:
                    return None
        return roles if len(set(roles.values())) == len(roles) else None

    def of_formula(self, result: Value, formula: Formula) -> Roles | None:
        """None unless the formula can run on arrays of batch, channels and time."""
        roles = self._agreed(result, formula)
        if roles is None or any(
            roles.get(dim, "?") not in allowed for dim, allowed in formula.acts_on.items()
        ):
            return None
        batches = set()
        for value, dims in _tensors(result, formula):
            if len(self.of_values[value]) < len(_wide(value, dims)):
                return None
            batches.add(frozenset(self.of_values[value].values()) & {BATCH, ROWS})
        if len(batches - {frozenset()}) > 1:  # merged into one axis, they would not broadcast
            return None
        for value, dims in zip(formula.operands, formula.operand_dims, strict=True):
            if value.tensor is not None and any(
                roles.get(dim) != CHANNELS for _, dim in _wide(value, dims)
            ):
                return None
        return roles
