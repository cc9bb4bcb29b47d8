"""Child processes, for whatever could crash, hang, or depend on how a process starts."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE = 240  # seconds; only a hang takes this long, even on a loaded machine
AUTOCONV = [sys.executable, "-m", "autoconv"]


def calling(function, *arguments):
    """The command that calls a test module's function, with literals, in a new interpreter."""
    module, name = function.__module__, function.__name__
    statements = [
        "import signal, sys",
        # A test run that a shell put in the background would pass on that it ignores Ctrl-C.
        "signal.signal(signal.SIGINT, signal.default_int_handler)",
        f"sys.path.insert(0, {str(Path(__file__).parent)!r})",
        f"import {module}",
        f"{module}.{name}(*{arguments!r})",
    ]
    return [sys.executable, "-X", "faulthandler", "-c", "; ".join(statements)]


@contextmanager
def started(command, **environment):
    """A running command. Neither it nor its children outlive the block."""
    with subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, status=0):
    """Wait for a process to end with `status`."""
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, f"status {process.returncode}\n{out[-500:]}\n{err}"
    return subprocess.CompletedProcess(process.args, status, out, err)


def run(command, status=0, **environment):
    with started(command, **environment) as process:
        return finish(process, status)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
