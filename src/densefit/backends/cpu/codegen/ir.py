"""A minimal LLVM IR builder with overloaded operators and `with` blocks for control flow.

It emits text in SSA form and inserts the phi nodes itself. Building `llvmlite.ir` objects and
running cleanup passes on them would take longer than machine code generation.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

type Operand = Value | float | np.number[Any]

_SCALAR_BITS = {"float": 32, "double": 64, "i1": 1, "i8": 8, "i32": 32, "i64": 64, "i128": 128}


class Type(NamedTuple):
    """A scalar type, or a vector type if `lane_count` is greater than 1."""

    scalar: str
    lane_count: int = 1

    def __str__(self) -> str:
        return self.scalar if self.lane_count == 1 else f"<{self.lane_count} x {self.scalar}>"

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double")

    @property
    def bits(self) -> int:
        return _SCALAR_BITS[self.scalar]

    @property
    def suffix(self) -> str:
        """The type's mangled name in overloaded intrinsics, such as v8f32."""
        scalar = f"f{self.bits}" if self.is_float else self.scalar
        return scalar if self.lane_count == 1 else f"v{self.lane_count}{scalar}"

    def with_scalar(self, scalar: str) -> Type:
        return Type(scalar, self.lane_count)


I32, I64, POINTER = Type("i32"), Type("i64"), Type("ptr")


def get_scalar_type(dtype: np.dtype[Any]) -> str:
    """Return LLVM's name for float32 or float64."""
    return "float" if dtype == np.float32 else "double"


