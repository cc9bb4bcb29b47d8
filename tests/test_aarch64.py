"""Every kernel compiles for AArch64 with NEON, whatever the host is."""

from pathlib import Path

from processes import calling, run

import autoconv
from autoconv import machine
from autoconv.runtime import linker
from autoconv.tuning.run import compile_everything

ELF_AARCH64 = (183).to_bytes(2, "little")
MACH_O_ARM64 = bytes.fromhex("cffaedfe0c000001")


def compile_for_neon(itemsize):
    """In a new process, where planning still has to ask for each kernel."""
    from autoconv.runtime.compiler import compile_kernel

    neon, link = machine.ISAS["neon"], linker._link
    kernels = {("register_tile.band", itemsize, (rows,)) for rows in range(1, neon.tile_rows + 1)}

    def noting(name, size, variant, symbol):
        kernels.add((name, size, variant))
        return link(name, size, variant, symbol)

    linker._link = noting
    list(compile_everything())
    for name, size, variant in kernels:
        if size == itemsize:
            code, _ = compile_kernel(name, variant, size, neon, "kernel")
            assert code[18:20] == ELF_AARCH64 or code.startswith(MACH_O_ARM64)
            print(name)


def test_kernels_compile_for_neon(dtype):
    compiled = set(run(calling(compile_for_neon, dtype.itemsize)).stdout.split())
    sources = Path(autoconv.__file__).parent.glob("kernels/*.py")
    tasks = {f"{path.stem}.task" for path in sources if "\ndef task(" in path.read_text()}
    tasks.remove("integers.task" if dtype.itemsize == 4 else "runs.task")  # which have one width
    assert tasks and tasks <= compiled
