"""Turning numba's typed code into few LLVM instructions, for functions that create no arrays.

Every later step of compiling takes time in proportion to their number. numba copies each variable, array and
iterator to the stack before it reads a field, and leaves LLVM to undo that. Here loops and indexing, which
are most of a kernel, read their fields directly. All else is left to numba. The meaning is the same, except
that nothing checks a range for a step of zero.
"""

from collections import Counter
from functools import reduce
from types import SimpleNamespace
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir
from numba.core.lowering import Lower
from numba.np.arrayobj import basic_indexing, load_item, store_item

_ARRAY_FIELDS = ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides")


class DirectLower(Lower):
    """numba's lowering, for code in single-assignment form that counts no references."""

    def _find_singly_assigned_variable(self) -> None:
        """These need no place on the stack. numba counts only those that stay within one block."""
        assignments = (each for block in self.blocks.values() for each in block.find_insts(ir.Assign))
        times = Counter(each.target.name for each in assignments)
        self._singly_assigned_vars = {name for name in times if times[name] == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_expr(self, result: Any, expression: Any) -> Any:
        """The steps of a loop over a range, and an array's shape."""
        if expression.op not in ("pair_first", "pair_second", "getiter", "iternext", "getattr"):
            return super().lower_expr(result, expression)
        builder, value = self.builder, self.loadvar(expression.value.name)
        match expression.op, self.typeof(expression.value.name):
            case "pair_first", _:
                return builder.extract_value(value, 0)
            case "pair_second", _:
                return builder.extract_value(value, 1)
            case "getattr", types.Array() if expression.attr == "shape":
                return self._fields(value).shape
            case "getiter", types.RangeType():
                start, stop, step = cgutils.unpack_tuple(builder, value, 3)
                return self._pack(result, cgutils.alloca_once_value(builder, start), stop, step)
            case "iternext", types.RangeIteratorType():
                return self._pack(result, *self._next_in_range(*cgutils.unpack_tuple(builder, value, 3)))
        return super().lower_expr(result, expression)

    def _next_in_range(self, counter: Any, stop: Any, step: Any) -> tuple[Any, Any]:
        """A range's next number, and whether it has one."""
        builder, number = self.builder, self.builder.load(counter)
        builder.store(builder.add(number, step, flags=["nsw"]), counter)
        below = builder.icmp_signed("<", number, stop)
        rising = builder.icmp_signed(">", step, step.type(0))
        return number, builder.select(rising, below, builder.icmp_signed(">", number, stop))

    def _lower_call_normal(self, function: Any, expression: Any, signature: Any) -> Any:
        """`range`, and `len` of an array."""
        called, kind = getattr(function, "typing_key", None), signature.return_type
        if called is range:
            values = self.fold_call_args(function, signature, expression.args, expression.vararg, ())
            zero, one = values[0].type(0), values[0].type(1)
            start, stop, step = [zero, *values, one] if len(values) == 1 else [*values, one][:3]
            return self._pack(kind, start, stop, step)
        if called is len and isinstance(signature.args[0], types.Array):
            return self.builder.extract_value(self._fields(self.loadvar(expression.args[0].name)).shape, 0)
        return super()._lower_call_normal(function, expression, signature)

    def lower_getitem(self, result: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if not self._is_basic(array, index):
            return super().lower_getitem(result, expression, array, index, signature)
        builder, kind = self.builder, signature.return_type
        whole, (data, shape, strides) = self._index(array, index)
        if shape:
            count = reduce(builder.mul, shape)
            axes = cgutils.pack_array(builder, shape), cgutils.pack_array(builder, strides)
            found = self._pack(kind, whole.meminfo, whole.parent, count, whole.itemsize, data, *axes)
        else:
            found = load_item(self.context, builder, self.typeof(array.name), data)
        return self.context.cast(builder, found, kind, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        kind = self.typeof(array.name)
        if self._is_basic(array, index):
            _, (data, shape, _) = self._index(array, index)
            if not shape:
                return store_item(self.context, self.builder, kind, self._cast_var(value, kind.dtype), data)
        return super().lower_setitem(array, index, value, signature)

    def _is_basic(self, array: Any, index: Any) -> bool:
        """Whether an array is indexed by whole numbers and slices alone."""
        kind = self.typeof(index.name)
        parts: Any = kind if isinstance(kind, types.BaseTuple) else [kind]
        basic = all(isinstance(part, types.Integer | types.SliceType) for part in parts)
        return basic and isinstance(self.typeof(array.name), types.Array)

    def _index(self, array: Any, index: Any) -> tuple[SimpleNamespace, tuple[Any, list[Any], list[Any]]]:
        """The array's fields, and the address, shape and strides of the part that the index picks."""
        whole = self._fields(self.loadvar(array.name))
        kind, value = self.typeof(index.name), self.loadvar(index.name)
        is_tuple = isinstance(kind, types.BaseTuple)
        parts = (kind, cgutils.unpack_tuple(self.builder, value)) if is_tuple else ([kind], [value])
        return whole, basic_indexing(self.context, self.builder, self.typeof(array.name), whole, *parts)

    def _fields(self, array: Any) -> SimpleNamespace:
        return SimpleNamespace(
            **{name: self.builder.extract_value(array, place) for place, name in enumerate(_ARRAY_FIELDS)}
        )

    def _pack(self, kind: Any, *fields: Any) -> Any:
        """A structure of numba's type `kind`, with these as its first fields."""
        packed = self.context.get_value_type(kind)(llvm.Undefined)
        for place, field in enumerate(fields):
            packed = self.builder.insert_value(packed, field, place)
        return packed
