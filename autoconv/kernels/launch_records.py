"""What Python and `launch.py` agree on: a launch's description, a workspace and the pool."""

from typing import NamedTuple

from ..problem import Problem
from .records import Array, Function


class Launch(NamedTuple):
    """Which tasks to run, and how. The Problem and then the job follow it in memory."""

    task: Function  # 0 for a step that calls Python
    only_if_marked: int = 0  # as a step, it is skipped unless one before it returned 1
    new_marks: int = 0  # as a step, it starts with none
    runner: Function = 0  # for several threads
    tasks: int = 0
    at_once: int = 0  # tasks in a part; Ctrl-C is noticed between parts
    cycles: int = 0  # of a part
    threads: int = 1
    scratch_start: int = 0  # bytes into the workspace
    scratch_bytes: int = 0  # for each thread
    release_gil: int = 0


PROBLEM_WORDS = len(Problem._fields) - 1
CYCLES_UNWATCHED = 200_000_000  # that may pass before Ctrl-C is looked for

# A workspace opens with words that describe the team, then has a task counter for each thread.
# Then comes each thread's scratch memory.
POOL, OPENMP, OPENMP_THREADS = INHERITED = range(3)  # by a workspace for launches inside a task
LAUNCH, PROBLEM, OPERANDS, JOINED, RESULT, FAILURE, SINCE_WATCHED = range(3, 10)
SLOT = 16  # words between things that different threads write

# A pool opens with these words, then has a slot for each worker.
BUSY, WORKERS = range(2)
STATE, WAKE_LOCK, TEAM, RANK = range(4)
IDLE, ASLEEP, INVITED, WORKING = range(4)

# A view passes for a NumPy array of three axes, and is followed by its own shape and strides.
OBJECT_HEADER = object.__basicsize__ // 8
DATA, NDIM, SHAPE_AT, STRIDES_AT, SHAPE = (OBJECT_HEADER + i for i in range(len(Array._fields) + 1))
STRIDES, VIEW_WORDS = SHAPE + 3, SHAPE + 6

# What a step in Python is given: the addresses of two arrays and of the marks, then the Problem.
X_AT, Y_AT, MARKS_AT, PROBLEM_FROM = range(4)
