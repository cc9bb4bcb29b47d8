"""Turn one kernel into object code. All use of numba's and llvmlite's compiler internals is here.

numba types and lowers the kernel; LLVM then optimises it once, for the chosen instruction set.
`numba.cfunc` would optimise it twice and generate code for the host first, at several times the
cost, and could not compile for another instruction set.
"""

import gc
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba.core import (
    compiler,
    compiler_lock,
    cpu,
    funcdesc,
    lowering,
    typed_passes,
    types,
    typing,
    untyped_passes,
)
from numba.core.compiler_machinery import PassManager

from ..kernels.language import hints
from ..kernels.records import SYMBOL_PREFIX
from ..kernels.vectors import I32, I64, target
from ..machine import Isa, is_checked, runnable_isas

# Anything else that a kernel leaves undefined would be numba's, and absent when it is loaded.
EXTERNAL = (SYMBOL_PREFIX, "Py", "memmove", "sched_yield", "sin", "cos", "pow")
PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.GenericRewrites,
    typed_passes.NopythonTypeInference,
    typed_passes.IRLegalization,
)


class _Typing(typing.Context):
    """Knows only Python's built-ins, and remembers each call that it has resolved.

    numba's own context tries NumPy's rules too, and anew at every operator.
    """

    def load_additional_registries(self) -> None:
        return

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return super().resolve_function_type(function, arguments, keywords)
        return self._resolved(function, tuple(arguments), target.itemsize)

    @cache  # noqa: B019 - there is one context
    def _resolved(self, function: Any, arguments: Any, itemsize: int) -> Any:
        return super().resolve_function_type(function, arguments, {})


@cache
def _context() -> Any:
    return cpu.CPUContext(_Typing())


class _Pipeline(compiler.CompilerBase):
    """Stops after type inference, and leaves out the passes for features that kernels lack."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("autoconv")
        for step in PASSES:
            manager.add_pass(step, step.name())
        manager.finalize()
        return [manager]


class _Lowering(lowering.Lower):
    def lower_inst(self, statement: Any) -> None:
        target.place = statement.loc
        super().lower_inst(statement)


def _lower(function: Callable[..., Any], symbol: str) -> Any:
    """An LLVM module that exports `function` as `symbol`, with C's calling convention."""
    parameters, result = hints(function)
    flags = compiler.Flags()
    flags.nrt, flags.error_model = False, "numpy"
    flags.fastmath = cpu.FastMathOptions({"contract"})
    pipeline = _Pipeline(_context().typing_context, _context(), None, parameters, result, flags, {})
    state = pipeline.state
    state.cr = state  # what a pipeline returns
    with compiler.ConfigStack().enter(flags):
        pipeline.compile_extra(function)
        context = state.targetctx
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir, state.typemap, result, state.calltypes, context.mangler, False, False, ()
        )
        library = context.codegen().create_library(symbol)
        with context.push_code_library(library):
            lower = _Lowering(context, library, description, state.func_ir, state.metadata)
            lower.lower_normal_function(description)

    returned = I64 if result is types.none else context.get_value_type(result)
    kind = ir.FunctionType(
        returned, [context.get_value_type(parameter) for parameter in parameters]
    )
    wrapper = ir.Function(lower.module, kind, symbol)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    _, value = context.call_conv.call_function(
        builder, lower.function, result, parameters, wrapper.args
    )
    builder.ret(I64(0) if result is types.none else value)
    lower.function.attributes.add("alwaysinline")
    # Call other objects through the offset table: the loader reserves no room for lazy stubs.
    lower.module.add_named_metadata("llvm.module.flags", [I32(7), "RtLibUseGOT", I32(1)])
    for declared in lower.module.functions:
        if declared.is_declaration and not declared.name.startswith("llvm."):
            declared.attributes.add("nonlazybind")
    return lower.module


@cache
def _target_machine(isa: Isa) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    native = isa.name in runnable_isas()
    triple = binding.get_process_triple() if native else f"{isa.architecture}-unknown-linux-gnu"
    features = ",".join(f"+{feature}" for feature in isa.features)
    if isa.architecture == "x86_64":
        features += ",-slow-unaligned-mem-16,-slow-unaligned-mem-32,+fast-variable-perlane-shuffle"
    return binding.Target.from_triple(triple).create_target_machine(
        features=features, opt=2, reloc="pic", codemodel="small"
    )


def optimised_module(
    name: str, variant: tuple[Any, ...], itemsize: int, isa: Isa, symbol: str
) -> Any:
    module_name, function_name = name.split(".")
    source = importlib.import_module(f"..kernels.{module_name}", __package__)
    with compiler_lock.global_compiler_lock:
        target.isa, target.itemsize, target.checked = isa, itemsize, is_checked()
        function = getattr(source, function_name)
        lowered = _lower(function(*variant) if variant else function, symbol)
    machine = _target_machine(isa)
    lowered.triple, lowered.data_layout = machine.triple, str(machine.target_data)
    module = binding.parse_assembly(str(lowered))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    # Kernels are vectorised and unrolled by hand; more of either only costs compile time.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


@contextmanager
def _without_collecting() -> Iterator[None]:
    """numba makes so many objects that Python would search the whole program for garbage, often."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def compile_kernel(
    name: str, variant: tuple[Any, ...], itemsize: int, isa: Isa, symbol: str
) -> tuple[bytes, list[str]]:
    """The object code of a kernel, and the symbols that it needs."""
    module = optimised_module(name, variant, itemsize, isa, symbol)
    declared = [v.name for v in (*module.functions, *module.global_variables) if v.is_declaration]
    needs = [needed for needed in declared if not needed.startswith("llvm.")]
    if foreign := [needed for needed in needs if not needed.startswith(EXTERNAL)]:
        raise RuntimeError(f"kernel {name} refers to {foreign}, which cannot be linked")
    return _target_machine(isa).emit_object(module), needs
