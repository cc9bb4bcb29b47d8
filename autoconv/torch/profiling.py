"""Our convolutions as events in `torch.profiler`."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch._C._profiler import _RecordFunctionFast
from torch.autograd import profiler

from .team import on_torch_threads

_Result = TypeVar("_Result")

OF_OUTPUT, OF_INPUT = "autoconv::conv1d", "autoconv::conv_transpose1d"
OF_WEIGHT, OF_REGION = "autoconv::conv1d_weight", "autoconv::fused"


def run_as_event(
    name: str, operands: tuple[Tensor, ...], function: Callable[..., _Result], *arguments: Any
) -> _Result:
    """`on_torch_threads`, seen by a profiler if one is running. It notes the operands' shapes."""
    if not profiler._is_profiler_enabled:
        return on_torch_threads(function, *arguments)
    with _RecordFunctionFast(name, operands):
        return on_torch_threads(function, *arguments)
