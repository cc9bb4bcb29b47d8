"""The one loop that runs steps, which it reads as `runtime/steps.py` makes them.

The arrays may be windows on longer signals. Each launch then gets the problem moved to match.
"""

from ..problem import Problem
from .interpreter import (
    answer,
    call_python,
    external,
    fail_for_memory,
    has_failed,
    no_failure,
    release_gil,
    take_gil,
    words_on_stack,
)
from .language import address_of, as_ints, ceil_div, inline, kernel, recast
from .launch import (
    BYTES_CONTENT,
    DEFAULT_FLOAT_MODE,
    OUT_FIRST,
    OUT_STEP,
    OUTPUTS,
    as_launch,
    run_launch,
    size_problem,
    swap_float_mode,
)
from .launch_records import (
    DATA,
    MARKS_AT,
    NDIM,
    OBJECT_HEADER,
    PROBLEM_FROM,
    PROBLEM_WORDS,
    SHAPE,
    SHAPE_AT,
    SINCE_WATCHED,
    STRIDES,
    STRIDES_AT,
    VIEW_WORDS,
    X_AT,
    Y_AT,
)
from .records import CELL, Ints, Operands
from .vectors import Int, Pointer

TUPLE_SIZE, TUPLE_ITEMS = OBJECT_HEADER, tuple.__basicsize__ // 8
MOST_OPERANDS = 12
FIRST_OWN = Operands._fields.index("y") + 1  # the first operand that a step brings with it
MARKS = Operands._fields.index("marks")
BATCH, GROUPS, STRIDE, PAD_LEFT, INTERLEAVE, OUT_SHIFT = map(
    Problem._fields.index, ("batch", "groups", "stride", "pad_left", "interleave", "out_shift")
)

zeroed_memory, free_memory = external("PyMem_RawCalloc"), external("PyMem_RawFree")
room_for_operands, room_for_view = words_on_stack(MOST_OPERANDS), words_on_stack(VIEW_WORDS)
room_for_frame = words_on_stack(PROBLEM_FROM + PROBLEM_WORDS)


@inline
def as_operands(words: Pointer) -> Operands:
    return recast(words)  # type: ignore[return-value]


@inline
def start_view(view: Pointer, data: Int) -> None:
    """Make `view` pass for an array. Its shape and strides are still to be filled in."""
    view[DATA], view[NDIM] = data, 3
    view[SHAPE_AT], view[STRIDES_AT] = address_of(view + SHAPE), address_of(view + STRIDES)


@kernel
def move_problem(p: Ints, a: Operands, x_first: int, y_first: int) -> None:
    """Change a problem to suit arrays that start so far into the ones that it was planned for."""
    last_phase = p[OUT_FIRST] + (p[INTERLEAVE] - 1) * p[OUT_SHIFT]
    skipped = ceil_div(y_first - last_phase, p[OUT_STEP])
    p[OUT_FIRST] += skipped * p[OUT_STEP] - y_first
    p[PAD_LEFT] += x_first - skipped * p[STRIDE]
    p[BATCH], p[OUTPUTS] = a.y.shape[0], ceil_div(a.y.shape[2] - p[OUT_FIRST], p[OUT_STEP])


@kernel
def renew_marks(marks: Ints, p: Ints, failure: Ints) -> None:
    """They are not in the workspace, which a call from Python in between could overwrite."""
    cells = ceil_div(p[OUTPUTS], CELL)
    free_memory(marks[DATA])
    start_view(marks, zeroed_memory(p[BATCH] * p[GROUPS], cells))
    marks[SHAPE], marks[SHAPE + 1], marks[SHAPE + 2] = p[BATCH], p[GROUPS], cells
    marks[STRIDES], marks[STRIDES + 1], marks[STRIDES + 2] = p[GROUPS] * cells, cells, 1
    if not marks[DATA]:
        fail_for_memory(failure)


@kernel
def run_steps(steps: Ints, arrays: Operands, firsts: Ints, team: Ints, failure: Ints) -> None:
    """`arrays` is the workspace, `x` and `y`. `firsts` is null, or is for `move_problem`."""
    operands, marks, frame = room_for_operands(), room_for_view(), room_for_frame()
    problem, marked = frame + PROBLEM_FROM, 0
    for i in range(FIRST_OWN):
        operands[i] = as_ints(arrays)[i]
    marks[DATA] = 0

    for index in range(steps[TUPLE_SIZE]):
        step = as_ints(steps[TUPLE_ITEMS + index])
        launch, own = as_launch(step[TUPLE_ITEMS] + BYTES_CONTENT), step + (TUPLE_ITEMS + 1)
        if has_failed(failure) or (launch.only_if_marked and not marked):
            continue
        size_problem(launch, arrays, problem)
        if address_of(firsts):
            move_problem(problem, arrays, firsts[0], firsts[1])
        if launch.new_marks:
            renew_marks(marks, problem, failure)
            marked = 0
        if launch.task:
            for i in range(step[TUPLE_SIZE] - 1):
                operands[FIRST_OWN + i] = own[i]
            operands[MARKS] = address_of(marks)
            marked |= run_launch(launch, problem, as_operands(operands), team, failure)
        else:
            frame[X_AT], frame[Y_AT] = address_of(arrays.x), address_of(arrays.y)
            frame[MARKS_AT] = address_of(marks)
            call_python(own[0], address_of(frame), failure)
    if marks[DATA]:
        free_memory(marks[DATA])


@kernel
def enter(description: int, arrays: Operands, count: int) -> int:
    """As `launch.enter`, but the argument after `y` is the steps."""
    team, failure = as_ints(arrays.workspace.data), no_failure()
    state = release_gil() if as_launch(description + BYTES_CONTENT).release_gil else 0
    mode = swap_float_mode(DEFAULT_FLOAT_MODE)
    team[SINCE_WATCHED] = 0
    run_steps(as_ints(as_ints(arrays)[FIRST_OWN]), arrays, as_ints(0), team, failure)
    swap_float_mode(mode)
    if state:
        take_gil(state)
    return answer(0, failure)
