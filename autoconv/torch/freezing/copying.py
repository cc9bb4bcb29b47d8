"""A copy of a model that shares no weights with it, which takes more than `deepcopy`."""

import copy
import operator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode


class _CopyingResults(TorchFunctionMode):
    """`deepcopy` refuses a tensor that was computed with gradients on, as weight norm's is."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def _is_copyable(thing: Any) -> bool:
    """A lock, a file or a Python module is not."""
    with suppress(TypeError):
        return hasattr(type(thing), "__deepcopy__") or bool(thing.__reduce_ex__(4))
    return False


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """A lambda over the model's `self` must see the copy. Other variables are still shared."""
    cells = list(function.__closure__ or ())
    for index, cell in enumerate(cells):
        with suppress(ValueError):  # not assigned yet
            if copies.get(id(cell.cell_contents), cell.cell_contents) is not cell.cell_contents:
                cells[index] = CellType(copies[id(cell.cell_contents)])
    defaults = tuple(copies.get(id(given), given) for given in function.__defaults__ or ())
    before = *(function.__closure__ or ()), *(function.__defaults__ or ())
    if all(map(operator.is_, before, (*cells, *defaults))):
        return function
    made = FunctionType(
        function.__code__, function.__globals__, function.__name__, defaults, tuple(cells)
    )
    made.__kwdefaults__, made.__dict__ = function.__kwdefaults__, dict(vars(function))
    return made


def own_copy(model: nn.Module) -> Any:
    attributes = [found for module in model.modules() for found in vars(module).values()]
    copies = {id(found): found for found in attributes if not _is_copyable(found)}
    # Tensors that are made in inference mode do not count their writes.
    with torch.inference_mode(False), torch.no_grad(), _CopyingResults():
        result = copy.deepcopy(model, copies)
    for module in result.modules():
        functions = {k: f for k, f in vars(module).items() if isinstance(f, FunctionType)}
        vars(module).update((key, _rebound(found, copies)) for key, found in functions.items())
        if parametrize.is_parametrized(module):  # its class is its own, and changes with it
            kind = type(module)
            module.__class__ = type(kind.__name__, kind.__bases__, dict(vars(kind)))
    return result
