"""Traces parts of a program again: a block on other tensors, or a looping expression as a loop over whole tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..ir.build import branch, constant, loop, measure, scatter, sort, tabulate
from ..ir.dtypes import DType
from ..ir.expr import rewrite, substitute, substitute_all
from ..ir.graph import Block, Branch, Constant, Load, Loop, Map, Node, Scatter, Sort, Tensor, loads
from ..ir.index import Axis, Size, bounds
from ..ir.loops import Combiner, Fold, Scalars, reduce
from ..ir.scalar import TRUE, Scalar, const, from_index, select
from .elementwise import full
from .shapes import replaced

Axes = tuple[Axis, ...]


def extents(axes: Sequence[Axis]) -> list[Size]:
    return [axis.extent for axis in axes]


def at_point(value: Any, axes: Sequence[Axis], point: Sequence[Size]) -> Any:
    return substitute(value, dict(zip(axes, point, strict=True)))


def stored(axes: Sequence[Axis], value: Scalar) -> Tensor:
    return tabulate(extents(axes), lambda *at: at_point(value, axes, at))


def scatter_like(node: Scatter, base: Tensor, **changes: Any) -> Tensor:
    output = Tensor(base.shape, base.dtype)
    output.source = replace(node, outputs=(output,), base=base, **changes)
    return output


def rerun(block: Block, tensors: Mapping[Tensor, Tensor], counters: Mapping[Axis, Size]) -> list[Tensor]:
    """The results of `block`, with other tensors in place of some, and other values for loop counters."""
    new = dict(tensors)

    def moved(exprs: Iterable[Any]) -> tuple[Any, ...]:
        def rule(expr: Any) -> Any:
            return new[expr.tensor][expr.index] if isinstance(expr, Load) and expr.tensor in new else None

        return rewrite(substitute_all(exprs, counters), rule)

    def again(node: Node) -> Sequence[Tensor]:
        operands, exprs = [new.get(each, each) for each in node.operands()], moved(node.expressions())
        match node:
            case Constant():
                return [constant(node.value)]
            case Map():
                return [stored(node.axes, *exprs)]
            case Scatter():
                return [scatter_like(node, operands[0], value=exprs[0], when=exprs[1], index=exprs[2:])]
            case Sort():
                return [sort(operands[0], node.descending, node.output.shape[-1])]
            case Branch(if_true=first, if_false=second):
                return branch(operands[0], lambda: rerun(first, new, counters), lambda: rerun(second, new, counters))
            case Loop():
                return loop(
                    substitute(node.counter.extent, counters), operands, round_of(node, new, counters), node.conditional
                )
        return []

    for node in block.nodes:
        new.update(zip(node.outputs, again(node), strict=True))
    return [new.get(each, each) for each in block.results]


def round_of(node: Loop, tensors: Mapping[Tensor, Tensor], counters: Mapping[Axis, Size]) -> Any:
    """The function that `loop` takes, for the body of `node`."""

    def step(turn: Size, *carried: Tensor) -> list[Tensor]:
        given = dict(zip(node.body.parameters, carried, strict=True))
        return rerun(node.body, {**tensors, **given}, {**counters, node.counter: turn})

    return step


def fold_as_loop(fold: Fold, axes: Axes) -> Sequence[Tensor]:
    """The results of `fold` at every point of `axes`."""

    def state_in(carried: Sequence[Tensor]) -> dict[Any, Any]:
        return {variable: each[axes] for variable, each in zip(fold.state, carried, strict=True)}

    def with_condition(carried: Sequence[Tensor]) -> list[Tensor]:
        proceed = substitute(fold.proceed, state_in(carried))
        return [stored((), reduce("or", extents(axes), lambda *at: at_point(proceed, axes, at))), *carried]

    def step(turn: Size, _: Tensor, *carried: Tensor) -> list[Tensor]:
        following = [select(fold.proceed, *pair) for pair in zip(fold.following, fold.state, strict=True)]
        values = substitute_all(following, state_in(carried) | {fold.axis: turn})
        return with_condition([stored(axes, value) for value in values])

    start = with_condition([stored(axes, value) for value in fold.initial])
    return loop(fold.axis.extent, start, step, fold.proceed is not TRUE)[1:]


def scan_as_loop(axis: Axis, values: Scalars, combiner: Combiner, axes: Axes) -> Sequence[Tensor]:
    """The running combination of `values` along one of `axes`, over a span that doubles each round."""

    def step(turn: Size, *carried: Tensor) -> list[Tensor]:
        earlier = from_index(axis) - (const(1, DType.INT64) << turn)
        own = [each[axes] for each in carried]
        joined = combiner([each[replaced(axes, axes.index(axis), earlier)] for each in carried], own)
        return [stored(axes, select(earlier >= 0, *pair)) for pair in zip(joined, own, strict=True)]

    return loop(int(bounds(axis.extent)[1]).bit_length(), [stored(axes, value) for value in values], step)


def rounds_taken(node: Loop) -> Size:
    if not node.conditional:
        return node.counter.extent

    def step(turn: Size, *carried: Tensor) -> list[Tensor]:
        return [*round_of(node, {}, {})(turn, *carried[:-1]), full((), turn + 1, DType.INT64)]

    return measure(loop(node.counter.extent, [*node.initial, full((), 0, DType.INT64)], step, True)[-1][()])


def tapes(node: Loop, count: Size) -> dict[int, Tensor]:
    """Carried tensors at the start of every round, by position. Those that only collect results are left out."""
    body, uses = node.body, node.body.uses()

    def only_collects(parameter: Tensor, result: Tensor) -> bool:
        write = result.source
        if not isinstance(write, Scatter) or write.base is not parameter or write.combine:
            return False
        return uses[parameter] == uses[result] == 1 and all(
            load.tensor is not parameter for load in loads(write.expressions())
        )

    kept = [at for at, pair in enumerate(zip(body.parameters, body.results, strict=True)) if not only_collects(*pair)]

    def step(turn: Size, *carried: Tensor) -> list[Tensor]:
        def noted(tape: Tensor, value: Tensor) -> Tensor:
            return scatter(tape, value.shape, lambda *at: ((turn, *at), value[at]), distinct=True)

        own, so_far = carried[: len(node.initial)], carried[len(node.initial) :]
        return [*round_of(node, {}, {})(turn, *own), *map(noted, so_far, (own[at] for at in kept))]

    blank = [full((count, *node.initial[at].shape), 0, node.initial[at].dtype) for at in kept]
    return dict(zip(kept, loop(count, [*node.initial, *blank], step)[len(node.initial) :], strict=True))
