"""The decorators that compile kernels with numba, and the primitives that kernels share.

`kernel_cache` finds the files that define kernels by the names of these decorators.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dmrun.learning.numerics.kernel_cache import enable_disk_cache

# Kernels convert implicitly between Python and NumPy integers. Pass a constant to another kernel as
# np.int64, because numba compiles a separate specialization for each integer literal.
IntLike = int | np.integer
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# No kernel is called from C, and omitting the C wrapper shortens compilation.
_COMMON_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# Reassociation lets LLVM vectorize sums. "nnan" and "ninf" are omitted to preserve NaN and inf.
_FAST_MATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}

# Non-negative float32 values, such as distances, have the same order as their bits viewed as int32.
# A minimum over integers vectorizes, unlike a minimum over floats.
INFINITY_BITS = np.float32(np.inf).view(np.int32)
LOW_32_BITS_MASK = 0xFFFFFFFF
FLOAT32_MANTISSA_BITS = 23
FLOAT32_EXPONENT_BIAS = 127

# Smaller arguments of `approximate_exp` would lead to slow subnormal products.
MIN_EXP_ARGUMENT = -40
LOG2_E = 1.4426950409

CACHE_LINE_BYTES = 64
FLOAT32_BYTES = 4
FLOATS_PER_CACHE_LINE = CACHE_LINE_BYTES // FLOAT32_BYTES

# The parameters of Knuth's 64-bit linear congruential generator.
LCG_MULTIPLIER = 6364136223846793005
LCG_INCREMENT = 1442695040888963407


def jit_kernel(function: FunctionT) -> FunctionT:
    """Compile `function` with fast math on first use, and cache the machine code on disk.

    In a kernel, write ``x * x`` instead of ``x**2``. numba compiles ``**`` once, with the fast-math
    flags of the first kernel that uses it, so results would depend on the compilation order.
    """
    return _create_dispatcher(function, fastmath=_FAST_MATH_FLAGS)


def jit_inner_kernel(function: FunctionT) -> FunctionT:
    """Compile `function` like `jit_kernel`, without the Python wrapper and reference counting.

    This shortens compilation. Only kernels may call `function`, and it must not allocate or return
    an array. ``_nrt`` is a private option of numba, for which there is no public equivalent.
    """
    return _create_dispatcher(
        function, fastmath=_FAST_MATH_FLAGS, no_cpython_wrapper=True, _nrt=False
    )


def jit_exact_kernel(function: FunctionT) -> FunctionT:
    """Compile `function` like `jit_kernel`, without fast math, so equal inputs give equal bits."""
    return _create_dispatcher(function)


def _create_dispatcher(function: FunctionT, **jit_options: object) -> FunctionT:
    dispatcher = numba.njit(**_COMMON_JIT_OPTIONS, **jit_options)(function)
    enable_disk_cache(dispatcher)
    return cast(FunctionT, dispatcher)


@jit_inner_kernel
def approximate_exp(x: np.float32) -> np.float32:
    """Return ``exp(max(x, MIN_EXP_ARGUMENT))`` for ``x <= 0``, to float32 precision.

    Unlike `np.exp`, this vectorizes.
    """
    f32 = np.float32
    clipped_x = x if x > f32(MIN_EXP_ARGUMENT) else f32(MIN_EXP_ARGUMENT)
    exponent = clipped_x * f32(LOG2_E)
    integer_exponent = np.rint(exponent)
    fraction = exponent - integer_exponent
    # The Taylor series of 2**fraction, by Horner's method.
    series = f32(0.0013333558) + fraction * f32(0.0001540353)
    series = f32(0.0096181291) + fraction * series
    series = f32(0.0555041087) + fraction * series
    series = f32(0.2402265070) + fraction * series
    series = f32(0.6931471806) + fraction * series
    series = f32(1) + fraction * series
    power_bits = (np.int32(integer_exponent) + FLOAT32_EXPONENT_BIAS) << FLOAT32_MANTISSA_BITS
    return series * np.int32(power_bits).view(np.float32)


@jit_inner_kernel
def pack_sort_key(value: np.float32, index: IntLike) -> np.int64:
    """Return an integer key that has the order of `value` and stores `index` in its low 32 bits.

    The maximum or minimum of such keys is an argmax or argmin that vectorizes.
    """
    bits = np.int64(np.float32(value).view(np.int32))
    # Invert the magnitude bits of negative values, whose order is otherwise reversed.
    ordered_bits = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return (ordered_bits << 32) | index


@jit_inner_kernel
def find_rank_bounds(
    value_bits: np.ndarray, min_count: int, max_count: int
) -> tuple[Any, Any, Any, Any]:
    """Bisect for a threshold that selects `min_count` to `max_count` of the smallest finite values.

    Counting vectorizes, so this is much faster than a partition.

    Parameters
    ----------
    value_bits : ndarray of int32
        The bits of non-negative float32 values.
    min_count, max_count : int
        The acceptable range for the number of selected values.

    Returns
    -------
    low, high : int
        Inclusive thresholds on `value_bits`.
    low_count : int
        The number of values up to `low`, which is less than `min_count`.
    high_count : int
        The number of values up to `high`. It exceeds `max_count` only if values tie at `high`.
    """
    max_bits = np.int32(0)
    finite_count = np.int32(0)
    for j in range(len(value_bits)):
        max_bits = max(max_bits, value_bits[j] if value_bits[j] < INFINITY_BITS else np.int32(0))
        finite_count = np.int32(finite_count + (value_bits[j] < INFINITY_BITS))

    low = np.int64(-1)
    high = np.int64(max_bits)
    low_count = np.int64(0)
    high_count = np.int64(finite_count)
    # A quarter of the maximum is a better first threshold than the midpoint of all exponents.
    max_step = 2 << FLOAT32_MANTISSA_BITS
    while high - low > 1 and high_count > max_count:
        threshold = np.int32(max((low + high) // 2, high - max_step))
        count = np.int32(0)
        for j in range(len(value_bits)):
            count = np.int32(count + (value_bits[j] <= threshold))
        if count >= min_count:
            high = np.int64(threshold)
            high_count = np.int64(count)
            max_step = min(2 * max_step, 1 << 31)
        else:
            low = np.int64(threshold)
            low_count = np.int64(count)
    return low, high, low_count, high_count


@jit_inner_kernel
def select_smallest_indices(
    value_bits: np.ndarray, min_count: int, max_count: int, out: np.ndarray
) -> int:
    """Select the indices of `min_count` to `max_count` of the smallest finite values.

    Parameters
    ----------
    value_bits : ndarray of int32
        The bits of non-negative float32 values. Ties are resolved in favour of lower indices.
    min_count, max_count : int
        The acceptable range for the number of selected values.
    out : ndarray of int
        Receives the selected indices in ascending order.

    Returns
    -------
    int
        The number of selected indices.
    """
    low, high, low_count, high_count = find_rank_bounds(value_bits, min_count, max_count)
    selected_count = 0
    # The number of values in (low, high] that remain to be selected.
    remaining_count = (min_count if high_count > max_count else high_count) - low_count
    for j in range(len(value_bits)):
        if value_bits[j] <= high and (value_bits[j] <= low or remaining_count > 0):
            remaining_count -= value_bits[j] > low
            out[selected_count] = j
            selected_count += 1
    return selected_count


@jit_kernel
def allocate_aligned_zeros(row_count: int, column_count: int) -> np.ndarray:
    """Return a cache-aligned float32 zero matrix. Alignment doubles the speed of SIMD loads."""
    size = row_count * column_count
    buffer = np.zeros(size + FLOATS_PER_CACHE_LINE, np.float32)
    misalignment = np.int64(buffer.ctypes.data % CACHE_LINE_BYTES) // FLOAT32_BYTES
    start = (FLOATS_PER_CACHE_LINE - misalignment) % FLOATS_PER_CACHE_LINE
    return buffer[start : start + size].reshape(row_count, column_count)


@intrinsic
def add_float4(
    typing_context: Any, target: Any, target_row: Any, source: Any, source_row: Any
) -> tuple[Any, Callable[..., None]]:
    """Compute ``target[target_row] += source[source_row]`` with one vector instruction.

    Both matrices must be C-contiguous float32 with four columns. numba does not vectorize a loop
    of only four iterations.
    """

    def generate_code(
        context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]
    ) -> None:
        vector_pointer_type = ir.VectorType(ir.FloatType(), 4).as_pointer()

        def get_row_pointer(matrix_arg_index: int) -> ir.Value:
            array_class = context.make_array(signature.args[matrix_arg_index])
            matrix = array_class(context, builder, args[matrix_arg_index])
            row = args[matrix_arg_index + 1]
            return builder.gep(builder.bitcast(matrix.data, vector_pointer_type), [row])

        target_pointer = get_row_pointer(0)
        target_vector = builder.load(target_pointer, align=FLOAT32_BYTES)
        source_vector = builder.load(get_row_pointer(2), align=FLOAT32_BYTES)
        vector_sum = builder.fadd(target_vector, source_vector)
        builder.store(vector_sum, target_pointer, align=FLOAT32_BYTES)

    return numba.void(target, numba.uint64, source, numba.uint64), generate_code


@jit_inner_kernel
def draw_uniform(rng_state: np.ndarray) -> float:
    """Advance the uint64 ``rng_state[0]``, and return its high 31 bits as a float in [0, 1)."""
    rng_state[0] = rng_state[0] * np.uint64(LCG_MULTIPLIER) + np.uint64(LCG_INCREMENT)
    return np.int64(rng_state[0] >> np.uint64(33)) / float(1 << 31)
