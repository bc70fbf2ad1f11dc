"""Products whose left operand is a function of the rows of another product.

A softmax takes one pass over the keys, with its sums rescaled whenever a row's peak rises. Any other function finds
the scores again for each of its reductions.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...ir.dtypes import DType
from ...ir.expr import substitute, walk
from ...ir.index import Axis, ceil_div
from ...ir.kernel import Kernel
from ...ir.loops import Contract, Reduce, is_no_loop, monoid
from ...ir.scalar import Apply, Const, Scalar
from .expressions import Emitter
from .instructions import EXP2, uncast
from .tiled import TiledKernel, problem_of
from .tiles import attention_tile


class _Softmax(NamedTuple):
    """Weights of `exp(score - shift) * factor`. `shift` follows from `peak`, and `factor` from `total`."""

    score: Scalar
    shift: Scalar
    factor: Scalar
    peak: Reduce
    total: Reduce
    drops_nan: bool


def _reduction(operation: str, value: Scalar, key: Axis, loops: set[Reduce]) -> Reduce | None:
    """The loop that combines `value` over all keys."""
    alike = (loop for loop in loops if loop.combiner is monoid(operation, DType.FLOAT32) and len(loop.axes) == 1)
    found = (loop for loop in alike if substitute(value, {key: loop.axes[0]}) is loop.values[0])
    return next((loop for loop in found if loop.axes[0].extent == key.extent), None)


def _softmax(product: Any) -> _Softmax | None:
    (tap, key), weight, drops_nan = product.axes, uncast(product.left), False
    match weight:
        case Apply("select", _, (Apply("ne", _, (a, b)), Const(_, 0), kept)) if a is b and uncast(a) is uncast(kept):
            weight, drops_nan = uncast(kept), True
    match weight:
        case Apply("mul", DType.FLOAT32, (Apply("exp", _, (Apply("sub", _, (score, shift)),)) as power, factor)):
            loops = {expr for expr in walk([weight]) if isinstance(expr, Reduce)}
            peak, total = _reduction("max", score, key, loops), _reduction("add", power, key, loops)
            if peak and total and len(loops) == 2 and tap.extent == 1 and key not in shift.free | factor.free:
                return _Softmax(score, shift, factor, peak, total, drops_nan)
    return None


def _exp(power: str) -> str:
    return EXP2.format(f"({power}) * {math.log2(math.e)}")


class AttentionKernel(TiledKernel):
    def __init__(self, kernel: Kernel, is_large: bool) -> None:
        super().__init__(kernel, attention_tile(problem_of(kernel, is_large)))

    def sums(self, emitter: Emitter, product: Contract) -> str:
        (tap, key), (height, width, depth, *_) = product.axes, self.tile
        emitter.widest = depth
        sums = emitter.let(f"tl.zeros({[height, width]}, tl.float32)")
        emitter.place(tap, "0")
        if softmax := _softmax(self.kernel.product):
            return self._in_one_pass(emitter, product, softmax, sums)
        emitter.hoist((product.left, product.right))
        with emitter.loop(ceil_div(key.extent, depth)) as piece:
            weights = emitter.operand(product.left, key, piece, (height, depth), "columns")
            emitter.dot(product, weights, emitter.operand(product.right, key, piece, (depth, width), "rows"), sums)
            emitter.finish_dot(product, sums)
        return sums

    def _in_one_pass(self, emitter: Emitter, product: Contract, softmax: _Softmax, sums: str) -> str:
        key, (height, width, depth, *_) = product.axes[1], self.tile
        score, shift, factor, *results = self.legal((*softmax[:3], *softmax.peak.results(), *softmax.total.results()))
        peak = emitter.let(f"tl.full([{height}, 1], -float('inf'), tl.float32)")
        total = emitter.let(f"tl.zeros([{height}, 1], tl.float32)")
        emitter.hoist((score, product.right))
        for inner in walk([score], is_no_loop):
            if isinstance(inner, Contract) and key not in inner.left.free and len(inner.axes) == 1:
                emitter.queries(inner)
        with emitter.loop(ceil_div(key.extent, depth)) as piece:
            values = emitter.operand(product.right, key, piece, (depth, width), "rows")
            emitter.spread(key, piece, columns=depth)
            scores: Any = emitter.filled(emitter(score), (height, depth))
            if mask := emitter.mask(key):
                scores = emitter.let(f"tl.where({mask}, {scores}, -float('inf'))")
            higher = emitter.let(f"tl.maximum({peak}, tl.max({scores}, 1, keep_dims=True))")
            finite = emitter.let(f"tl.where({higher} == -float('inf'), 0.0, {higher})")
            powers, decay = (emitter.let(_exp(f"{value} - {finite}")) for value in (scores, peak))
            following = [higher, f"{total} * {decay} + tl.sum({powers}, 1, keep_dims=True)", f"{sums} * {decay}"]
            emitter.assign([peak, total, sums], following)
            emitter.dot(product, f"{powers}.to({values}.dtype)", values, sums)
        emitter.known[results[0].source] = [peak]
        rescale = emitter.let(_exp(f"{peak} - {emitter(shift)}"))
        emitter.known[results[1].source] = [emitter.let(f"{total} * {rescale}")]
        scale = emitter.let(f"{rescale} * {emitter(factor)}")
        return emitter.let(
            f"tl.where({scale} == {scale}, {sums} * {scale}, 0.0)" if softmax.drops_nan else f"{sums} * {scale}"
        )
