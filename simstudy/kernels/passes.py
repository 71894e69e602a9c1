"""numba's compiler passes, cut down to what a function needs if it creates no arrays.

Such a function may not hold closures, comprehensions or `with`. It needs no record of its variables'
lifetimes, which numba would work out again after each of its passes.
"""

import operator
from functools import cache
from types import BuiltinFunctionType
from typing import Any

from numba import types
from numba.core import typed_passes, untyped_passes
from numba.core.analysis import dead_branch_prune
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions, rename_labels
from numba.core.rewrites import rewrite_registry
from numba.core.ssa import reconstruct_ssa

from simstudy.kernels.lowering import DirectLower


@cache
def _signature(typing: Any, function: Any, arguments: tuple[Any, ...]) -> Any:
    """The form of a built-in function or operator that suits these types. numba tries each form in turn."""
    return typing.resolve_function_type(function, arguments, {})


class _RememberedTypes:
    """numba's typing context, which would search the forms of `+` again for each sum, in each round."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if isinstance(function, BuiltinFunctionType):
            function = self._context._lookup_global(function)
        if isinstance(function, types.Function | str) and not keywords:
            return _signature(self._context, function, tuple(arguments))
        return self._context.resolve_function_type(function, arguments, keywords)

    def resolve_setitem(self, *arguments: Any) -> Any:
        return self.resolve_function_type(operator.setitem, arguments, {})


@register_pass(mutates_CFG=True, analysis_only=False)
class _Typing(FunctionPass):
    """Settle tests such as `x is None` and indices such as `pair[0]`, and find each variable's type."""

    _name = "simstudy_typing"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        dead_branch_prune(code, state.args)
        for kind in rewrite_registry.rewrites["before-inference"]:
            rewrite = kind(state)
            for label in code.blocks:
                while rewrite.match(code, code.blocks[label], None, None):
                    code.blocks[label] = rewrite.apply()
        reconstruct_ssa(code)
        code._definitions = build_definitions(code.blocks)
        state.typemap, state.return_type, state.calltypes, _ = typed_passes.type_inference_stage(
            _RememberedTypes(state.typingctx), state.targetctx, code, state.args, state.return_type
        )
        typed_passes.PreLowerStripPhis()._strip_phi_nodes(code)
        code.blocks = rename_labels(code.blocks)  # so that each value is lowered before its uses
        return True


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name: Any = "simstudy_lowering"
    lowering_class = DirectLower


def direct_passes() -> PassManager:
    """The passes from Python's bytecode to machine code."""
    passes = PassManager("simstudy")
    reading = untyped_passes.TranslateByteCode, untyped_passes.FixupArgs
    for each in (*reading, _Typing, typed_passes.AnnotateTypes, _Lowering, typed_passes.NoPythonBackend):
        passes.add_pass(each)
    passes.finalize()
    return passes
