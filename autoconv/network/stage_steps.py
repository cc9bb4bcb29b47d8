"""The steps that compute each kind of stage."""

import threading
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import count, product
from typing import Any

import numpy as np

from .. import calls, machine
from ..kernels import network_records as records
from ..kernels.network_records import ElementwiseJob, GatherJob, Instruction, ReductionJob
from ..problem import FLOAT32, FLOAT64, INT64, Problem, ceil_div, round_up
from ..reductions.integers import exact_sum, narrowed
from ..runtime import linker
from ..runtime.launcher import describe_launch, tasks_wanted
from ..runtime.memory import aligned_empty
from ..runtime.steps import Frame, Steps, call_step, describe_call
from ..specification import Layer, variant
from ..strategies.base import Weights, evenly
from .arithmetic import SAME_NAME
from .choices import Layouts
from .graph import ALL_OF_TIME, REDUCTIONS, Node, View
from .stages import Stage

OTHER_OPERATIONS = "copy", "power", "where", "where_positive", "leaky", "scaled_maximum"
# For one number; the rest of the elementwise operations are simple.
CYCLES = {"power": 3.0, "divide": 0.3, "sqrt": 0.4}
CYCLES |= dict.fromkeys(
    ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf", "expit"), 0.45
)
SIMPLE_CYCLES, PORT_CYCLES = 0.06, 0.12
TURNED_WIDTH = 64  # of a block that is transposed, which leaves it rows enough for vectors
LONGEST_VECTOR = 16  # elements

overflows = threading.local()  # of integers, which a layer's stream raises once its state is whole


def all_kernels() -> Iterator[tuple[str, ...]]:
    """The name and variant of each that a network may need for either float, but its layers'."""
    for name in *SAME_NAME, *OTHER_OPERATIONS:
        yield "operations.operation", name
    for factory, kind in product(("summariser", "merger"), REDUCTIONS):
        yield f"statistics.{factory}", kind
    yield from (("pooling.combiner", kind) for kind in ("max", "avg"))
    tasks = "elementwise.task gather.task gather.cast_task statistics.task pooling.pool_task"
    yield from ((task,) for task in tasks.split())


def cycles_of(stage: Stage, p: Problem) -> float:
    """On one thread, for any stage but a layer."""
    node = stage.last
    if node.operation == "pool":
        return node.setting.cycles(p)
    if node.operation in REDUCTIONS:
        return 2 * PORT_CYCLES * p.batch * stage.reads[0].channels * p.length
    each = sum(CYCLES.get(node.operation, SIMPLE_CYCLES) for node in stage.nodes)
    ports = len(stage.reads) + len(stage.writes) if node.is_elementwise else 2
    return p.results * (each + PORT_CYCLES * ports)


def _instructions(stage: Stage) -> tuple[list[Instruction], list[Node], int]:
    """With the scalars that they use, and the number of operands. A register is used again as
    soon as its last reader is done, so that few fill the cache."""
    views = [view for node in stage.nodes for view in node.reads]
    scalars = list(dict.fromkeys(view.node for view in views if view.node.is_scalar))
    fixed: list[View | Node] = [*stage.reads, *stage.writes, *scalars]
    numbers, fresh, free = {key: n for n, key in enumerate(fixed)}, count(len(fixed)), list[int]()
    last_reader = {view.node: node for node in stage.nodes for view in node.reads}
    instructions = []
    for node in stage.nodes:
        operands = [numbers[view if view in numbers else view.node] for view in node.reads]
        done = {
            n
            for n, view in zip(operands, node.reads, strict=True)
            if last_reader[view.node] is node
        }
        free += [number for number in done if number >= len(fixed)]
        if node not in numbers:
            numbers[node] = free.pop() if free else next(fresh)
        function = linker.address("operations.operation", node.dtype.itemsize, node.operation)
        instructions.append(Instruction(function, numbers[node], *[*operands, 0, 0][:3]))
    return instructions, scalars, next(fresh)


