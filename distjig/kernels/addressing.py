"""LLVM IR for the addresses of array elements, for the vector intrinsics."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
WORD_BYTES = 4


def emit_address(builder: Any, array: Any, row: Any, word_index: Any, value_type: Any) -> Any:
    """Emit a pointer to a `value_type` at `array.data + row * array.strides[0] + 4 * word_index`.

    `array` is Numba's structure of an array whose rows are contiguous. `row` and `word_index` are
    IR values of type `INT64`, and `word_index` counts 32-bit words for every dtype. There is no
    bounds check, and only an alignment of `WORD_BYTES` may be assumed.
    """
    row_offset = builder.mul(row, builder.extract_value(array.strides, 0))
    byte_offset = builder.add(row_offset, builder.mul(word_index, INT64(WORD_BYTES)))
    return cgutils.pointer_add(builder, array.data, byte_offset, value_type.as_pointer())
