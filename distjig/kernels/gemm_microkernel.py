"""The microkernel of `distjig.kernels.gemm`, as an LLVM vector intrinsic.

Why an intrinsic: the product is fast only if its accumulators stay in vector registers, and if one
instruction multiplies pairs of int16 and adds each pair (`pmaddwd` on x86). A Numba loop can
guarantee neither. The IR below has only generic vector instructions, in the pattern that LLVM
replaces with that instruction where it exists, so every processor computes the same result.
`distjig.kernels.jit` explains intrinsics.

For each row `i < TILE_ROWS` and column `j < TILE_COLUMNS`, `run_microkernel` computes:

    dot = sum(left[i, 2 * k] * low16(panel[k, j]) + left[i, 2 * k + 1] * high16(panel[k, j]))
    tile[i, j] = dot * left_scale[i] * right_scale[j] + left_offset[i] + right_offset[j]
"""

from collections.abc import Callable, Iterable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from distjig.kernels.addressing import INT32, INT64, WORD_BYTES, emit_address

TILE_ROWS = 4
TILE_COLUMNS = 64

# An IR vector for each (row, first column) of a block of the tile.
type _Block = dict[tuple[int, int], Any]


class _VectorEmitter:
    """Emits operations on vectors of `lane_count` 32-bit words."""

    def __init__(self, builder: Any, lane_count: int) -> None:
        self.builder = builder
        self.lane_count = lane_count
        self.int_vector = ir.VectorType(INT32, lane_count)
        self.float_vector = ir.VectorType(ir.FloatType(), lane_count)

    def load_vector(self, array: Any, row: Any, column: int, vector_type: Any) -> Any:
        """Load consecutive words, starting at `array[row, column]`."""
        address = emit_address(self.builder, array, row, INT64(column), vector_type)
        return self.builder.load(address, align=WORD_BYTES)

    def broadcast_word(self, array: Any, row: int, word_index: Any, vector_type: Any) -> Any:
        """Load one word of `array[row]` into every lane."""
        address = emit_address(self.builder, array, INT64(row), word_index, vector_type.element)
        word = self.builder.load(address)
        vector = self.builder.insert_element(vector_type(None), word, INT32(0))
        return self._select_lanes(vector, [0] * self.lane_count)

    def compute_dot_products(self, left: Any, panel: Any, columns: range) -> _Block:
        """Return the float32 dot products of all rows of `left` with `columns` of `panel`."""
        builder = self.builder
        pair_vector = ir.VectorType(ir.IntType(16), 2 * self.lane_count)
        # Step 1: create zeroed accumulators on the stack. LLVM promotes them to registers.
        accumulators = {
            (row, column): cgutils.alloca_once_value(builder, self.int_vector(None))
            for row in range(TILE_ROWS)
            for column in columns
        }
        # The Python loop is unrolled. Only `for_range`, over the int16 pairs, is a run-time loop.
        with cgutils.for_range(builder, builder.extract_value(panel.shape, 0)) as loop:
            for (row, column), accumulator in accumulators.items():
                # Step 2: load one pair of the row into every lane, and that pair of each column.
                # LLVM eliminates the repeated loads.
                left_pairs = self.broadcast_word(left, row, loop.index, self.int_vector)
                left_pairs = builder.bitcast(left_pairs, pair_vector)
                right_pairs = self.load_vector(panel, loop.index, column, pair_vector)
                # Step 3: multiply the pairs and accumulate.
                pair_sums = self._multiply_add_pairs(left_pairs, right_pairs)
                builder.store(builder.add(builder.load(accumulator), pair_sums), accumulator)
        return {
            key: builder.sitofp(builder.load(accumulator), self.float_vector)
            for key, accumulator in accumulators.items()
        }

    def apply_operands(
        self, block: _Block, operation: Callable[[Any, Any], Any], per_row: Any, per_column: Any
    ) -> None:
        """Combine `block` in place with `per_row[row]`, and then with `per_column[column]`."""
        for (row, column), value in block.items():
            value = operation(value, self.broadcast_word(per_row, row, INT64(0), self.float_vector))
            column_operand = self.load_vector(per_column, INT64(0), column, self.float_vector)
            block[row, column] = operation(value, column_operand)

    def _multiply_add_pairs(self, left: Any, right: Any) -> Any:
        """Emit the pattern of `pmaddwd`: sign-extend, multiply, and add even and odd lanes."""
        builder = self.builder
        product_count = 2 * self.lane_count
        wide_vector = ir.VectorType(INT32, product_count)
        products = builder.mul(builder.sext(left, wide_vector), builder.sext(right, wide_vector))
        even_products = self._select_lanes(products, range(0, product_count, 2))
        odd_products = self._select_lanes(products, range(1, product_count, 2))
        return builder.add(even_products, odd_products)

    def _select_lanes(self, vector: Any, lane_indices: Iterable[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, self.int_vector(list(lane_indices)))


def _choose_block_shape(context: Any) -> tuple[int, int]:
    """Return the lanes per vector and the accumulators per row, which fill half the registers."""
    _, _, processor_features = context.codegen().magic_tuple()
    if "+avx512bw" in processor_features:
        return 16, 4  # 32 registers of 512 bits
    return 8, 2  # 16 registers of 256 bits


def _generate_microkernel(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    left, left_scale, left_offset, panel, right_scale, right_offset, tile = (
        context.make_array(array_type)(context, builder, value)
        for array_type, value in zip(signature.args, arguments, strict=True)
    )
    lane_count, accumulators_per_row = _choose_block_shape(context)
    block_width = lane_count * accumulators_per_row
    emitter = _VectorEmitter(builder, lane_count)
    for first_column in range(0, TILE_COLUMNS, block_width):
        columns = range(first_column, first_column + block_width, lane_count)
        block = emitter.compute_dot_products(left, panel, columns)
        # Step 4: dequantize, and add the offsets.
        emitter.apply_operands(block, builder.fmul, left_scale, right_scale)
        emitter.apply_operands(block, builder.fadd, left_offset, right_offset)
        # Step 5: store the block.
        for (row, column), value in block.items():
            address = emit_address(builder, tile, INT64(row), INT64(column), emitter.float_vector)
            builder.store(value, address, align=WORD_BYTES)


def _infer_microkernel(
    typing_context: Any,
    left: Any,
    left_scale: Any,
    left_offset: Any,
    panel: Any,
    right_scale: Any,
    right_offset: Any,
    tile: Any,
) -> Any:
    signature = numba.void(left, left_scale, left_offset, panel, right_scale, right_offset, tile)
    return signature, _generate_microkernel


run_microkernel: Callable[..., None] = intrinsic(_infer_microkernel)