class Value:
    """An SSA value. Binary operations broadcast scalars and Python numbers to vectors."""

    __array_ufunc__ = None

    def __init__(self, code: Function, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name
        self.factors: tuple[Value, Value] | None = None  # set if this is a float product

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def coerce(self, other: Operand) -> Value:
        """Broadcast a scalar `Value` to this lane count, or convert a number to this type."""
        if isinstance(other, Value):
            return other.splat(self.type.lane_count) if other.type.lane_count == 1 else other
        return self.code.constant(self.type, other)

    def _coerce_operands(self, other: Operand) -> tuple[Value, Value]:
        other = self.coerce(other)
        return other.coerce(self), other

    def _emit_binary(self, float_opcode: str, integer_opcode: str, other: Operand) -> Value:
        a, b = self._coerce_operands(other)
        opcode = float_opcode if a.type.is_float else integer_opcode
        return self.code.emit_value(a.type, f"{opcode} {a}, {b.name}")

    # Multiply-adds are contracted here, because LLVM's choice would depend on the surrounding
    # code, and a row must round identically in every kernel that can compute it.
    def __add__(self, other: Operand) -> Value:
        a, b = self._coerce_operands(other)
        if b.factors:
            return self.code.intrinsic("fmuladd", *b.factors, a)
        if a.factors:
            return self.code.intrinsic("fmuladd", *a.factors, b)
        return a._emit_binary("fadd", "add", b)

    def __sub__(self, other: Operand) -> Value:
        a, b = self._coerce_operands(other)
        if b.factors:
            return self.code.intrinsic("fmuladd", -b.factors[0], b.factors[1], a)
        if a.factors:
            return self.code.intrinsic("fmuladd", *a.factors, -b)
        return a._emit_binary("fsub", "sub", b)

    def __mul__(self, other: Operand) -> Value:
        a, b = self._coerce_operands(other)
        product = a._emit_binary("fmul", "mul", b)
        product.factors = (a, b) if a.type.is_float else None
        return product

    def __radd__(self, other: Operand) -> Value:
        return self + other

    def __rsub__(self, other: Operand) -> Value:
        return self.coerce(other) - self

    def __rmul__(self, other: Operand) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        return self._emit_binary("fdiv", "", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.coerce(other) / self

    def __floordiv__(self, other: Operand) -> Value:
        return self._emit_binary("", "udiv", other)

    def __neg__(self) -> Value:
        return self.code.emit_value(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self)

    def __and__(self, other: Operand) -> Value:
        return self._emit_binary("", "and", other)

    def __or__(self, other: Operand) -> Value:
        return self._emit_binary("", "or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._emit_binary("", "xor", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._emit_binary("", "shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._emit_binary("", "lshr", other)

    def _emit_comparison(self, float_opcode: str, integer_opcode: str, other: Operand) -> Value:
        a, b = self._coerce_operands(other)
        comparison = f"fcmp {float_opcode}" if a.type.is_float else f"icmp {integer_opcode}"
        return self.code.emit_value(a.type.with_scalar("i1"), f"{comparison} {a}, {b.name}")

    def __lt__(self, other: Operand) -> Value:
        return self._emit_comparison("olt", "slt", other)

    def __gt__(self, other: Operand) -> Value:
        return self._emit_comparison("ogt", "sgt", other)

    def __ge__(self, other: Operand) -> Value:
        return self._emit_comparison("oge", "sge", other)

    def equals(self, other: Operand) -> Value:
        return self._emit_comparison("oeq", "eq", other)

    def where(self, condition: Value, if_false: Operand) -> Value:
        """Select this value where `condition` is true, and `if_false` elsewhere."""
        a, b = self._coerce_operands(if_false)
        return self.code.emit_value(a.type, f"select {condition}, {a}, {b}")

    def minimum(self, bound: Operand) -> Value:
        """Return the lanewise minimum. NaN in this value propagates, as it does in `maximum`."""
        bound = self.coerce(bound)
        return bound.where(bound < self, self)

    def maximum(self, bound: Operand) -> Value:
        bound = self.coerce(bound)
        return bound.where(bound > self, self)

    def cast(self, instruction: str, scalar: str) -> Value:
        target = self.type.with_scalar(scalar)
        return self.code.emit_value(target, f"{instruction} {self} to {target}")

    def to(self, scalar: str) -> Value:
        """Convert to another scalar type, preserving the value. Integers are signed."""
        source, target = self.type, Type(scalar)
        if source.scalar == scalar:
            return self
        if source.is_float != target.is_float:
            return self.cast("fptosi" if source.is_float else "sitofp", scalar)
        widen, narrow = ("fpext", "fptrunc") if source.is_float else ("sext", "trunc")
        return self.cast(widen if target.bits > source.bits else narrow, scalar)

    def shuffle(self, indices: Sequence[int], other: Value | None = None) -> Value:
        """Select lanes by index from the concatenation of this vector and `other`."""
        mask = f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"
        second = other or f"{self.type} poison"
        result = Type(self.type.scalar, len(indices))
        return self.code.emit_value(result, f"shufflevector {self}, {second}, {mask}")

    def splat(self, lane_count: int) -> Value:
        if lane_count == 1:
            return self
        vector_type = Type(self.type.scalar, lane_count)
        first = self.code.emit_value(
            vector_type, f"insertelement {vector_type} poison, {self}, i32 0"
        )
        text = f"shufflevector {first}, {vector_type} poison, <{lane_count} x i32> zeroinitializer"
        return self.code.emit_value(vector_type, text)

    def extract_lane(self, index: int) -> Value:
        return self.code.emit_value(Type(self.type.scalar), f"extractelement {self}, i32 {index}")

    def insert_lane(self, index: int, scalar: Value) -> Value:
        return self.code.emit_value(self.type, f"insertelement {self}, {scalar}, i32 {index}")

    def as_pointer(self, scalar: str) -> Pointer:
        """Cast an integer address to a pointer to `scalar`."""
        return Pointer(self.cast("inttoptr", "ptr"), scalar)


@dataclass(frozen=True)
class Pointer:
    """A typed pointer. Offsets count elements of type `scalar`."""

    address: Value
    scalar: str

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        index = offset if isinstance(offset, Value) else f"i64 {offset}"
        text = f"getelementptr {self.scalar}, {self.address}, {index}"
        return Pointer(self.address.code.emit_value(POINTER, text), self.scalar)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        (self + offset).store(value)

    @property
    def _alignment(self) -> int:
        return Type(self.scalar).bits // 8

    def load(self, lane_count: int = 1, mask: Value | None = None) -> Value:
        """Masked-off lanes are zero, and their memory is not accessed."""
        code, result_type = self.address.code, Type(self.scalar, lane_count)
        if mask is None:
            return code.emit_value(
                result_type, f"load {result_type}, {self.address}, align {self._alignment}"
            )
        args = self.address, mask, code.constant(result_type, 0)
        return code.call(result_type, f"llvm.masked.load.{result_type.suffix}.p0", *args)

    def store(self, value: Value, mask: Value | None = None) -> None:
        code = self.address.code
        if mask is None:
            code.emit_statement(f"store {value}, {self.address}, align {self._alignment}")
        else:
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            code.call_void(name, value, self.address, mask)

    def prefetch(self, locality: int = 3) -> None:
        """Prefetch the cache line: `locality` 3 is L1, and 2 is L2. It never faults."""
        code = self.address.code
        code.call_void(
            "llvm.prefetch.p0", self.address, *(code.constant(I32, n) for n in (0, locality, 1))
        )

    def load_acquire(self) -> Value:
        """Atomically load an i64 with acquire ordering."""
        return self.address.code.emit_value(
            I64, f"load atomic i64, {self.address} acquire, align 8"
        )

    def store_release(self, value: Value) -> None:
        self.address.code.emit_statement(f"store atomic {value}, {self.address} release, align 8")

    def compare_exchange(self, expected: Value, value: Value) -> Value:
        """Atomically store `value` if the i64 equals `expected`, and return whether it did."""
        code = self.address.code
        text = f"cmpxchg {self.address}, {expected}, {value} acq_rel acquire"
        result = code.emit_value(Type("{i64, i1}"), text)
        return code.emit_value(Type("i1"), f"extractvalue {result}, 1")


@dataclass
class Variable:
    """A mutable value. Every loop or branch that assigns it must list it in `carried`."""

    value: Value


class Function:
    """A function `void (ptr, ptr)` under construction."""

    def __init__(self) -> None:
        self.parameters = [Pointer(Value(self, POINTER, f"%arg{i}"), "i64") for i in range(2)]
        self._lines: list[str] = []
        self._allocas: list[str] = []
        self.declarations: dict[str, str] = {}
        self._name_count = 0
        self._block = "%entry"

    def format_definition(self, name: str) -> str:
        header = f"define void @{name}(ptr %arg0, ptr %arg1) nounwind {{\nentry:"
        return "\n".join([header, *self._allocas, *self._lines, "ret void\n}"])

    def _create_name(self) -> str:
        self._name_count += 1
        return f"%v{self._name_count}"

    def emit_statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit_value(self, type: Type, instruction: str) -> Value:
        name = self._create_name()
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def constant(self, type: Type, number: float | np.number[Any]) -> Value:
        if type.is_float:
            with np.errstate(over="ignore"):
                rounded = float(np.float32(number) if type.bits == 32 else number)
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            sign_bit = 1 << (type.bits - 1)
            text = str((int(number) + sign_bit) % (2 * sign_bit) - sign_bit)
        return Value(self, type, text if type.lane_count == 1 else f"splat ({type.scalar} {text})")

    def iota(self, lane_count: int) -> Value:
        indices = ", ".join(f"i32 {lane}" for lane in range(lane_count))
        return Value(self, Type("i32", lane_count), f"<{indices}>")

    def alloca(self, scalar: str, count: int) -> Pointer:
        name = self._create_name()
        self._allocas.append(f"{name} = alloca [{count} x {scalar}], align 64")
        return Pointer(Value(self, POINTER, name), scalar)

    def _format_call(self, result: str, callee: str | Value, args: Sequence[Value]) -> str:
        if isinstance(callee, str):
            types = ", ".join(str(argument.type) for argument in args)
            self.declarations[callee] = f"declare {result} @{callee}({types})"
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        return f"call {result} {name}({', '.join(map(str, args))})"

    def call(self, result: Type, callee: str, *args: Value) -> Value:
        return self.emit_value(result, self._format_call(str(result), callee, args))

    def call_void(self, callee: str | Value, *args: Value) -> None:
        """Call a void function by name or by address."""
        self.emit_statement(self._format_call("void", callee, args))

    def intrinsic(self, name: str, *args: Value) -> Value:
        type = args[0].type
        return self.call(type, f"llvm.{name}.{type.suffix}", *args)

    def interleave[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Unroll a loop over independent items, and interleave their branch-free instructions.

        The out-of-order window is finite, so long dependency chains only overlap if interleaved.
        """
        outer_lines, sequences = self._lines, []
        for item in items:
            self._lines = []
            yield item
            sequences.append(self._lines)
        outer_lines.extend(line for group in zip_longest(*sequences) for line in group if line)
        self._lines = outer_lines

    def _begin_block(self, block: str) -> None:
        self._lines.append(f"{block[1:]}:")
        self._block = block

    @contextmanager
    def if_then(self, condition: Value, carried: Sequence[Variable] = ()) -> Iterator[None]:
        """Execute the body if `condition` is true."""
        predecessor, initial_values = self._block, [variable.value for variable in carried]
        body, successor = self._create_name(), self._create_name()
        self.emit_statement(f"br {condition}, label {body}, label {successor}")
        self._begin_block(body)
        yield
        body_end = self._block
        self.emit_statement(f"br label {successor}")
        self._begin_block(successor)
        for variable, initial in zip(carried, initial_values, strict=True):
            incoming = f"[{initial.name}, {predecessor}], [{variable.value.name}, {body_end}]"
            variable.value = self.emit_value(initial.type, f"phi {initial.type} {incoming}")

    @contextmanager
    def do_while(self, carried: Sequence[Variable] = ()) -> Iterator[Variable]:
        """Execute the body, then repeat while the yielded variable, which it sets, is true."""
        predecessor, body, successor = self._block, self._create_name(), self._create_name()
        self.emit_statement(f"br label {body}")
        self._begin_block(body)
        first_phi = len(self._lines)
        for variable in carried:
            initial = variable.value
            variable.value = self.emit_value(
                initial.type, f"phi {initial.type} [{initial.name}, {predecessor}]"
            )
        should_repeat = Variable(self.constant(Type("i1"), 0))
        yield should_repeat
        for line_index, variable in enumerate(carried, first_phi):
            self._lines[line_index] += f", [{variable.value.name}, {self._block}]"
        self.emit_statement(f"br {should_repeat.value}, label {body}, label {successor}")
        self._begin_block(successor)

    @contextmanager
    def loop(
        self, stop: Value, step: Value | int = 1, carried: Sequence[Variable] = ()
    ) -> Iterator[Value]:
        """`for index in range(0, stop, step)`."""
        with self.if_then(stop > 0, carried), self.loop_nonempty(stop, step, carried) as index:
            yield index

    @contextmanager
    def loop_nonempty(
        self, stop: Value, step: Value | int = 1, carried: Sequence[Variable] = ()
    ) -> Iterator[Value]:
        """`loop` for a positive `stop`. Without the entry check, LLVM spills fewer registers."""
        index = Variable(stop.coerce(0))
        with self.do_while([index, *carried]) as should_repeat:
            yield index.value
            index.value += step
            should_repeat.value = index.value < stop
