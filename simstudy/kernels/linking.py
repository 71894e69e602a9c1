"""Linking helpers into kernels, so that each kernel is optimised as a whole and runs only its own code.

Left to itself, numba optimises every helper and makes machine code for it, and does both again for the copy
that it links into each caller. That is slow. Worse, a kernel then calls whichever copy the process loaded
first, and the copies can round differently. Results would depend on whether a kernel was compiled in this
process or came from the cache.
"""

import gc
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys


class _Library(JITCodeLibrary):
    def add_ir_module(self, ir_module: Any) -> None:
        """Start each function's stack on a cache line.

        Otherwise vectors saved there straddle lines or pages, and a kernel's speed varies by half between
        processes, with the address at which their stacks happen to begin.
        """
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.alignstack = 64
                set.add(function.attributes, '"stackrealign"')  # llvmlite's own `add` does not know it
        super().add_ir_module(ir_module)


class _HelperLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Set the code aside for callers to link, and leave none to be turned into machine code."""
        for function in self.get_defined_functions():
            if function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr
        self._shared_module = self._final_module.clone()
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        """Make the helpers private to this kernel. Their names start with _Z, unlike numba's C routines."""
        for function in self.get_defined_functions():
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_Z"):
                function.linkage = llvm.Linkage.internal
        self._optimize_whole()

    def _optimize_whole(self) -> None:
        super()._optimize_final_module()


class _PlainLibrary(_KernelLibrary):
    def _optimize_whole(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _ModularLibrary(_KernelLibrary):
    def _optimize_whole(self) -> None:
        for function in self.get_defined_functions():
            is_our_helper = function.linkage == llvm.Linkage.internal and function.name.startswith(
                "_ZN8simstudy"
            )
            if is_our_helper and not any(b"alwaysinline" in attributes for attributes in function.attributes):
                function.add_function_attribute("noinline")
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class Pipeline(Compiler):
    """numba's compiler, with the libraries above. A helper is a function that Python cannot call."""

    kernel_library = _KernelLibrary

    def compile_extra(self, func: Any) -> Any:
        kind = _HelperLibrary if self.state.flags.no_cpython_wrapper else self.kernel_library
        self.state.library = kind(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # searching numba's many small objects for cycles would take a tenth of the time
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


class PlainPipeline(Pipeline):
    """The same, but LLVM neither unrolls nor vectorises the kernel's loops."""

    kernel_library = _PlainLibrary


class ModularPipeline(Pipeline):
    """The same, but only the helpers that ask for it are inlined."""

    kernel_library = _ModularLibrary


class Helper(CPUDispatcher):
    """A function for kernels to call. numba would compile a plain one anew for each constant argument."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


class _Serialiser(CompileResultCacheImpl):
    """numba's way of saving compiled code, without its search for a folder beside the source file."""

    def __init__(self, function: Any, folder: Path) -> None:
        self._lineno = function.__code__.co_firstlineno
        self._locator = SimpleNamespace(
            ensure_cache_path=partial(folder.mkdir, parents=True, exist_ok=True),
            _py_file=function.__code__.co_filename,
        )


class KernelCache(FunctionCache):
    """numba's disk cache, with an entry found by the function's name alone.

    numba's own would drop the entry whenever the source file was saved, and miss edits to other files.
    """

    def __init__(self, function: Any, folder: Path) -> None:
        self._name, self._py_func, self._cache_path = function.__qualname__, function, str(folder)
        self._impl = _Serialiser(function, folder)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._name, source_stamp=None)
        self.enable()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load without first importing all that compiling needs, which takes a fifth of a second."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)
        return None
