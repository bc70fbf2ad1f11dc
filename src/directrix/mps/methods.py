"""Checks one method of a program, and works out what each instruction reads and writes.

The exporter writes no instruction for a view of planned memory: the view is just another value at the same place. So
values are tied together by place, and whatever is read before anything has been written there is state.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..flat import Record
from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from ..ir.limits import require_node_count
from . import aten
from .blobs import OLD_RELEASES, Blob, has_header
from .checks import checked_shape, entry, leading_array
from .container import Container
from .program_schema import scalar_type
from .schema import IDENTIFIER

NUMBER_TYPES = {"Int": DType.INT64, "Double": DType.FLOAT64, "Bool": DType.BOOL}
APPEND = "executorch_prim::et_copy_index"
_MPS = "MPSBackend"
_ITEM_KINDS = {"IntList": ("Int",), "TensorList": ("Tensor",), "OptionalTensorList": ("Tensor", "Null")}


class Place(NamedTuple):
    memory: int
    offset: int


class Slot(NamedTuple):
    """A tensor's declaration. `contents` is a constant's value, or the value that state starts from."""

    dtype: DType
    shape: tuple[int, ...]
    is_dynamic: bool
    place: Place | None
    contents: np.ndarray | None

    @property
    def is_constant(self) -> bool:
        return self.contents is not None and self.place is None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.bytes


class Step(NamedTuple):
    """`action` is an operator, a delegate's graph, a jump's destination, or None for a move."""

    name: str
    action: aten.Operator | Blob | int | None
    reads: Sequence[int]
    writes: Sequence[int] = ()


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _place(tensor: Record) -> Place | None:
    planned = tensor.allocation_info
    return planned and Place(planned.memory_id, planned.memory_offset_high << 32 | planned.memory_offset_low)


def _slot(tensor: Record, container: Container) -> Slot:
    dtype, is_dynamic, extra = scalar_type(tensor.scalar_type), tensor.shape_dynamism != 0, tensor.extra_tensor_info
    shape, order = checked_shape(tensor.sizes, is_dynamic), tensor.dim_order or range(len(tensor.sizes))
    if extra and extra.location:
        raise Error(
            f"{extra.fully_qualified_name!r} is kept in a separate .ptd file; export without external constants"
        )
    if sorted(order) != list(range(len(shape))) or tensor.storage_offset or tensor.layout:
        raise Error("its layout in memory is not a dense one")
    place, contents = _place(tensor), None
    if number := tensor.data_buffer_idx:
        segment = extra.mutable_data_segments_idx if extra else 0
        data = container.initial_value(segment, number) if place else container.constant(number)
        contents = leading_array(data, dtype, checked_shape([shape[axis] for axis in order])).transpose(
            np.argsort(order)
        )
    elif 0 in shape and not is_dynamic:
        place, contents = None, np.empty(shape, dtype.numpy)
    return Slot(dtype, shape, is_dynamic, place, contents)


def _blob(delegate: Record, container: Container) -> Blob:
    if delegate.id != _MPS:
        raise Error(f"it was lowered for {delegate.id!r}; only {_MPS} runs here, so export for it or for no delegate")
    data = container.delegate(delegate.processed)
    if not has_header(data):
        raise Error(f"it comes from {OLD_RELEASES}" if data[4:8] == IDENTIFIER else "its data is not an MPS graph")
    return Blob(data)


class Method:
    def __init__(self, plan: Record, container: Container) -> None:
        self._plan, self.values = plan, [value.value or Record("Null") for value in plan.values]
        self.inputs: Sequence[int] = plan.inputs
        self.blobs: list[Blob] = []
        for number, delegate in enumerate(plan.delegates):
            with explaining(f"delegate {number}"):
                self.blobs.append(_blob(delegate, container))
        self._refuse_unsupported()
        self.tensors: dict[int, Slot] = {}
        for id, value in enumerate(self.values):
            with explaining(f"value {id}"):
                if value.kind == "Tensor":
                    self.tensors[id] = _slot(value, container)
                for item in self.items(id):
                    if value.kind in _ITEM_KINDS and self._value(item).kind not in _ITEM_KINDS[value.kind]:
                        raise Error(f"a {value.kind} cannot hold a {self.values[item].kind}")
        if len(plan.chains) != 1:
            raise Error(f"it has {len(plan.chains)} chains of instructions, not one")
        self.steps: list[Step] = []
        for number, instruction in enumerate(plan.chains[0].instructions):
            with explaining(f"instruction {number}"):
                self.steps.append(self._step(instruction.call))
        self.draws = any(isinstance(step.action, aten.Operator) and step.action.is_random for step in self.steps)
        require_node_count(sum(len(step.action.nodes) if isinstance(step.action, Blob) else 1 for step in self.steps))
        self.state: list[int] = []
        self.bases: dict[int, int] = {}
        self._tie_values()

    def _value(self, id: int) -> Record:
        return entry(self.values, id, "value")

    def items(self, id: int) -> Iterator[int]:
        """The values in a list, or the value itself."""
        value = self._value(id)
        is_optional = value.kind == "OptionalTensorList"
        return (item for item in getattr(value, "ids", [id]) if item != -1 or not is_optional)

    def _refuse_unsupported(self) -> None:
        names = ((operator.name or "", operator.overload or "") for operator in self._plan.operators)
        missing = [".".join(filter(None, name)) for name in names if name[0] != APPEND and not aten.find(*name)]
        if missing:
            raise Error(f"it uses operators that are not supported: {', '.join(map(repr, sorted(set(missing))))}")

    def _step(self, call: Any) -> Step:
        match call and call.kind:
            case "KernelCall":
                return self._kernel_call(entry(self._plan.operators, call.op_index, "operator"), call.args)
            case "DelegateCall":
                blob = entry(self.blobs, call.delegate_index, "delegate")
                if len(call.args) != len(blob.inputs) + len(blob.outputs):
                    raise Error(
                        f"it passes {len(call.args)} tensors to a graph with {len(blob.inputs)} inputs and "
                        f"{len(blob.outputs)} outputs"
                    )
                if any(own.type.is_complex for own in blob.inputs + blob.outputs):
                    raise Error("a program cannot pass complex tensors")
                count = len(blob.inputs)
                return Step(f"delegate {call.delegate_index}", blob, call.args[:count], call.args[count:])
            case "MoveCall":
                return Step("move", None, [call.move_from], [call.move_to])
            case "JumpFalseCall":
                if not 0 <= call.destination_instruction <= len(self._plan.chains[0].instructions):
                    raise Error(f"there is no instruction {call.destination_instruction} to jump to")
                return Step("jump", call.destination_instruction, [call.cond_value_index])
            case "FreeCall":
                self._value(call.value_index)
                return Step("free", None, ())
        raise Error("it has no kind")

    def _kernel_call(self, operator: Record, args: Sequence[int]) -> Step:
        """The last argument is the returned value. An out variant has its results just before that, too."""
        if len(args) < 2:
            raise Error(f"{operator.name} has too few arguments")
        if operator.name == APPEND:
            return Step(APPEND, None, args[1:], args[:1])
        *reads, returned = args
        writes = list(self.items(returned))
        if not writes:
            raise Error(f"{operator.name} has no results")
        if is_in_place(operator.name):
            writes = [reads[0], returned]
        elif self.values[returned].kind not in NUMBER_TYPES and list(self.items(reads[-1])) == writes:
            reads.pop()
        elif len(writes) > 1 and reads[-len(writes) :] == writes:
            del reads[-len(writes) :]
        return Step(operator.name, aten.find(operator.name, operator.overload or ""), reads, writes)

    def _tie_values(self) -> None:
        defined: set[int] = set()
        owners: dict[Place | None, int] = {}

        def define(id: int) -> None:
            if self._value(id).kind not in ("Tensor", "Null", "String", *NUMBER_TYPES):
                raise Error(f"value {id} is a {self.values[id].kind}, which cannot be assigned")
            if id in self.tensors and id not in self.bases:
                defined.add(id)
                owners[self.tensors[id].place or None] = id

        def use(id: int) -> None:
            slot = self.tensors.get(id)
            if slot is None or slot.is_constant or id in defined or id in self.bases:
                return
            if slot.place and slot.place in owners:
                self.bases[id] = owners[slot.place]
                return
            checked_shape(slot.shape)
            sizes = self._plan.non_const_buffer_sizes
            if slot.place and slot.place.offset + slot.nbytes > entry(sizes, slot.place.memory, "memory"):
                raise Error(f"value {id} does not fit in the memory planned for it")
            self.state.append(id)
            define(id)

        for id in self._plan.inputs:
            define(id)
        for step in (*self.steps, Step("return", None, self._plan.outputs)):
            for id in step.reads:
                for item in self.items(id):
                    use(item)
            for id in step.writes:
                define(id)

    def describe(self) -> list[tuple[str, str, str]]:
        rows = [row for number, blob in enumerate(self.blobs) for row in blob.describe(f"delegate {number}")]
        kernels = Counter(step.name for step in self.steps if isinstance(step.action, aten.Operator))
        rows += (("operator", name, str(count)) for name, count in kernels.most_common())
        if constants := [slot.nbytes for slot in self.tensors.values() if slot.is_constant and slot.nbytes]:
            rows.append(("constants", str(len(constants)), f"{sum(constants):,} bytes outside the delegates"))
        return rows
