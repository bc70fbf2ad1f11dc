"""Reverse-mode differentiation of the IR's primitives, and so of every operator.

The backward pass is traced like any other program, so it fuses, runs on every device, and can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..ir.build import branch, loop, tabulate, traced_nodes
from ..ir.errors import Error
from ..ir.expr import rewrite, serials, substitute_all, walk
from ..ir.graph import Branch, Load, Loop, Map, Measure, Scatter, Tensor, loads
from ..ir.index import Axis, Size, points, unflatten
from ..ir.loops import Contract, Fold, Pick, Reduce, Scan, monoid, reduce
from ..ir.scalar import Apply, Scalar, all_of, const, select
from .adjoints import is_last_write, slope_of_merge, spread
from .derivatives import to_operands
from .elementwise import cast, full
from .reductions import cumulative
from .replay import (
    Axes,
    extents,
    fold_as_loop,
    rerun,
    round_of,
    rounds_taken,
    scan_as_loop,
    scatter_like,
    stored,
    tapes,
)

Trace = Callable[[], Sequence[Tensor]]


def _zeros(like: Tensor) -> Tensor:
    return full(like.shape, 0, like.dtype.widened)


def _sum(a: Tensor, b: Tensor) -> Tensor:
    return tabulate(a.shape, lambda *at: a[at] + b[at])


def _pulled_back(trace: Trace, given: Sequence[Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    backward = _Backward(sources)
    backward.through(trace, given)
    return [backward.owed.get(source) or _zeros(source) for source in sources]


def gradients(trace: Callable[[], Tensor], sources: Sequence[Tensor]) -> list[Tensor]:
    """The gradient of the sum of `trace()` by each of `sources`, which are distinct and were made before."""
    since = next(serials)
    result, backward = trace(), _Backward(sources)
    backward.over([result], [full(result.shape, 1, result.dtype.widened)], since)
    found = [cast(backward.owed.get(source) or _zeros(source), source.dtype) for source in sources]
    blocks = (block for node in traced_nodes(found, since) for block in node.blocks())
    if any(isinstance(node, Measure) for block in blocks for node in block.every_node()):
        raise Error("a loop that ends on a condition cannot be differentiated inside another loop or branch")
    return found


class _Backward:
    """Visits nodes last to first. `owed` holds the gradient by each tensor so far, never in half precision."""

    def __init__(self, sources: Iterable[Tensor]) -> None:
        self.owed: dict[Tensor, Tensor] = {}
        self._varying = {tensor for tensor in sources if tensor.dtype.is_float}

    def through(self, trace: Trace, given: Sequence[Tensor]) -> None:
        """Passes `given`, the gradients by the results of `trace`, on to the tensors that it reads."""
        since = next(serials)
        self.over(trace(), given, since)

    def over(self, results: Sequence[Tensor], given: Sequence[Tensor], since: int) -> None:
        nodes = traced_nodes(results, since)
        for node in nodes:
            if not self._varying.isdisjoint(node.inputs):
                self._varying.update(tensor for tensor in node.outputs if tensor.dtype.is_float)
        self._owe(results, given)
        for node in reversed(nodes):
            if not self.owed.keys().isdisjoint(node.outputs):
                rule: Any = {Map: self._map, Scatter: self._scatter, Branch: self._branch, Loop: self._loop}[type(node)]
                rule(node, *(self.owed.get(tensor) or _zeros(tensor) for tensor in node.outputs))

    def _owe(self, tensors: Sequence[Tensor], given: Sequence[Tensor]) -> None:
        for tensor, gradient in zip(tensors, given, strict=True):
            if tensor in self._varying:
                self.owed[tensor] = _sum(self.owed[tensor], gradient) if tensor in self.owed else gradient

    def _map(self, node: Map, given: Tensor) -> None:
        if isinstance(node.value, Pick):
            self._looping(node.axes, node.value, given)
        else:
            self._expressions(node.axes, [node.value], lambda _: [given[node.axes]])

    def _expressions(self, axes: Axes, roots: Sequence[Scalar], owed_for: Callable[..., Sequence[Scalar]]) -> None:
        """Passes on `owed_for(*roots)`, what is owed for each root at each point of `axes`."""
        # Each loop becomes a tensor of its own, so that what is left is a formula over loads.
        apart: dict[Any, Any] = {}
        for expr in walk(roots, lambda expr: not isinstance(expr, Pick)):
            if isinstance(expr, Pick):
                own = tuple(axis for axis in axes if axis in expr.free)
                apart[expr] = stored(own, expr)[own]
                if expr.dtype.is_float and any(load.tensor in self._varying for load in loads([expr])):
                    self._varying.add(apart[expr].tensor)
        roots = rewrite(roots, apart.get, lambda expr: not isinstance(expr, Pick))
        for root, gradient in zip(roots, owed_for(*roots), strict=True):
            self._formula(axes, root, gradient)
        for load in apart.values():
            if load.tensor in self.owed:
                self._map(load.tensor.source, self.owed[load.tensor])

    def _formula(self, axes: Axes, root: Scalar, gradient: Scalar) -> None:
        varying: dict[Scalar, None] = {}
        for expr in walk([root], lambda expr: isinstance(expr, Apply)):
            is_derived = (
                isinstance(expr, Apply) and expr.dtype.is_float and any(map(varying.__contains__, expr.operands))
            )
            if is_derived or (isinstance(expr, Load) and expr.tensor in self._varying):
                varying[expr] = None
        owed = {root: gradient}
        for expr in filter(owed.__contains__, reversed(varying)):
            if isinstance(expr, Load):
                self._owe([expr.tensor], [spread(expr, axes, owed[expr])])
            elif isinstance(expr, Apply):
                for operand, share in to_operands(expr, owed[expr]):
                    owed[operand] = owed[operand] + share if operand in owed else share

    def _looping(self, axes: Axes, pick: Pick, given: Tensor) -> None:
        gradient, wanted = given[axes], slice(pick.position, pick.position + 1)
        match pick.source:
            case Contract(inner, left, right, dtype):
                self._expressions(
                    axes + inner, [left.to(dtype), right.to(dtype)], lambda a, b: [gradient * b, gradient * a]
                )
            case Reduce(inner, values, combiner) if combiner is monoid("add", pick.dtype):
                self._expressions(axes + inner, values, lambda _: [gradient])
            case Reduce(inner, values, combiner) as whole if _selects(combiner.results[pick.position]):
                # Those that tie for the result share its gradient.
                won = all_of(
                    each.equals(stored(axes, best)[axes]) for each, best in zip(values, whole.results(), strict=True)
                )
                shares = stored(axes + inner, won.to(pick.dtype))
                count = stored(axes, reduce("add", extents(inner), lambda *at: shares[(*axes, *at)]))
                self._expressions(
                    axes + inner, values[wanted], lambda _: [gradient * shares[axes + inner] / count[axes]]
                )
            case Reduce(inner, values, combiner):
                flat = Axis(points(inner))
                values = substitute_all(values, dict(zip(inner, unflatten(flat, extents(inner)), strict=True)))

                def last() -> list[Tensor]:
                    (running,) = scan_as_loop(flat, values, combiner, (*axes, flat))[wanted]
                    return [stored(axes, running[(*axes, flat.extent - 1)])]

                self.through(last, [given])
            case Scan(axis, values, combiner) if combiner is monoid("add", pick.dtype):
                later = cumulative(given, axes.index(axis), "add", reverse=True)
                self._expressions(axes, values, lambda _: [later[axes]])
            case Scan(axis, values, combiner):
                self.through(lambda: scan_as_loop(axis, values, combiner, axes)[wanted], [given])
            case Fold() as fold:
                self.through(lambda: fold_as_loop(fold, axes)[wanted], [given])

    def _scatter(self, node: Scatter, given: Tensor) -> None:
        if node.combine is None:
            base, counts = scatter_like(node, given, value=const(0, given.dtype)), node.when & is_last_write(node)
            self._expressions(node.axes, [node.value], lambda _: [select(counts, given[node.index], 0)])
        else:
            slope = slope_of_merge(node)
            base = tabulate(given.shape, lambda *at: given[at] * slope(node.base[at], at))
            self._expressions(
                node.axes,
                [node.value],
                lambda value: [select(node.when, given[node.index] * slope(value, node.index), 0)],
            )
        self._owe([node.base], [base])

    def _branch(self, node: Branch, *given: Tensor) -> None:
        sources = [tensor for tensor in node.inputs if tensor in self._varying]
        arms = (partial(_pulled_back, partial(rerun, arm, {}, {}), given, sources) for arm in node.blocks())
        self._owe(sources, branch(node.condition, *arms))

    def _loop(self, node: Loop, *given: Tensor) -> None:
        """Runs the loop again to record what each round starts from, and then the rounds in reverse."""
        step, count = round_of(node, {}, {}), rounds_taken(node)
        recorded = tapes(node, count)
        captured = [tensor for tensor in node.body.captured() if tensor in self._varying]
        floats = [at for at, tensor in enumerate(node.initial) if tensor.dtype.is_float]

        def backwards(turn: Size, *owed: Tensor) -> list[Tensor]:
            turn = count - 1 - turn

            def recalled(at: int, like: Tensor) -> Tensor:
                if at not in recorded:
                    return full(like.shape, 0, like.dtype)
                return tabulate(like.shape, lambda *place: recorded[at][(turn, *place)])

            carried = [recalled(*each) for each in enumerate(node.initial)]

            def one_round() -> list[Tensor]:
                return [each for each in step(turn, *carried) if each.dtype.is_float]

            found = _pulled_back(one_round, owed[: len(floats)], [*(carried[at] for at in floats), *captured])
            return [*found[: len(floats)], *map(_sum, owed[len(floats) :], found[len(floats) :])]

        start = [*(given[at] for at in floats), *map(_zeros, captured)]
        self._owe([*(node.initial[at] for at in floats), *captured], loop(count, start, backwards))


def _selects(combined: Scalar) -> bool:
    """Whether a combiner's result is one of its operands."""
    if not isinstance(combined, Apply) or combined.operation not in ("min", "max", "select"):
        return False
    return all(operand.is_variable for operand in combined.operands[-2:])
