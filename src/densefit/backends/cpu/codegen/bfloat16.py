"""bfloat16 pairs: two values packed into one 32-bit lane.

The bfloat16 dot-product instructions multiply two pairs and add both products to a float32
accumulator. A bfloat16 matmul is therefore the float32 one on packed operands, at half the depth.
"""

from densefit.backends.cpu.codegen.ir import Pointer, Type, Value
from densefit.backends.cpu.codegen.target import Target

_ROUNDING_BIAS, _HIGH_HALF_MASK = 0x8000, 0xFFFF0000
# These issue the instruction as often as a float32 multiply-add. Intel's and Apple's do not.
_FAST_CPU_PREFIXES = ("znver", "neoverse")


def has_fast_pair_products(target: Target) -> bool:
    """Return whether bfloat16 products are known to be faster than float32 ones on `target`."""
    return target.cpu.startswith(_FAST_CPU_PREFIXES)


def pack_pairs(first: Value, second: Value) -> Value:
    """Round both vectors to the nearest bfloat16, and pack them lane by lane."""
    low, high = (vector.cast("bitcast", "i32") + _ROUNDING_BIAS for vector in (first, second))
    return ((low >> 16) | (high & _HIGH_HALF_MASK)).cast("bitcast", "float")


def load_pairs(pointer: Pointer, lane_count: int) -> Value:
    """Load 2 × `lane_count` floats, and pack adjacent ones into pairs."""
    values = pointer.load(2 * lane_count)
    return pack_pairs(*(values.shuffle(range(first, 2 * lane_count, 2)) for first in range(2)))


def add_pair_products(accumulator: Value, a: Value, b: Value, is_x86: bool) -> Value:
    """Add the dot product of each lane's pairs in `a` and `b` to `accumulator`."""
    code, operand_type = accumulator.code, Type("bfloat", 2 * accumulator.type.lane_count)
    name = "llvm.x86.avx512bf16.dpbf16ps.512" if is_x86 else "llvm.aarch64.neon.bfdot.v4f32.v8bf16"
    operands = (code.emit_value(operand_type, f"bitcast {x} to {operand_type}") for x in (a, b))
    return code.call(accumulator.type, name, accumulator, *operands)
