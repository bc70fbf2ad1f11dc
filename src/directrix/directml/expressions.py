"""Builds graphs from expressions, inferring each output, in the manner of DirectMLX."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import operators
from .descs import OperatorDesc
from .fields import fields_of
from .graph_descs import GraphDesc, InputGraphEdgeDesc, IntermediateGraphEdgeDesc, OutputGraphEdgeDesc, validated
from .graphs import Source
from .models import Model
from .tensors import ScaleBias, TensorDesc, refusal, whole_number

if TYPE_CHECKING:
    from .device import Device


def _binary(kind: type[OperatorDesc], with_number: Any = None) -> Any:
    """`with_number` gives the scale and bias that stand for the operation with a plain number."""

    def method(self: Expression, other: Any) -> Any:
        if isinstance(other, Expression):
            return self.builder.add(kind, {"ATensor": self, "BTensor": other})[0]
        return NotImplemented if with_number is None else self.scaled(*with_number(other))

    return method


@dataclass(frozen=True, eq=False)
class Expression:
    """A tensor in a graph that is being built."""

    builder: GraphBuilder
    source: Source
    desc: TensorDesc

    def get_output_desc(self) -> TensorDesc:
        return self.desc

    def scaled(self, scale: float, bias: float, kind: type[OperatorDesc] = operators.ElementWiseIdentityDesc) -> Any:
        return self.builder.add(kind, {"InputTensor": self, "ScaleBias": ScaleBias(scale, bias)})[0]

    __add__ = __radd__ = _binary(operators.ElementWiseAddDesc, lambda number: (1, number))
    __sub__ = _binary(operators.ElementWiseSubtractDesc, lambda number: (1, -number))
    __rsub__ = _binary(operators.ElementWiseSubtractDesc, lambda number: (-1, number))
    __mul__ = __rmul__ = _binary(operators.ElementWiseMultiplyDesc, lambda number: (number, 0))
    __truediv__ = _binary(operators.ElementWiseDivideDesc, lambda number: (1 / number, 0))
    __mod__ = _binary(operators.ElementWiseModulusTruncateDesc)

    def __rtruediv__(self, number: float) -> Expression:
        return self.scaled(1, 0, operators.ElementWiseRecipDesc) * number

    def __neg__(self) -> Expression:
        return self.scaled(-1, 0)


class GraphBuilder:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._nodes: list[tuple[OperatorDesc, list[Expression | None]]] = []
        self._input_count = 0

    def input(self, index: int, desc: TensorDesc) -> Expression:
        self._input_count = max(self._input_count, whole_number("input_index", index) + 1)
        return Expression(self, Source(None, index), desc)

    def _own(self, name: str, value: Any) -> Expression:
        if not isinstance(value, Expression) or value.builder is not self:
            raise refusal(name, "must be an expression of the same builder", type(value).__name__)
        return value

    def add(
        self, kind: type[OperatorDesc], fields: Mapping[str, Any], sizes: Any = None, data_type: Any = None
    ) -> list[Any]:
        """Adds a node, with expressions for its input fields. `sizes` and `data_type` are for its first output."""
        values, inputs = dict(fields), []
        with kind.explaining():
            for field in (field for field in fields_of(kind) if field.kind == "input"):
                given = fields.get(field.name)
                entries = [
                    None if entry is None else self._own(field.name, entry)
                    for entry in (given or () if field.is_array else [given])
                ]
                descs = [entry and entry.desc for entry in entries]
                values[field.name] = descs if field.is_array else descs[0]
                inputs += entries
        desc = kind(**values)
        outputs, slots = desc.inferred_outputs(sizes, data_type), desc.slots("output")
        inferred = {slot.name: output for slot, output in zip(slots, outputs, strict=True) if slot.desc is None}
        desc = dataclasses.replace(desc, **inferred)
        desc.translate()
        self._nodes.append((desc, inputs))
        return [
            output and Expression(self, Source(len(self._nodes) - 1, at), output) for at, output in enumerate(outputs)
        ]

    def _as_written(self, output: Expression) -> Source:
        """A node's output that is written just as `output` describes it."""
        node, position = self._own("each output", output).source
        if node is None or self._nodes[node][0].slots("output")[position].desc != output.desc:
            return self.add(operators.ElementWiseIdentityDesc, {"InputTensor": output})[0].source
        return output.source

    def describe(self, outputs: Sequence[Expression]) -> GraphDesc:
        """The graph of the nodes that `outputs` need."""
        sources: list[Any] = [self._as_written(output) for output in outputs]
        needed = {source.node for source in sources}
        for number in reversed(range(len(self._nodes))):
            if number in needed:
                needed |= {entry.source.node for entry in self._nodes[number][1] if entry}
        numbers = {old: new for new, old in enumerate(sorted(needed - {None}))}
        links = [
            (entry.source, new, at)
            for old, new in numbers.items()
            for at, entry in enumerate(self._nodes[old][1])
            if entry
        ]
        return GraphDesc(
            InputCount=self._input_count,
            OutputCount=len(outputs),
            Nodes=[self._nodes[old][0] for old in numbers],
            InputEdges=[InputGraphEdgeDesc(source.position, to, at) for source, to, at in links if source.node is None],
            OutputEdges=[
                OutputGraphEdgeDesc(numbers[node], position, at) for at, (node, position) in enumerate(sources)
            ],
            IntermediateEdges=[
                IntermediateGraphEdgeDesc(numbers[source.node], source.position, to, at)
                for source, to, at in links
                if source.node is not None
            ],
        )

    def build(self, flags: int, outputs: Sequence[Expression]) -> Model:
        return Model(outputs, validated(self.describe(outputs)), *self._device.settings(flags))
