"""Writes LLVM IR as text, with structured loops and branches.

The text goes straight to code generation, with no optimisation passes, so loops come out already rotated.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...ir.dtypes import DType

_FLOATS = {"half": "f16", "float": "f32", "double": "f64"}


class Value(NamedTuple):
    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        element = "p0" if self.element == "ptr" else _FLOATS.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def register_type(dtype: DType) -> str:
    """16-bit floats travel as their bits."""
    return {DType.BOOL: "i1", DType.FLOAT32: "float", DType.FLOAT64: "double"}.get(dtype, f"i{dtype.bits}")


def memory_type(dtype: DType) -> str:
    return "i8" if dtype is DType.BOOL else register_type(dtype)


def literal(number: Any, element: str = "i64") -> Value:
    if element in _FLOATS:
        return Value(f"0x{struct.pack('>d', number).hex()}", element)
    half_range = 1 << int(element[1:]) - 1
    return Value(str((int(number) + half_range) % (2 * half_range) - half_range), element)


def lane_numbers(numbers: Sequence[int], element: str = "i64") -> Value:
    return Value(f"<{', '.join(f'{element} {number}' for number in numbers)}>", element, len(numbers))


@dataclass
class Loop:
    """`values` are the carried values, and after the loop its results. The body sets `following`."""

    index: Value
    values: list[Value]
    following: Sequence[Value] = field(default_factory=list)
    proceed: Value | None = None


class Function:
    def __init__(self, header: str, declarations: dict[str, None]) -> None:
        self._header, self._declarations = header, declarations
        self._numbers = itertools.count()
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._block = "entry"

    def text(self) -> str:
        return "\n".join((f"define {self._header} #0 {{", "entry:", *self._stack, *self._lines, "  ret void", "}"))

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def _fresh(self, element: str, lanes: int = 1) -> Value:
        return Value(f"%v{next(self._numbers)}", element, lanes)

    def make(self, instruction: str, element: str, lanes: int = 1) -> Value:
        value = self._fresh(element, lanes)
        self.do(f"{value.name} = {instruction}")
        return value

    def stack_memory(self, nbytes: int) -> Value:
        value = self._fresh("ptr")
        self._stack.append(f"  {value.name} = alloca [{nbytes} x i8], align 64")
        return value

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.name[0] not in "%@":
            return Value(f"splat ({value})", value.element, lanes)
        wide = vector_type(value.element, lanes)
        first = self.make(f"insertelement {wide} poison, {value}, i64 0", value.element, lanes)
        return self.make(f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer", value.element, lanes)

    def aligned(self, *values: Value) -> list[Value]:
        lanes = max(value.lanes for value in values)
        return [self.splat(value, lanes) for value in values]

    def binary(self, opcode: str, a: Value, b: Value | int) -> Value:
        a, b = self.aligned(a, literal(b, a.element) if isinstance(b, int) else b)
        return self.make(f"{opcode} {a}, {b.name}", "i1" if "cmp" in opcode else a.element, a.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        lanes = max(condition.lanes, a.lanes, b.lanes)
        return self.make(f"select {condition}, {self.splat(a, lanes)}, {self.splat(b, lanes)}", a.element, lanes)

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        if element == value.element:
            return value
        return self.make(f"{opcode} {value} to {vector_type(element, value.lanes)}", element, value.lanes)

    def shuffle(self, a: Value, picks: Sequence[int], b: Value | None = None) -> Value:
        if len(picks) == 1:
            return self.make(f"extractelement {a}, i64 {picks[0]}", a.element)
        return self.make(f"shufflevector {a}, {b or a}, {lane_numbers(picks, 'i32')}", a.element, len(picks))

    def call(self, name: str, arguments: Sequence[Value], like: Value | None = None) -> Any:
        """Calls an intrinsic that returns the type of `like`, or nothing."""
        result = like.type if like else "void"
        self._declarations[f"declare {result} @{name}({', '.join(argument.type for argument in arguments)})"] = None
        instruction = f"call {result} @{name}({', '.join(map(str, arguments))})"
        return self.make(instruction, like.element, like.lanes) if like else self.do(instruction)

    def intrinsic(self, name: str, *operands: Value) -> Value:
        aligned = self.aligned(*operands)
        return self.call(f"llvm.{name}.{aligned[0].suffix}", aligned, aligned[0])

    def by_register(self, instruction: Callable[..., Value], width: int, *operands: Value) -> Value:
        """Applies an instruction that takes exactly `width` lanes to any power of two of them."""
        lanes = max(operand.lanes for operand in operands)
        wide = [self.splat(operand, lanes if lanes > 1 else width) for operand in operands]
        parts = [
            instruction(*(self.shuffle(value, [(first + at) % lanes for at in range(width)]) for value in wide))
            for first in range(0, lanes, width)
        ]
        return self.shuffle(self.concatenate(parts), range(lanes))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        """A power of two of equal vectors, as one."""
        while len(parts) > 1:
            parts = [self.shuffle(a, range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    def any_lane(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.call(f"llvm.vector.reduce.or.{mask.suffix}", [mask], Value("", "i1"))

    def address(self, base: Value, element: str, offset: Value | int) -> Value:
        offset = literal(offset) if isinstance(offset, int) else offset
        return self.make(f"getelementptr {element}, {base}, {offset}", "ptr", offset.lanes)

    def load(self, address: Value, element: str, lanes: int = 1, mask: Value | None = None) -> Value:
        """Consecutive elements or, from a vector of addresses, scattered ones. Masked lanes give zero."""
        zero = Value("zeroinitializer", element, lanes)
        if address.lanes == 1 and mask is None:
            return self.make(f"load {zero.type}, {address}, align 1", element, lanes)
        name = f"llvm.masked.{'load' if address.lanes == 1 else 'gather'}.{zero.suffix}.{address.suffix}"
        return self.call(name, [address, literal(1, "i32"), self.splat(mask or literal(1, "i1"), lanes), zero], zero)

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        if address.lanes == 1 and mask is None:
            return self.do(f"store {value}, {address}, align 1")
        name = f"llvm.masked.{'store' if address.lanes == 1 else 'scatter'}.{value.suffix}.{address.suffix}"
        return self.call(name, [value, address, literal(1, "i32"), self.splat(mask or literal(1, "i1"), value.lanes)])

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._labels(2)
        self.do(f"br {condition}, label %{body}, label %{after}")
        self._begin(body)
        yield
        self.do(f"br label %{after}")
        self._begin(after)

    def return_if(self, condition: Value) -> None:
        leave, stay = self._labels(2)
        self.do(f"br {condition}, label %{leave}, label %{stay}")
        self._begin(leave)
        self.do("ret void")
        self._begin(stay)

    @contextmanager
    def loop(self, start: Value, stop: Value, carried: Sequence[Value] = ()) -> Iterator[Loop]:
        """Counts from `start` to `stop`, or until the body's `proceed` is false."""
        if start.name.isdigit() and stop.name.isdigit() and int(stop.name) - int(start.name) == 1:
            once = Loop(start, list(carried))
            yield once
            once.values = self._settled(once.following, carried)
            return
        before, (body, after) = self._block, self._labels(2)
        self.do(f"br {self.binary('icmp slt', start, stop)}, label %{body}, label %{after}")
        self._begin(body)
        index, *values = phis = [self._fresh(value.element, value.lanes) for value in (start, *carried)]
        place, loop = len(self._lines), Loop(index, values)
        yield loop
        following = [self.binary("add nsw", index, 1), *self._settled(loop.following, carried)]
        again = self.binary("icmp ne", following[0], stop)
        self.do(
            f"br {self.binary('and', again, loop.proceed) if loop.proceed else again}, label %{body}, label %{after}"
        )
        merges = [
            f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
            for old, new in zip((start, *carried), following, strict=True)
        ]
        self._lines[place:place] = [f"  {phi.name} = {merge}" for phi, merge in zip(phis, merges, strict=True)]
        self._begin(after)
        loop.values = [self.make(merge, old.element, old.lanes) for merge, old in zip(merges[1:], carried, strict=True)]

    def _settled(self, following: Sequence[Value], carried: Sequence[Value]) -> list[Value]:
        return [self.splat(new, old.lanes) for new, old in zip(following, carried, strict=True)]
