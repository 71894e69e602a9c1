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

# Inlining a helper with more instructions gains nothing, and doubles LLVM's time. Moving fields is free.
_LONGEST_INLINED = 150


class _Library(JITCodeLibrary):
    """The code of one function. Only one that creates arrays needs numba's runtime, and its own passes."""

    creates_arrays = True

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration:
                self._set_attributes(function)
        super().add_ir_module(ir_module)

    def _set_attributes(self, function: Any) -> None:
        """Say whether to inline the function, and start its stack on a cache line.

        Otherwise vectors saved there straddle lines or pages, and a kernel's speed varies by half between
        processes, with the address at which their stacks happen to begin.
        """
        instructions = (each for block in function.blocks for each in block.instructions)
        length = sum(each.opname not in ("insertvalue", "extractvalue") for each in instructions)
        attributes = function.attributes
        attributes.alignstack = 64
        set.add(attributes, '"stackrealign"')  # llvmlite's own `add` does not know it
        if length > _LONGEST_INLINED and "alwaysinline" not in attributes:
            attributes.add("noinline")
            if function.name.startswith("_ZN7cpython"):  # it only unpacks Python's arguments
                attributes.add("optnone")

    def add_linking_library(self, library: Any) -> None:
        if self.creates_arrays or library is not rtsys.library:
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        if self.creates_arrays:
            super()._optimize_functions(module)


class _HelperLibrary(_Library):
    """Code that is only set aside for callers to link. It gets no machine code, and so has no address."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _KernelLibrary(_Library):
    transforms_loops = True

    def _optimize_final_module(self) -> None:
        """Make the helpers private to this kernel. Their names start with _Z, unlike numba's C routines.

        `internal` would leave their names in the machine code, where LLVM's loader offers them to any
        function that is compiled later, though the optimiser may have changed their arguments.
        """
        for function in self.get_defined_functions():
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith("_Z"):
                function.linkage = llvm.Linkage.private
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_unrolling = tuning.loop_vectorization = self.transforms_loops
        tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        if self.creates_arrays:
            passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _PlainLibrary(_KernelLibrary):
    transforms_loops = False


class Pipeline(Compiler):
    """numba's compiler, with the libraries above. A helper is a function that Python cannot call."""

    kernel_library = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        from simstudy.kernels.passes import direct_passes  # slow to import, and needless for cached kernels

        return super().define_pipelines() if self.state.flags.nrt else [direct_passes()]

    def compile_extra(self, func: Any) -> Any:
        kind = _HelperLibrary if self.state.flags.no_cpython_wrapper else self.kernel_library
        self.state.library = library = kind(self.state.targetctx.codegen(), func.__qualname__)
        library.creates_arrays = self.state.flags.nrt
        library.enable_object_caching()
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
