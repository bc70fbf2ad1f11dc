"""Traces a method's instructions into one graph.

A jump on a known value is simply taken, which unrolls `map` and `scan`. One on a tensor is a `cond`: a branch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..ir.build import branch, constant, copy, labelled, require, tabulate
from ..ir.dtypes import DType
from ..ir.errors import Error, explaining
from ..ir.graph import Tensor
from ..ir.guards import at_least, equal, is_decidable, shown
from ..ir.index import Index
from ..ir.limits import require_nesting
from ..ops.elementwise import cast, elementwise
from ..ops.movement import reshape
from ..ops.reductions import along, smallest
from ..ops.shapes import only_element
from ..runtime.watching import Watch
from .aten import Operator
from .aten.creation import scalar_of
from .aten.elementwise import as_tensor
from .aten.movement import stack
from .blobs import Blob
from .checks import without_ones
from .graphs import trace_graph
from .methods import APPEND, NUMBER_TYPES, Method, Slot, Step, is_in_place

DRAWS = -1  # The id of the count of random tensors drawn so far, which is the key of the next.
_MOST_REPEATS = 20_000  # Instructions run again by loops.


class _Rows(tuple[Tensor, ...]):
    """What a loop has appended so far."""


def _conformed(x: Tensor, slot: Slot) -> Tensor:
    """`x` as it is declared. Axes of size 1 may be missing or spare, as a scalar may be computed in a vector."""
    if x.rank != len(slot.shape) and without_ones(x.shape) == without_ones(slot.shape):
        x = reshape(x, slot.shape)
    suits = at_least if slot.is_dynamic else equal
    pairs = zip(slot.shape, x.shape, strict=False)
    if x.rank != len(slot.shape) or not all(suits(declared, size) for declared, size in pairs if is_decidable(size)):
        raise Error(f"a tensor of {shown(x.shape)} is declared {'at most ' * slot.is_dynamic}{list(slot.shape)}")
    if not slot.is_dynamic and x.shape != slot.shape:
        # The exporter has proved that the size, which may come from the data, is always the declared one.
        return tabulate(slot.shape, lambda *at: x[at].to(slot.dtype))
    return cast(x, slot.dtype)


class _Machine:
    def __init__(self, method: Method, watch: Watch | None) -> None:
        self._watch = watch
        self._method, self._budget, self._depth = method, len(method.steps) + _MOST_REPEATS, 0
        self.values: dict[int, Any] = {}

    def read(self, id: int) -> Any:
        method = self._method
        if id in method.bases:
            base, slot = self.read(method.bases[id]), method.tensors[id]
            if base.dtype is not slot.dtype:
                raise Error(f"value {id} views a tensor of {base.dtype} as {slot.dtype}")
            return reshape(base, slot.shape)
        if isinstance(value := self.values.get(id), _Rows):
            return stack(value, 0, dtype=value[0].dtype)
        if value is not None:
            return value
        if id in method.tensors:
            if not method.tensors[id].is_constant:
                raise Error(f"nothing before it defines value {id}")
            return constant(method.tensors[id].contents)
        record = method.values[id]
        if hasattr(record, "ids"):
            return tuple(None if item == -1 else self.read(item) for item in record.ids)
        return getattr(record, "content", None)

    def write(self, id: int, value: Any) -> None:
        method = self._method
        if id not in method.tensors:
            is_number = isinstance(value, int | float | Index) or (isinstance(value, Tensor) and value.rank == 0)
            if not is_number or method.values[id].kind not in NUMBER_TYPES:
                raise Error(f"value {id} is a {method.values[id].kind}, and cannot be {value!r}")
        elif not isinstance(value, Tensor):
            raise Error(f"value {id} is a tensor, and cannot be {value!r}")
        else:
            value = _conformed(value, method.tensors[id])
            if id in method.bases:
                id = method.bases[id]
                value = _conformed(reshape(value, self.read(id).shape), method.tensors[id])
        self.values[id] = value

    def tensor(self, id: int) -> Tensor:
        if not isinstance(value := self.read(id), Tensor | Index | int | float):
            raise Error(f"value {id} is not a tensor")
        return as_tensor(value)

    def run(self, at: int, stop: int) -> None:
        while at < stop:
            self._budget -= 1
            if self._budget < 0:
                raise Error(f"its loops repeat more than {_MOST_REPEATS} instructions")
            step = self._method.steps[at]
            title = f"{step.name} (instruction {at})"
            if isinstance(step.action, int):
                at = self._jump(at, step.reads[0], step.action)
                continue
            with explaining(title):
                if isinstance(step.action, Blob):
                    results = trace_graph(step.action, [self.tensor(id) for id in step.reads], self._watch_inside(step))
                elif isinstance(step.action, Operator):
                    with labelled(title) as made:
                        results = self._call(step.action, step)
                        made += (result for result in results if isinstance(result, Tensor))
                elif step.name == APPEND:
                    self._append(step)
                    results = []
                else:
                    results = [self.read(id) for id in step.reads]
                for id, result in zip(step.writes, results, strict=False):
                    if result is not None or not isinstance(step.action, Operator):
                        self.write(id, result)
            self._show(title, step.writes)
            at += 1

    def _show(self, title: str, ids: Sequence[int]) -> None:
        """Tensors inside a branch exist only if it is taken, so they are not shown."""
        if self._watch and not self._depth:
            named = {f"value_{id}": x for id in ids if isinstance(x := self.values.get(id), Tensor)}
            if named:
                self._watch(title, named)

    def _watch_inside(self, step: Step) -> Watch | None:
        if (watch := self._watch) is None or self._depth:
            return None
        prefix = step.name.replace(" ", "_")
        return lambda title, made: watch(f"{step.name}: {title}", {f"{prefix}/{name}": x for name, x in made.items()})

    def _call(self, operator: Operator, step: Step) -> list[Any]:
        method, first = self._method, step.writes[0]
        dtype = method.tensors[first].dtype if first in method.tensors else NUMBER_TYPES.get(method.values[first].kind)
        if dtype is None:
            raise Error("its result is neither a tensor nor a number")
        context: dict[str, Any] = {"dtype": dtype, "count": len(step.writes)}
        if operator.is_random:
            context["key"] = only_element(self.values[DRAWS])
            self.values[DRAWS] = elementwise(lambda count: count + 1, self.values[DRAWS])
        results = operator([self.read(id) for id in step.reads], **context)
        results *= 1 + is_in_place(step.name)
        if len(results) != len(step.writes):
            raise Error(f"it has {len(results)} results, not {len(step.writes)}")
        return results

    def _append(self, step: Step) -> None:
        if len(step.reads) != 2 or step.writes[0] not in self._method.tensors:
            raise Error("it takes two tensors and a position")
        position, earlier = self.read(step.reads[1]), self.values.get(step.writes[0])
        rows = earlier if isinstance(earlier, _Rows) and position != 0 else ()
        if position != len(rows):
            raise Error(f"row {position!r} cannot follow {len(rows)} rows")
        self.values[step.writes[0]] = _Rows((*rows, self.tensor(step.reads[0])))

    def _jump(self, at: int, condition_id: int, destination: int) -> int:
        if isinstance(condition := self.read(condition_id), int):
            return at + 1 if condition else destination
        # The arm for true ends by jumping over the arm for false.
        steps = self._method.steps
        end = steps[destination - 1].action if at + 1 < destination else None
        if not isinstance(end, int) or end < destination or self.read(steps[destination - 1].reads[0]) is not False:
            raise Error(f"the jump at instruction {at} depends on the data, but is not a `cond`")
        require_nesting(self._depth + 1)
        arms = (at + 1, destination - 1), (destination, end)
        first, second = ({id for step in steps[slice(*arm)] for id in step.writes} for arm in arms)
        joined = sorted(first & second) + [DRAWS] * self._method.draws
        before = self.values

        def trace_arm(start: int, stop: int) -> list[Tensor]:
            self.values = dict(before)
            self.run(start, stop)
            return [self.tensor(id) for id in joined]

        flag = cast(self.tensor(condition_id), DType.BOOL)
        flag = along(flag, range(flag.rank), False, smallest)
        self._depth += 1
        results = branch(flag, lambda: trace_arm(*arms[0]), lambda: trace_arm(*arms[1]))
        self._depth -= 1
        self.values = before | dict(zip(joined, results, strict=True))
        self._show(f"cond (instruction {at})", [id for id in joined if id != DRAWS])
        return end


def trace_method(
    method: Method, given: Mapping[int, Tensor], wanted: Sequence[int], watch: Watch | None
) -> list[Tensor]:
    """The values of `wanted` after a call that starts from the inputs and state in `given`."""
    machine = _Machine(method, watch)
    for id, x in given.items():
        if id in method.tensors:
            with explaining(f"input_{method.inputs.index(id)}" if id in method.inputs else "state"):
                machine.write(id, x)
    machine.values.update({DRAWS: given[DRAWS]} if method.draws else {})
    machine.run(0, len(method.steps))
    results = [machine.tensor(id) for id in wanted]
    for at, id in enumerate(wanted):
        if id in method.tensors:
            results[at] = _conformed(results[at], method.tensors[id])
        elif id != DRAWS:
            results[at] = cast(results[at], NUMBER_TYPES[method.values[id].kind])
    # A number among the inputs was fixed when the program was exported.
    for at, id in enumerate(method.inputs):
        if results and method.values[id].kind in NUMBER_TYPES:
            x, fixed = given[id], method.values[id].content
            message = f"input_{at} must be {fixed!r}, as it was when the program was exported"
            results[0] = require(copy(results[0]), x[()].equals(scalar_of(fixed, x.dtype)), message)
    return results
