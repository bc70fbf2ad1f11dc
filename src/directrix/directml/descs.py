"""Operator descs: how one is declared, validated and translated.

A desc is a dataclass with the fields of its C struct. Its `meaning` takes the inputs as tensors, checks what is
particular to the operator, and returns the outputs. Checking those against the declared outputs is the rest of
validation, and reading them off is how the builder infers sizes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.scalar import Scalar, const
from ..ops.elementwise import cast
from .enums import TensorDataType, upper_snake
from .fields import FLOATS, Field, Types, fields_of, normalized
from .tensors import MOST_DIMENSIONS, TensorDesc, element_type, refusal

OPERATORS: dict[int, type[OperatorDesc]] = {}
OPERATOR_PREFIX = "DML_OPERATOR_"


class Slot(NamedTuple):
    """A place where one tensor is bound. A field that is an array has several."""

    name: str
    field: Field
    desc: Any


class BindPoint(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    required: bool


class BindPoints(NamedTuple):
    inputs: list[BindPoint]
    outputs: list[BindPoint]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class OperatorDesc:
    """The base of all descs. A subclass that gives a `number` is an operator."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    number: ClassVar[int]
    name: ClassVar[str]
    c_name: ClassVar[str]
    # Whether an output may be bound to exactly the bytes of an input.
    in_place: ClassVar[bool] = False
    types: ClassVar[Types] = FLOATS
    ranks: ClassVar[Sequence[int]] = range(1, MOST_DIMENSIONS + 1)
    has_one_rank: ClassVar[bool] = True
    allows_owned: ClassVar[bool] = True
    # Arrays that may be left empty, and the value that each entry then has.
    fillers: ClassVar[dict[str, float]] = {}

    def __init_subclass__(cls, number: int | None = None, **traits: Any) -> None:
        for trait, value in traits.items():
            setattr(cls, trait, value)
        # Generating the methods and the docstring of every desc would double the time that a short program takes.
        cls.__doc__ = cls.__doc__ or "An operator desc."
        dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        if number is not None:
            cls.number, cls.name = number, upper_snake(cls.__name__.removesuffix("Desc"))
            cls.c_name = OPERATOR_PREFIX + cls.name
            OPERATORS[number] = cls

    def __init__(self, **given: Any) -> None:
        values = vars(self)
        values.update({field.name: given.pop(field.name, field.default) for field in fields(self)})
        if given:
            raise TypeError(f"{type(self).__name__} has no field {min(given)!r}")
        with self.explaining():
            values.update({field.name: normalized(field, values[field.name]) for field in fields_of(self)})
            for field in fields_of(self):
                entries = values[field.name]
                if field.count and entries is not None and (entries or field.name not in self.fillers):
                    count = values[field.count] = len(entries) if values[field.count] is None else values[field.count]
                    self.require(field.name, len(entries) == count, f"must have {count} entries, as {field.count} says")

    def _field(self, name: str) -> Field:
        return next(field for field in fields_of(self) if field.name == name)

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields_of(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._values().items())})"

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(tuple(self._values().values()))

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to {name!r}; dataclasses.replace makes a changed copy")

    def entries(self, field: str, count: int) -> Sequence[Any]:
        """An array that must have `count` entries."""
        values = getattr(self, field) or ([self.fillers[field]] * count if field in self.fillers else ())
        self.require(field, len(values) == count, f"must have {count} entries for a tensor of this rank")
        counter = str(self._field(field).count)
        self.require(counter, getattr(self, counter) in (None, count), f"must be {count} for a tensor of this rank")
        return values

    @classmethod
    def explaining(cls) -> AbstractContextManager[None]:
        return explaining(cls.c_name)

    def slots(self, kind: str) -> list[Slot]:
        """The inputs or outputs in binding order, absent ones included."""
        slots: list[Slot] = []
        for field in fields_of(self):
            if field.kind == kind and field.is_array:
                slots += (
                    Slot(f"{field.name}[{at}]", field, desc) for at, desc in enumerate(getattr(self, field.name) or ())
                )
            elif field.kind == kind:
                slots.append(Slot(field.name, field, getattr(self, field.name)))
        return slots

    # Takes a tensor, or None, for each input. Gives one for each output; floats may be left widened.
    meaning: ClassVar[Callable[..., Any]]

    def kept_outputs(self) -> Sequence[int]:
        """The outputs whose earlier contents `meaning` takes, after its inputs."""
        return ()

    def require(self, field: str, holds: Any, rule: str, value: Any = None) -> None:
        if not holds:
            raise refusal(field, rule, getattr(self, field) if value is None else value)

    def require_sizes(self, field: str, sizes: Sequence[Any], stretches: bool = False) -> None:
        """If the tensor is present. With `stretches`, any of its sizes may be 1 instead."""
        if (desc := getattr(self, field)) is not None:
            pairs = zip(desc.sizes, sizes, strict=False)
            fits = len(desc.sizes) == len(sizes) and all(a == b or (stretches and a == 1) for a, b in pairs)
            self.require(
                f"{field}.Sizes", fits, f"must be {list(sizes)}{', or 1 in place of any' * stretches}", desc.sizes
            )

    def require_type(self, field: str, desc: TensorDesc, types: Sequence[TensorDataType], reason: str = "") -> None:
        rule = f"must be {' or '.join(kind.name for kind in types)}{reason}"
        self.require(f"{field}.DataType", desc.data_type in types, rule, desc.data_type)

    def axis(self, rank: int) -> int:
        axis = vars(self)["Axis"]
        self.require("Axis", axis < rank, f"must be below the rank, {rank}")
        return axis

    def axes(self, rank: int) -> list[int]:
        axes = vars(self)["Axes"]
        are_valid = axes and len(set(axes)) == len(axes) and max(axes) < rank
        self.require("Axes", are_valid, f"must be one or more distinct axes below the rank, {rank}")
        return sorted(axes)

    def _hint(self, field: str, what: str) -> Any:
        """What the builder's caller said of the first output."""
        return vars(self).get("hints", {}).get(what) if field == self.slots("output")[0].name else None

    def output_sizes(self, field: str = "OutputTensor", inferred: Sequence[Any] | None = None) -> tuple[Any, ...]:
        """For an operator whose result depends on the sizes that are declared for it."""
        desc = getattr(self, field)
        if (sizes := desc.sizes if desc else self._hint(field, "sizes") or inferred) is None:
            raise Error(f"the sizes of {field} cannot be inferred; give output_sizes")
        return tuple(sizes)

    def output_type(self, field: str = "OutputTensor", inferred: DType | None = None) -> DType:
        desc = getattr(self, field)
        data_type = desc.data_type if desc else self._hint(field, "data_type")
        if (dtype := element_type(data_type) if data_type else inferred) is None:
            raise Error(f"the data type of {field} cannot be inferred; give output_type")
        return dtype

    def union(self, field: str, dtype: DType) -> Scalar:
        """A DML_SCALAR_UNION that goes with tensors of `dtype`."""
        type_field = str(self._field(field).data_type_field)
        self.require(type_field, getattr(self, type_field).name == dtype.name, f"must be the tensors' {dtype.name}")
        value = getattr(self, field)
        fits = dtype.is_float or (dtype.lowest <= value <= dtype.highest and value == int(value))
        self.require(field, fits, f"must be a value of {dtype.name}")
        return const(value, dtype)

    def require_complete(self, kinds: Sequence[str] = ("input", "attribute")) -> None:
        for field in fields_of(self):
            if field.kind in kinds and not field.optional and not field.is_count:
                self.require(field.name, getattr(self, field.name) is not None, "is required", "missing")

    def _expected_type(self, slot: Slot, slots: Sequence[Slot]) -> tuple[str, Types]:
        """The types that a tensor may have, and the field that says so, if one does."""
        field = slot.field
        if field.like or field.types:
            leader = next((other for other in slots if other.name == field.like), slot)
        else:
            leader = next(other for other in slots if not other.field.types and not other.field.like)
        if leader is slot:
            return "", field.types or self.types
        return f", like {leader.name}", (leader.desc.data_type,)

    def _check_tensors(self) -> None:
        slots = [slot for slot in self.slots("input") + self.slots("output") if slot.desc is not None]
        for slot in slots:
            name, desc, (reason, types) = slot.name, slot.desc, self._expected_type(slot, slots)
            self.require_type(name, desc, types, reason)
            if self.has_one_rank:
                self._check_rank(slot, slots[0])
            is_output = slot.field.kind == "output"
            may_be_owned, collides = self.allows_owned and not is_output, is_output and desc.overlaps_itself()
            self.require(f"{name}.Flags", may_be_owned or not desc.is_owned, "must be NONE", desc.flags)
            self.require(f"{name}.Strides", not collides, "must not make elements overlap", desc.strides)

    def _check_rank(self, slot: Slot, first: Slot) -> None:
        field, sizes, rank = f"{slot.name}.Sizes", slot.desc.sizes, len(first.desc.sizes)
        wanted = f"{self.ranks[0]} to {self.ranks[-1]}" if len(self.ranks) > 1 else self.ranks[0]
        self.require(field, len(sizes) in self.ranks, f"must have {wanted} dimensions", sizes)
        self.require(field, len(sizes) == rank, f"must have {rank} dimensions, like {first.name}", sizes)

    def results(self, inputs: Sequence[Tensor | None] | None = None) -> list[Tensor | None]:
        """The meaning of each output, declared or not, for tensors in binding order, followed by any kept outputs."""
        with self.explaining():
            self.require_complete()
            self._check_tensors()
            if inputs is None:
                outputs = self.slots("output")
                descs = [slot.desc for slot in self.slots("input")] + [outputs[at].desc for at in self.kept_outputs()]
                inputs = [desc and Tensor(tuple(desc.sizes), desc.element_type) for desc in descs]
            results = self.meaning(*inputs)
            return [results] if isinstance(results, Tensor) else list(results)

    def translate(self, inputs: Sequence[Tensor | None] | None = None) -> list[Tensor | None]:
        """Validates the desc, and gives a tensor for each output that it declares."""
        with self.explaining():
            self.require_complete(["output"])
            self.require(
                "at least one output", any(slot.desc for slot in self.slots("output")), "is required", "missing"
            )
        results, outputs = self.results(inputs), []
        with self.explaining():
            for (name, _, desc), result in zip(self.slots("output"), results, strict=True):
                if desc is not None and result is not None:
                    self.require(
                        f"{name}.Sizes", tuple(desc.sizes) == result.shape, f"must be {list(result.shape)}", desc.sizes
                    )
                outputs.append(desc and result and cast(result, desc.element_type))
        return outputs

    def inferred_outputs(self, sizes: Any = None, data_type: Any = None) -> list[TensorDesc | None]:
        """Packed descs for the outputs, the first with any `sizes` and `data_type`. Declared ones stay as they are."""
        hinted = copy.copy(self)
        with self.explaining():
            stated = TensorDesc(data_type or TensorDataType.UINT8, [1] if sizes is None else sizes)
        vars(hinted)["hints"] = {
            "sizes": None if sizes is None else stated.sizes,
            "data_type": data_type and stated.data_type,
        }
        known, descs = [slot for slot in self.slots("input") if slot.desc], []
        for slot, result in zip(self.slots("output"), hinted.results(), strict=True):
            desc = slot.desc
            if desc is None and result is not None:
                types = self._expected_type(slot, [*known, slot])[1]
                own = TensorDataType.__members__.get(result.dtype.name)
                chosen = hinted._hint(slot.name, "data_type") or (own if own in types else types[0])
                desc = TensorDesc(chosen, hinted._hint(slot.name, "sizes") or result.shape)
            known += [slot._replace(desc=desc)] if desc else []
            descs.append(desc)
        return descs


def bind_points(desc: OperatorDesc) -> BindPoints:
    """The desc's tensor fields in binding order. An absent optional tensor keeps its place."""

    def points(kind: str) -> list[BindPoint]:
        found = (field for field in fields_of(desc) if field.kind == kind)
        return [BindPoint(f.name, len(getattr(desc, f.name) or ()) if f.is_array else 1, not f.optional) for f in found]

    return BindPoints(points("input"), points("output"))


def as_float_attribute(value: float, dtype: DType) -> Scalar:
    """A FLOAT field as an element of a tensor. An integer loses the fraction, and saturates."""
    return const(value, DType.FLOAT32).to(dtype)
