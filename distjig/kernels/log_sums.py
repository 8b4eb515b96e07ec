"""The inner loop of the learned compatibility score, as an LLVM vector intrinsic.

Why an intrinsic: for a plain loop, LLVM generates a long vector prologue and a scalar remainder,
which take most of the time on rows this short. This loop has neither. It uses only generic vector
instructions, so it compiles for every processor. `distjig.kernels.jit` explains intrinsics.

`compute_log_sums(descriptors, first_row, second_row)` reads two rows of an int32 array. A word's
low 16 bits are a quantized mean, and the entire word, read as a float32, is a variance, of which
the mean perturbs only the low mantissa bits. The second row is read backward, because two adjacent
sides run in opposite directions. The result equals:

    variance = as_float(first) + as_float(second[::-1])
    difference = int16(first - second[::-1]) / MEAN_QUANTIZATION_STEPS
    return sum(as_int(variance) >> LOG_SHIFT), sum(as_int(variance + difference**2) >> LOG_SHIFT)

The bits of a positive float32 x, read as an integer, are about 2**23 * (log2(x) + 127), so both
results are sums of logarithms up to a scale and an offset (Mitchell, 1962). Integer sums are exact,
so swapping the rows gives the same result.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from distjig.kernels.addressing import INT32, INT64, WORD_BYTES, emit_address

LANES = 16  # words in a vector; the row length must be a multiple of it
MEAN_QUANTIZATION_STEPS = 64  # steps of the 16-bit mean in one unit of the network's output
LOG_SHIFT = 12  # low bits dropped from each logarithm, so that a sum of 4,096 fits an int32

_INT_VECTOR = ir.VectorType(INT32, LANES)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _generate_log_sums(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    descriptors = context.make_array(signature.args[0])(context, builder, arguments[0])
    first_row, second_row = arguments[1:]

    def load_vector(row: Any, vector_index: Any) -> Any:
        word_index = builder.mul(vector_index, INT64(LANES))
        address = emit_address(builder, descriptors, row, word_index, _INT_VECTOR)
        return builder.load(address, align=WORD_BYTES)

    # Step 1: create two zeroed accumulators on the stack. LLVM promotes them to registers.
    accumulators = [cgutils.alloca_once_value(builder, _INT_VECTOR(None)) for _ in range(2)]
    vector_count = builder.udiv(builder.extract_value(descriptors.shape, 1), INT64(LANES))
    last_index = builder.sub(vector_count, INT64(1))
    with cgutils.for_range(builder, vector_count) as loop:
        # Step 2: load a vector from the start of one row, and a reversed one from the other's end.
        first = load_vector(first_row, loop.index)
        second = load_vector(second_row, builder.sub(last_index, loop.index))
        second = builder.shuffle_vector(second, second, _INT_VECTOR(list(range(LANES))[::-1]))

        # Step 3: subtract the means. The shift discards the variance bits and moves the 16-bit
        # difference's sign into the sign bit. The factor 2**-16 undoes the shift.
        shifted = builder.shl(builder.sub(first, second), _INT_VECTOR(16))
        scale = _FLOAT_VECTOR(2**-16 / MEAN_QUANTIZATION_STEPS)
        difference = builder.fmul(builder.sitofp(shifted, _FLOAT_VECTOR), scale)

        # Step 4: add the variances, and then the squared difference.
        variance = builder.fadd(
            builder.bitcast(first, _FLOAT_VECTOR), builder.bitcast(second, _FLOAT_VECTOR)
        )
        second_moment = builder.fadd(variance, builder.fmul(difference, difference))

        # Step 5: accumulate the approximate logarithms of both, lane by lane.
        for accumulator, value in zip(accumulators, (variance, second_moment), strict=True):
            logarithm = builder.ashr(builder.bitcast(value, _INT_VECTOR), _INT_VECTOR(LOG_SHIFT))
            builder.store(builder.add(builder.load(accumulator), logarithm), accumulator)

    # Step 6: sum the lanes of each accumulator.
    sum_lanes = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(INT32, [_INT_VECTOR]), f"llvm.vector.reduce.add.v{LANES}i32"
    )
    sums = [builder.call(sum_lanes, [builder.load(accumulator)]) for accumulator in accumulators]
    return context.make_tuple(builder, signature.return_type, sums)


def _infer_log_sums(typing_context: Any, descriptors: Any, first_row: Any, second_row: Any) -> Any:
    return_type = numba.types.UniTuple(numba.int32, 2)
    return return_type(descriptors, numba.int64, numba.int64), _generate_log_sums


compute_log_sums: Callable[[Any, int, int], tuple[int, int]] = intrinsic(_infer_log_sums)
