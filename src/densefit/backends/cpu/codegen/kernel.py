"""The kernel base class, and the emitter that gives a kernel access to its arguments.

A kernel has the signature `void kernel(args, frame)`. Its dataclass fields are compile-time
constants that only determine the structure of the code. Sizes, addresses and hyperparameters are
run-time arguments, so networks of different sizes share kernels. Kernels do no bounds checking.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from densefit.backends.cpu.codegen.abi import FRAME_FIELDS, JOB_FIELDS, BoundStruct, StructView
from densefit.backends.cpu.codegen.ir import I64, Function, Pointer, Type, Value, Variable
from densefit.backends.cpu.codegen.target import Target


class Emitter(Function):
    """The IR builder for one kernel. Row numbers are relative to `args.first_row` of the block."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__()
        self.target, self.scalar_type = target, kernel.scalar_type
        self.lane_count = target.vector_bytes * 8 // Type(kernel.scalar_type).bits
        self.vector_type = Type(kernel.scalar_type, self.lane_count)
        self.args = StructView(self.parameters[0], kernel.ARGUMENTS)
        self.frame = StructView(self.parameters[1], FRAME_FIELDS)

    @property
    def job(self) -> StructView:
        return StructView(self.frame.job.as_pointer("i64"), JOB_FIELDS)

    @contextmanager
    def bind_args(self, **values: Value | int) -> Iterator[None]:
        """Replace `args` in the block, to inline other kernels' code. Omitted ones are zero."""
        outer_args, self.args = self.args, BoundStruct(self, values)
        yield
        self.args = outer_args

    def as_floats(self, address: Value) -> Pointer:
        """Cast an integer address to a pointer to the kernel's scalar type."""
        return address.as_pointer(self.scalar_type)

    def zeros(self) -> Value:
        return self.constant(self.vector_type, 0)

    def mask_first_lanes(self, count: Value, lane_count: int | None = None) -> Value:
        """Return a mask that is true in the first `count` lanes."""
        return self.iota(lane_count or self.lane_count) < count.to("i32")

    def load_hyperparameter(self, index: int) -> Value:
        return self.as_floats(self.frame.hyperparameters)[index]

    def load_row_count(self) -> Value:
        """Return `args.row_count`, clamped to the end of the block, which may be short."""
        return (self.frame.block_row_count - self.args.first_row).minimum(self.args.row_count)

    def load_gradient_depth(self) -> Value:
        """Return a gradient's `args.depth`, clamped to the block's rows from `depth_offset`."""
        return self.args.depth.minimum(self.frame.block_row_count - self.args.depth_offset)

    def load_sample_index(self, row: Value, lookahead: Value | None = None) -> Value:
        """Return the dataset index of `row`, or of the sample `lookahead` positions after it."""
        position = self.args.first_row + row
        if lookahead is not None:
            position = (position + lookahead).minimum(self.frame.remaining_sample_count - 1)
        return self.frame.sample_indices.as_pointer("i64")[position]

    @contextmanager
    def loop_row_groups(self, group_size: int) -> Iterator[tuple[list[Value], Value]]:
        """Loop over (rows, remaining row count). The last group repeats its last row as padding."""
        row_count = self.load_row_count()
        with self.loop(row_count, group_size) as first_row:
            other_rows = ((first_row + i).minimum(row_count - 1) for i in range(1, group_size))
            yield [first_row, *other_rows], row_count - first_row

    def create_finite_flag(self) -> Variable:
        """Return a cleared flag for `check_finite`."""
        return Variable(self.constant(self.vector_type.with_scalar(f"i{self.vector_type.bits}"), 0))

    @contextmanager
    def detect_non_finite(self, enabled: bool = True) -> Iterator[list[Variable]]:
        """Yield flags for `check_finite`, and set `job.has_non_finite` if any check fails."""
        flags = [self.create_finite_flag()] if enabled else []
        yield flags
        for flag in flags:
            with self.if_then(is_any_set(flag.value)):
                self.job.store(has_non_finite=self.constant(I64, 1))


def is_any_set(bits: Value) -> Value:
    """Return whether any lane of an integer vector is not zero."""
    name = f"llvm.vector.reduce.or.{bits.type.suffix}"
    return bits.code.call(Type(bits.type.scalar), name, bits).equals(0) ^ 1


def check_finite(vector: Value, flags: list[Variable]) -> Value:
    """OR x − x, which is all zero bits only for finite x, into `flags`. Return `vector`."""
    for flag in flags:
        flag.value |= (vector - vector).cast("bitcast", flag.value.type.scalar)
    return vector


@dataclass(frozen=True)
class Kernel(ABC):
    """A hashable description of one native function. `ARGUMENTS` names the fields of `args`."""

    ARGUMENTS: ClassVar[tuple[str, ...]]

    scalar_type: str  # "float" or "double"

    @abstractmethod
    def emit(self, code: Emitter) -> None:
        """Emit the body of the function."""


def emit_module(kernels: Sequence[Kernel], target: Target) -> str:
    """Return the IR of a module that defines `kernels` as kernel0, kernel1 and so on."""
    declarations, definitions = dict[str, str](), []
    for index, kernel in enumerate(kernels):
        code = Emitter(kernel, target)
        kernel.emit(code)
        declarations |= code.declarations
        definitions.append(code.format_definition(f"kernel{index}"))
    return "\n".join([f'target triple = "{target.triple}"', *declarations.values(), *definitions])