def _elementwise_job(stage: Stage, layouts: Layouts, tasks: int) -> tuple[ElementwiseJob, int]:
    instructions, scalars, operands = _instructions(stage)
    dtype, own = stage.last.dtype, layouts[stage.writes[-1]]
    lanes, block = (
        machine.isa().lanes(dtype.itemsize),
        machine.profile().elementwise_block // dtype.itemsize,
    )
    vectors = aligned_empty(lanes * len(scalars), dtype).reshape(-1, lanes)
    vectors[:] = np.reshape([node.setting.item() for node in scalars], (-1, 1))

    ports = [*(view.node for view in stage.reads if view.moves and view.step), *stage.writes]
    turns = any(layouts.get(n, False) != own and n.channels > 1 and n.length != 1 for n in ports)
    along_channels = own or stage.length == 1
    widest = TURNED_WIDTH if turns else block
    if turns and not along_channels:
        widest = max(widest, block // stage.last.channels // lanes * lanes)
    blocks_at = round_up(2 * records.OPERAND_WORDS * operands, LONGEST_VECTOR)
    job = ElementwiseJob(
        tasks=tasks,
        instructions=np.array(instructions, INT64),
        instruction_count=len(instructions),
        reads=len(stage.reads),
        ports=len(stage.reads) + len(stage.writes),
        scalars=vectors,
        scalar_count=len(scalars),
        operands=operands,
        along_channels=int(along_channels),
        widest=evenly(stage.last.channels, widest, lanes) if along_channels else widest,
        block=block,
        blocks_at=blocks_at,
    )
    return job, blocks_at + block * (operands - len(scalars))


def _reduction_job(stage: Stage, p: Problem, tasks: int, threads: int) -> tuple[ReductionJob, int]:
    node, over_time = stage.last, stage.window == ALL_OF_TIME
    results = 2 if node.operation == "moments" else 1
    groups, width = 0 if over_time else node.channels // results, records.MOST_LINES
    if over_time:  # lines that lie side by side are best read in long rows
        channels, unit = stage.reads[0].channels, LONGEST_VECTOR if p.channels_last_input else 1
        parts = ceil_div(threads if p.channels_last_input else tasks, p.batch)
        width = min(evenly(channels, min(ceil_div(channels, parts), width), unit), width)
        width = width if p.channels_last_input else min(width, LONGEST_VECTOR)
    summarise, merge = (
        linker.address(f"statistics.{factory}", node.dtype.itemsize, node.operation)
        for factory in ("summariser", "merger")
    )
    scratch = (2 * records.LEVELS + records.ROWS_AT_ONCE) * records.MOST_LINES
    return ReductionJob(tasks, summarise, merge, results, groups, width), scratch


def _spread_out(p: Problem, up: int) -> Problem:
    """For a window that is `up` outputs to a sample."""
    return p._replace(interleave=up, out_first=1 - up, out_step=up, out_shift=1)


def _deferring_overflow(function: Callable[..., None]) -> Callable[..., None]:
    def step(*arguments: Any) -> None:
        try:
            function(*arguments)
        except OverflowError:
            overflows.met = True

    return step


@_deferring_overflow
def _in_numpy(frame: Frame, node: Node) -> None:
    """A copy or a sum, in a dtype that kernels do not take."""
    terms = [frame.x(view.node.dtype, later) for later, view in enumerate(node.reads)]
    with np.errstate(all="ignore"):
        frame.y(node.dtype)[...] = narrowed(reduce(exact_sum, terms), node.dtype)


def plain_steps(stage: Stage, p: Problem, layouts: Layouts, threads: int) -> Steps:
    """For any stage but a layer."""
    node, cycles = stage.last, cycles_of(stage, p)
    tasks, scratch = tasks_wanted(cycles, threads), 0
    job: tuple[Any, ...]
    if node.operation == "pool":
        return ((node.setting.launch(p, threads).description,),)
    if node.dtype not in (FLOAT32, FLOAT64):
        return (call_step(describe_call(p), _in_numpy, node),)
    if node.is_elementwise:
        kernel, (job, scratch) = "elementwise.task", _elementwise_job(stage, layouts, tasks)
    elif node.operation in REDUCTIONS:
        kernel, (job, scratch) = "statistics.task", _reduction_job(stage, p, tasks, threads)
    else:
        turns = p.channels_last_input or p.channels_last_output or node.window.up > 1
        run = machine.profile().widest_turned_row if turns else machine.profile().widest_row
        width = min(run // p.dtype.itemsize, round_up(ceil_div(p.length, tasks), LONGEST_VECTOR))
        job, p = GatherJob(tasks, len(stage.reads), width), _spread_out(p, node.window.up)
        kernel = "gather.cast_task" if node.operation == "cast" else "gather.task"
    return ((describe_launch(kernel, p, job, tasks, cycles, threads, scratch),),)


@_deferring_overflow
def _as_call(frame: Frame, node: Node, layer: Layer, weights: Weights, threads: int) -> None:
    """A layer on a window, as the ordinary call that it is."""
    x, y = frame.x(node.reads[0].node.dtype), frame.y(node.dtype)
    p, length, outputs = frame.problem(node.dtype), x.shape[2], y.shape[2]
    if layer.transposed and not length:
        y[...] = 0 if weights.bias is None else weights.bias[:, None]
        return
    if layer.transposed:
        left = layer.span - 1 - p.out_first - p.pad_left * layer.stride
        right = (length - 1) * layer.stride + layer.span - left - outputs
    else:
        left = p.pad_left
        right = (outputs - 1) * layer.stride + layer.span - left - length
    layer = variant(layer, padding=(left, right), mode=node.window.mode, output_padding=0)
    p = p.for_arrays(x, y)
    turned = bool(p.channels_last_input), bool(p.channels_last_output)
    call = calls.call_for(layer, x.shape, x.dtype, True, threads, turned)
    call.compute(x, weights.weight, weights.bias, weights, y)


def layer_steps(node: Node, layer: Layer, p: Problem, strategy: str | None, threads: int) -> Steps:
    """A plan that works in Python is one step. So is any for a dtype that has no `strategy`."""
    weights = node.setting[1]
    if strategy:
        plan = calls.plan_in_steps(layer, p, strategy, threads)
        if (steps := plan.steps(weights.packed_for(plan))) is not None:
            return steps
    window = Problem(
        p.batch, 1, 1, 1, p.length, p.outputs, 1, node.window.down, out_step=node.window.up
    )
    return (call_step(describe_call(window), _as_call, node, layer, weights, threads),)
