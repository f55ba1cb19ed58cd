"""Cross-lane vector operations: in-register transposes and horizontal reductions."""

import operator
from collections.abc import Callable, Sequence

from densefit.backends.cpu.codegen.ir import Value


def _interleave_lanes(a: Value, b: Value, distance: int) -> tuple[Value, Value]:
    """Swap `a`'s odd groups of `distance` lanes with `b`'s even groups: one transpose stage."""
    count = a.type.lane_count
    indices = [lane - distance + count if lane & distance else lane for lane in range(count)]
    return a.shuffle(indices, b), a.shuffle([index + distance for index in indices], b)


def transpose_block(block: list[Value]) -> list[Value]:
    """Transpose a square block of vectors in place, and return it."""
    distance = len(block) // 2
    while distance:
        for row in range(len(block)):
            if not row & distance:
                other = row + distance
                block[row], block[other] = _interleave_lanes(block[row], block[other], distance)
        distance //= 2
    return block


def reduce_vectors(
    vectors: Sequence[Value], combine: Callable[[Value, Value], Value] = operator.add
) -> Value:
    """Return a vector whose lane i is the reduction of `vectors[i]`. Further lanes are duplicates.

    The reduction order is fixed, so the result is bit-identical for any number of vectors and any
    number of trailing identity lanes.
    """
    distance = 1
    while distance < vectors[0].type.lane_count:
        if len(vectors) == 1:
            indices = [lane ^ distance for lane in range(vectors[0].type.lane_count)]
            vectors = [combine(vectors[0], vectors[0].shuffle(indices))]
        else:
            pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            vectors = [combine(*_interleave_lanes(a, b, distance)) for a, b in pairs]
        distance *= 2
    return vectors[0]


def sum_lanes(vector: Value) -> Value:
    """Return the horizontal sum as a float64 scalar."""
    while vector.type.lane_count > 2:
        half = vector.type.lane_count // 2
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return (vector.extract_lane(0) + vector.extract_lane(1)).to("double")
