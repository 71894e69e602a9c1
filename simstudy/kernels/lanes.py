"""Sixteen replicates at a time: a number type for kernels, whose arithmetic compiles to vector instructions.

A kernel written with it reads like the formula for one replicate, and is vectorised by construction. A
*pack* is an array (rows, columns, 16) that holds one matrix for each of 16 replicates. In a kernel,

- `view(pack)` is that matrix, and `local(size)` is a square one with `len(size)` rows, which lives
  on the stack and so must not be returned;
- `matrix[i, j]` is a `Lanes` value, which has + - * /, `abs` and `sqrt`, and mixes with floats;
- `lane(matrix, i, j, which)` and `set_lane(matrix, i, j, which, value)` reach one of the 16 floats;
- `total(a)` is the sum of a value's 16 floats, and `splat(x)` 16 copies of a float;
- `a > b` is an integer with one bit for each replicate, and `where(bits, a, b)` chooses by it.

The 16 may as well be different tests of one sample, or consecutive observations.

LLVM splits each vector into as many of the processor's as it takes. Two or more hide each other's latency.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numba.extending as ext
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global

WIDTH = 16
MASK = f"uint{WIDTH}"
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ENTRY = ir.ArrayType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_INDEX = ir.IntType(64)


def empty(*shape: int) -> np.ndarray:
    """An array (*shape, 16) that starts on a cache line, so that no vector straddles two."""
    size = prod(shape) * WIDTH
    memory = np.empty(size + WIDTH)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size].reshape(*shape, WIDTH)


def pack(matrices: np.ndarray) -> np.ndarray:
    """From (replicates, n, n) to (packs, n, n, 16). The last matrix fills the spare lanes.

    >>> pack(np.ones((20, 3, 3))).shape
    (2, 3, 3, 16)
    """
    (whole, rest), shape = divmod(len(matrices), WIDTH), matrices.shape[1:]
    packs = empty(whole + bool(rest), *shape)
    by_lane = np.moveaxis(packs, -1, 1)
    by_lane[:whole] = matrices[: whole * WIDTH].reshape(whole, WIDTH, *shape)
    if rest:
        by_lane[whole] = matrices[np.minimum(whole * WIDTH + np.arange(WIDTH), len(matrices) - 1)]
    return packs


def unpack(packs: np.ndarray, size: int) -> np.ndarray:
    """The first `size` matrices, as (size, n, n)."""
    return np.ascontiguousarray(np.moveaxis(packs, -1, 1)).reshape(-1, *packs.shape[1:-1])[:size]


class _Lanes(types.Type):
    pass


class _Matrix(types.Type):
    pass


LANES, MATRIX = _Lanes("Lanes"), _Matrix("LanesMatrix")
_POINTER_AND_STRIDE = ir.LiteralStructType([ir.PointerType(), _INDEX])
ext.register_model(_Lanes)(lambda manager, kind: ext.models.PrimitiveModel(manager, kind, _VECTOR))
ext.register_model(_Matrix)(
    lambda manager, kind: ext.models.PrimitiveModel(manager, kind, _POINTER_AND_STRIDE)
)


def _define(function: Any, result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], None]:
    """Teach numba one signature of a function. The decorated function emits its instructions."""

    def register(emit: Callable[..., Any]) -> None:
        def fits(given: Any, wanted: Any) -> bool:
            if isinstance(wanted, type):
                return isinstance(given, wanted)
            return given == wanted or (wanted is LANES and isinstance(given, types.Number))

        class Template(AbstractTemplate):
            def generic(self, given: Any, keywords: Any) -> Any:
                ours = function in _OWN or LANES in given or MATRIX in given
                if ours and len(given) == len(arguments) and all(map(fits, given, arguments)):
                    return result(
                        *(g if isinstance(w, type) else w for g, w in zip(given, arguments, strict=True))
                    )
                return None

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *values, context=context, kinds=signature.args)

        infer_global(function)(Template)
        ext.lower_builtin(function, *arguments)(lower)

    return register


def _stub(name: str) -> Any:
    def stub(*arguments: Any) -> Any:
        raise TypeError(f"{name} works only inside a kernel")

    stub.__name__ = stub.__qualname__ = name
    return stub


_OWN = view, local, lane, set_lane, splat, sqrt, where, total = tuple(
    map(_stub, ["view", "local", "lane", "set_lane", "splat", "sqrt", "where", "total"])
)


@ext.lower_cast(types.Number, LANES)
def _broadcast(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    zero = ir.IntType(32)(0)
    single = builder.insert_element(
        _VECTOR(ir.Undefined), context.cast(builder, value, source, types.float64), zero
    )
    return builder.shuffle_vector(single, single, ir.VectorType(zero.type, WIDTH)(None))


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, *values, **_: getattr(builder, name)(*values, flags=["contract"])


def _intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any, **_: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f64"), [value]
        )

    return emit


for _name, _opcode in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operator, LANES, LANES, LANES)(_instruction(_opcode))
_define(operator.neg, LANES, LANES)(_instruction("fneg"))
_define(abs, LANES, LANES)(_intrinsic("fabs"))
_define(sqrt, LANES, LANES)(_intrinsic("sqrt"))
_define(splat, LANES, LANES)(lambda builder, value, **_: value)


@_define(total, types.float64, LANES)
def _total(builder: Any, value: Any, **_: Any) -> Any:
    """Add the upper half to the lower until one float is left: the same order on every processor."""
    while half := value.type.count // 2:
        picks = (ir.VectorType(ir.IntType(32), half)(list(range(at, at + half))) for at in (0, half))
        value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
    return builder.extract_element(value, _INDEX(0))


@_define(operator.gt, getattr(types, MASK), LANES, LANES)
def _greater(builder: Any, a: Any, b: Any, **_: Any) -> Any:
    return builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(WIDTH))


@_define(where, LANES, getattr(types, MASK), LANES, LANES)
def _where(builder: Any, bits: Any, a: Any, b: Any, **_: Any) -> Any:
    return builder.select(builder.bitcast(bits, _BITS), a, b)


def _matrix(builder: Any, data: Any, stride: Any) -> Any:
    started = builder.insert_value(
        _POINTER_AND_STRIDE(ir.Undefined), builder.bitcast(data, ir.PointerType()), 0
    )
    return builder.insert_value(started, stride, 1)


@_define(view, MATRIX, types.Array)
def _view(builder: Any, array: Any, **_: Any) -> Any:
    data, columns = builder.extract_value(array, 4), builder.extract_value(array, [5, 1])  # numba's fields
    return _matrix(builder, data, columns)


@_define(local, MATRIX, types.UniTuple)
def _local(builder: Any, size: Any, *, kinds: Any, **_: Any) -> Any:
    rows = len(kinds[0])
    return _matrix(builder, cgutils.alloca_once(builder, ir.ArrayType(_VECTOR, rows * rows)), _INDEX(rows))


def _address(builder: Any, matrix: Any, indices: Any, context: Any, kinds: Any) -> Any:
    """The address of entry (i, j), or of one of its floats if there is a third index."""
    i, j, *which = (context.cast(builder, *pair, types.int64) for pair in zip(indices, kinds, strict=True))
    offset = builder.add(builder.mul(i, builder.extract_value(matrix, 1)), j)
    return builder.gep(builder.extract_value(matrix, 0), [offset, *which], inbounds=True, source_etype=_ENTRY)


@_define(operator.getitem, LANES, MATRIX, types.BaseTuple)
def _load(builder: Any, matrix: Any, index: Any, *, context: Any, kinds: Any) -> Any:
    address = _address(builder, matrix, cgutils.unpack_tuple(builder, index), context, kinds[1])
    return builder.load(address, align=8, typ=_VECTOR)


@_define(operator.setitem, types.none, MATRIX, types.BaseTuple, LANES)
def _store(builder: Any, matrix: Any, index: Any, value: Any, *, context: Any, kinds: Any) -> Any:
    address = _address(builder, matrix, cgutils.unpack_tuple(builder, index), context, kinds[1])
    builder.store(value, address, align=8)
    return context.get_dummy_value()


@_define(lane, types.float64, MATRIX, *[types.Integer] * 3)
def _load_lane(builder: Any, matrix: Any, *indices: Any, context: Any, kinds: Any) -> Any:
    return builder.load(_address(builder, matrix, indices, context, kinds[1:]), typ=ir.DoubleType())


@_define(set_lane, types.none, MATRIX, *[types.Integer] * 3, types.float64)
def _store_lane(builder: Any, matrix: Any, *rest: Any, context: Any, kinds: Any) -> Any:
    address = _address(builder, matrix, rest[:3], context, kinds[1:4])
    builder.store(rest[3], address)
    return context.get_dummy_value()
