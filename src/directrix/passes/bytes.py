"""Runs products of quantized tensors on their bytes.

The sum of `(a - za) sa` times `(b - zb) sb` is `sa sb (Σab - za Σb - zb Σa + n za zb)` wherever the scales and zero
points do not change along it. The scales move out first, before constant folding can turn the weights into floats.
The zero points move out after it, when those that are zero are known to be.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

from ..ir.dtypes import DType
from ..ir.expr import rewrite, substitute, walk
from ..ir.graph import Block, Constant, Load, Map, Node, Tensor, loads
from ..ir.index import Axis, bounds, points
from ..ir.loops import Contract, Looping, Reduce, is_no_loop, monoid
from ..ir.scalar import TRUE, Apply, Const, Scalar, all_of, as_scalar, conjuncts, const, select
from .inline import absorb, contains, is_view, zero_outside
from .simplify import simplify

_SUM, _REAL, _BYTES = DType.INT32, DType.FLOAT32, (DType.INT8, DType.UINT8)
_DEEPEST = _SUM.highest // (255 * 255)  # Floats would go on where a longer sum of integers could wrap.
_NO_ZERO, _NO_SCALE = const(0, _SUM), const(1, _REAL)
Maps = Mapping[Tensor, Map]


class _Quantized(NamedTuple):
    """`(level - zero) * scale` where `inside` holds, and 0 elsewhere."""

    level: Load
    zero: Scalar = _NO_ZERO
    scale: Scalar = _NO_SCALE
    inside: Scalar = TRUE

    def within(self, condition: Scalar) -> _Quantized:
        return self._replace(inside=all_of([condition, self.inside]))

    @property
    def centred(self) -> Scalar:
        return select(self.inside, self.level.to(_SUM) - self.zero, 0)


def _fits(zero: Scalar, dtype: DType) -> bool:
    if isinstance(zero, Const):
        return bool(dtype.lowest <= zero.value <= dtype.highest)
    return isinstance(zero, Apply) and zero.operation == "cast" and zero.operands[0].dtype is dtype


def _quantized(value: Scalar, axes: tuple[Axis, ...], maps: Maps, steps: int = 16) -> _Quantized | None:
    """Looks back through at most `steps` of `maps` for the bytes behind an operand of a sum over `axes`."""

    def behind(operand: Scalar) -> _Quantized | None:
        return _quantized(operand, axes, maps, steps - isinstance(value, Load))

    def is_parameter(operand: Scalar) -> bool:
        return operand.free.isdisjoint(axes) and not contains([operand], Looping)

    match value:
        case Load(tensor) if tensor.dtype in _BYTES:
            return _Quantized(value).within(value.inside)
        case Load(tensor, index) if steps and tensor in maps:
            found = behind(substitute(maps[tensor].value, dict(zip(maps[tensor].axes, index, strict=True))))
            return found and found.within(value.inside)
        case Apply("cast", dtype, (operand,)) if dtype.is_float or (dtype is _SUM and operand.dtype.is_integer):
            return behind(operand)
        case Apply("select", dtype, (condition, operand, other)) if other is const(0, dtype) and not loads([condition]):
            return (found := behind(operand)) and found.within(condition)
        case Apply("sub", DType.INT32, (Apply("cast", _, (Load() as level,)), zero)) if level.dtype in _BYTES:
            return _Quantized(level, zero) if is_parameter(zero) and _fits(zero, level.dtype) else None
        case Apply("mul", DType.FLOAT32, (operand, scale)) if is_parameter(scale):
            return (found := behind(operand)) and found._replace(scale=found.scale * scale)
    return None


def _operands(loop: Any, maps: Maps) -> tuple[_Quantized, _Quantized] | None:
    if not isinstance(loop, Contract) or not (a := _quantized(loop.left, loop.axes, maps)):
        return None
    return (a, b) if (b := _quantized(loop.right, loop.axes, maps)) else None


def _without_scales(block: Block, enclosing: Maps, sums: Set[DType], changed: list[Contract]) -> Block:
    """Rewrites the contractions whose type is among `sums`, and adds them to `changed`."""
    maps = {**enclosing, **{node.output: node for node in block.nodes if isinstance(node, Map)}}

    def rule(loop: Any) -> Any:
        if not (operands := _operands(loop, maps)):
            return None
        if loop.dtype not in sums or (loop.dtype is _REAL and bounds(points(loop.axes))[1] > _DEEPEST):
            return None
        a, b = operands
        changed.append(loop)
        (summed,) = Contract(loop.axes, a.centred, b.centred, _SUM).results()
        return (summed if loop.dtype is _SUM else summed.to(_REAL) * (a.scale * b.scale),)

    nodes = (node.with_expressions(rewrite(node.expressions(), rule, is_no_loop)) for node in block.nodes)
    return block.with_nodes(
        node.with_blocks(lambda inner: _without_scales(inner, maps, sums, changed)) for node in nodes
    )


class _Twin(NamedTuple):
    """Levels plus `shift`, in the type that the machine multiplies."""

    node: Map
    shift: int

    @staticmethod
    def of(operand: _Quantized, dtype: DType) -> _Twin:
        tensor, zero = operand.level.tensor, operand.zero
        # Sixteen bits have room to take the zero point away. Eight can only change their sign.
        centring = -zero.value if isinstance(zero, Const) else 0
        shift = dtype.lowest - tensor.dtype.lowest if dtype in _BYTES else centring
        axes = tuple(map(Axis, tensor.shape))
        return _Twin(Map((Tensor(tensor.shape, dtype),), axes, tensor[axes].to(dtype) + shift), shift)

    def original(self, load: Load) -> Scalar:
        return zero_outside(load, (self.node.output[load.index] - self.shift).to(load.dtype))


class _Narrowing:
    """Rewrites one block. A tensor of the wrong type gets a twin, which all of its readers then read instead."""

    def __init__(self, block: Block, activations: DType, enclosing: frozenset[Tensor]) -> None:
        constants = enclosing | {node.output for node in block.nodes if isinstance(node, Constant)}
        self.twins: dict[Tensor, _Twin] = {}
        self.products: dict[Contract, list[tuple[_Quantized, DType]]] = {}
        for loop in walk((node.value for node in block.nodes if isinstance(node, Map)), is_no_loop):
            if (operands := _operands(loop, {})) and loop.dtype is _SUM:
                a, b = sorted(operands, key=lambda operand: operand.level.tensor in constants)
                self.products[loop] = [(a, activations), (b, activations.signed)]
        for operand, dtype in (side for sides in self.products.values() for side in sides):
            if (tensor := operand.level.tensor).dtype is not dtype and tensor not in self.twins:
                self.twins[tensor] = _Twin.of(operand, dtype)

        self.nodes: list[Node] = [
            self.twins[tensor].node for tensor in (*block.parameters, *block.captured()) if tensor in self.twins
        ]
        for node in block.nodes:
            node = node.with_blocks(lambda inner: inner.with_nodes(_Narrowing(inner, activations, constants).nodes))
            self.nodes.append(node.with_expressions(self._rewritten(node)))
            self.nodes += (
                replace(self.twins[made].node, origin=node.origin) for made in node.outputs if made in self.twins
            )

    def _rewritten(self, node: Node) -> tuple[Any, ...]:
        def rule(expr: Any) -> Any:
            if isinstance(expr, Load) and expr.tensor in self.twins:
                return self.twins[expr.tensor].original(expr)
            return (self._product(expr, node),) if expr in self.products else None

        return rewrite(node.expressions(), rule, lambda expr: expr not in self.products)

    def _in_bytes(self, operand: _Quantized, dtype: DType) -> tuple[Scalar, Scalar]:
        """Levels and a zero point with the same difference. The zero point also pads."""
        level, zero = operand.level, operand.zero
        value: Scalar = level
        if level.dtype is not dtype:
            twin, shift = self.twins[level.tensor]
            unguarded = all_of(part for part in conjuncts(level.inside) if part not in conjuncts(operand.inside))
            value, zero = select(unguarded, twin.output[level.index], shift), zero + shift
        return select(operand.inside, value, zero.to(dtype)), zero

    def _sums(self, levels: Scalar, loop: Contract, reader: Any) -> Scalar:
        """The sum of `levels` along the contraction, from a tensor of its own. Those of weights then fold."""
        used = [axis for axis in reader.axes if axis in levels.free]
        axes, inner = (tuple(Axis(axis.extent) for axis in group) for group in (used, loop.axes))
        levels = substitute(levels, dict(zip((*used, *loop.axes), axes + inner, strict=True)))
        (value,) = Contract(inner, levels, const(1, levels.dtype), _SUM).results()
        self.nodes.append(Map((Tensor(tuple(axis.extent for axis in axes), _SUM),), axes, value, origin=reader.origin))
        return self.nodes[-1].output[used]

    def _product(self, loop: Contract, reader: Node) -> Scalar:
        (a, a_zero), (b, b_zero) = (self._in_bytes(*side) for side in self.products[loop])
        (value,) = Contract(loop.axes, a, b, _SUM).results()
        if a_zero is not _NO_ZERO:
            value -= a_zero * (self._sums(b, loop, reader) - b_zero * as_scalar(points(loop.axes), _SUM))
        if b_zero is not _NO_ZERO:
            value -= b_zero * self._sums(a, loop, reader)
        return value


def _largest_level(loop: Any) -> tuple[Scalar] | None:
    """A maximum of dequantized values as the dequantized maximum, which takes a quarter of the vectors."""
    if not isinstance(loop, Reduce) or loop.combiner is not monoid("max", _REAL):
        return None
    inside: Scalar = TRUE
    (term,) = loop.values
    if isinstance(term, Apply) and term.operation == "select" and term.operands[2] is loop.combiner.identity[0]:
        inside, term, _ = term.operands
    found = _quantized(term, loop.axes, {})
    if not found or not isinstance(found.scale, Const) or not 0 < found.scale.value < _REAL.highest:
        return None
    if not set(conjuncts(found.inside)) <= set(conjuncts(inside)):
        return None
    dtype = found.level.dtype
    (level,) = Reduce(loop.axes, (select(inside, found.level, dtype.lowest),), monoid("max", dtype)).results()
    (has_any,) = Reduce(loop.axes, (inside,), monoid("or", DType.BOOL)).results()
    value = (level.to(_SUM) - found.zero).to(_REAL) * found.scale
    return (value if inside is TRUE else select(has_any, value, _REAL.lowest),)


def _reading_bytes(block: Block) -> Block:
    """Has readers dequantize for themselves, so that what is stored for them is a quarter of the size."""
    dequantized: dict[Tensor, Map] = {}
    nodes = []
    for node in block.nodes:
        if isinstance(node, Map) and node.output.dtype is _REAL and _quantized(node.value, (), {}):
            dequantized[node.output] = node
        elif isinstance(node, Map) and not is_view(node.value) and not contains([node.value], Contract):
            for producer in filter(None, map(dequantized.get, node.inputs)):
                node = absorb(node, producer)
            node = node.with_expressions(rewrite(node.expressions(), _largest_level))
        nodes.append(node)
    return block.with_nodes(nodes)


def multiply_in_bytes(program: Block, activations: DType | None) -> Block:
    """`activations` is the narrow type that the machine multiplies by signed weights of its width, if there is one."""
    if activations is None or not any(t.dtype in _BYTES for node in program.every_node() for t in node.inputs):
        return program
    changed: list[Contract] = []
    # Products of 16 bits are no faster than those of floats.
    integral = _without_scales(program, {}, {_SUM, _REAL} if activations in _BYTES else {_SUM}, changed)
    if not changed:
        return program
    integral = _reading_bytes(simplify(integral))
    return integral.with_nodes(_Narrowing(integral, activations, frozenset()).nodes)
