"""Runs LLVM: parse, optimise, emit.

Options are process-wide, and Numba may share the process, so we set only one, which is harmless.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ptxjit.lowering.common.code import Module
from ptxjit.lowering.common.signed_zeros import keep_signs_of_zeros

P = ParamSpec("P")
T = TypeVar("T")

# Target machines and libdevice's context are shared between compiles.
lock = threading.RLock()


@functools.cache
def binding() -> Any:
    """`llvmlite.binding`, which takes a tenth of a second to load, so not at import."""
    import llvmlite.binding

    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    # LLVM's search for loops that compute a CRC takes exponential time over a chain of selects.
    llvmlite.binding.set_option("", "--disable-loop-idiom-hashrecognize")
    return llvmlite.binding


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that calls LLVM: holds `lock`, and leaves llvmlite's own lock as it was.

    llvmlite takes and releases that in Python, so Ctrl-C can leave it held, and then LLVM would
    hang in every other thread.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            theirs = binding().ffi.lib._lock._lock
            was_held = theirs._is_owned()
            try:
                return function(*args, **kwargs)
            finally:
                while theirs._is_owned() and not was_held:
                    theirs.release()

    return call


@exclusive
def machine_code(module: Module, optimise: bool) -> bytes:
    """PTX or an object file."""
    parsed, machine = _optimised(module, optimise)
    with parsed:
        return module.target.emit(machine, parsed)


@exclusive
def optimised_text(module: Module, optimise: bool) -> str:
    with _optimised(module, optimise)[0] as parsed:
        return str(parsed)


def _optimised(module: Module, optimise: bool) -> tuple[Any, Any]:
    """LLVM's module, and the target machine for it."""
    llvm, text = binding(), module.target.link(module)
    machine = module.target.machine(module)
    header = f'target datalayout = "{machine.target_data}"\ntarget triple = "{machine.triple}"\n'
    parsed = llvm.parse_assembly(header + text, llvm.create_context())
    parsed.verify()
    if module.is_settled:
        _run(parsed, machine, 0, llvm.PassBuilder.getModulePassManager)  # It inlines libdevice.
        for function in parsed.functions:
            if not function.is_declaration:
                _run(function, machine, 1, llvm.PassBuilder.getFunctionPassManager)
        _run(parsed, machine, 1, _dropping_unused_globals)
    else:
        level, has_vectors = 3 if optimise else 1, module.target.name == "cpu"
        _run(parsed, machine, level, llvm.PassBuilder.getModulePassManager, has_vectors)
    return _with_zeros_kept(parsed) if " = fcmp " in text else parsed, machine


def _with_zeros_kept(parsed: Any) -> Any:
    text = str(parsed)
    mended = keep_signs_of_zeros(text)
    if mended == text:
        return parsed
    parsed.close()
    return binding().parse_assembly(mended, binding().create_context())


def _dropping_unused_globals(builder: Any) -> Any:
    manager = binding().create_new_module_pass_manager()
    manager.add_global_dead_code_eliminate_pass()
    return manager


def _run(
    code: Any, machine: Any, level: int, make_manager: Callable[[Any], Any], vectorise: bool = False
) -> None:
    """Runs passes on a module or a function. In llvmlite, a builder serves only one run."""
    llvm = binding()
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    if not vectorise:  # A GPU's thread has no vector unit, so it would only take time.
        tuning.loop_vectorization = tuning.loop_interleaving = False
    with llvm.create_pass_builder(machine, tuning) as builder:
        manager = make_manager(builder)
        try:
            manager.run(code, builder)
        finally:
            # `close()` would free nothing: in llvmlite, an empty `_dispose` hides this one.
            llvm.NewPassManager._dispose(manager)
            manager.detach()
