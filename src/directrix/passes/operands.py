"""Readies a product's operands: the left to be read where it lies, and the right packed in panels."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ..ir.dtypes import DType
from ..ir.expr import free, rewrite, substitute, substitute_all
from ..ir.graph import Load, loads
from ..ir.index import Axis, Size, bounds, ceil_div, points, slope, total, typical, unflatten
from ..ir.kernel import Read
from ..ir.loops import Contract
from ..ir.scalar import TRUE, Apply, Scalar, Variable, conjuncts, const, reaches, select
from .inline import unpacks
from .layout import Layouts, Stage
from .machine import Machine
from .nest import Axes, Exprs, are_adjacent, flatten_axes
from .products import SHORT_AXIS, Product, is_windowed

_WORD_BYTES = 4
_MOST_FIELDS = 8
_WIDEST_BOX = 1 << 32


def _is_directly_readable(product: Product, layouts: Layouts, width: int, is_last_resort: bool = False) -> bool:
    innermost = layouts.by_stride(product.contraction.axes, [product.left])[-1]
    (read,) = layouts.to_reads([product.left], guards_eagerly=True)
    if not isinstance(read, Read) or (step := slope(read.offset, innermost)) is None:
        return False
    if read.when is TRUE:
        return step == 1 or is_last_resort or typical(points(product.columns)) <= width
    return step == 1 and innermost not in read.when.free and (is_last_resort or typical(innermost.extent) >= SHORT_AXIS)


def _range(position: Size, axes: Axes) -> tuple[Size, Size] | None:
    """The least value of `position` over `axes`, and how many values lie from there to its greatest."""
    steps: dict[Axis, Any] = {axis: slope(position, axis) for axis in axes}
    if all(isinstance(step, int) for step in steps.values()):
        start = substitute(position, {axis: axis.extent - 1 if step < 0 else 0 for axis, step in steps.items()})
        return start, 1 + total(abs(step) * (axis.extent - 1) for axis, step in steps.items())
    low, high = bounds(position)
    return (low, high - low + 1) if high - low < _WIDEST_BOX else None


def _stage_windows(product: Product, stage: Stage) -> Scalar:
    return stage(product.left_axes, product.left)[product.left_axes]


def _stage_left(product: Product, stage: Stage, word: int = 1) -> Scalar:
    """The left operand from a copy that is padded, converted, and contiguous along the contraction, in whole words."""
    left, depth, axes = product.left, product.contraction.axes, product.left_axes
    load: Any = left
    guard: Scalar = TRUE
    casts: list[DType] = []
    fill: Scalar = const(0, left.dtype)
    match left:
        case Apply("select", _, (inside, Load() as padded, other)) if other.free.isdisjoint(axes):
            if set(conjuncts(inside)) == set(conjuncts(padded.inside)):
                load, fill = padded, other
    while isinstance(load, Apply):
        if load.operation == "select" and load.operands[2] is const(0, load.dtype) and not loads(load.operands[:1]):
            guard, load = guard & load.operands[0], load.operands[1]
        elif load.operation == "cast":
            casts, load = [load.dtype, *casts], load.operands[0]
        else:
            break
    # What is left may be a function of one element.
    function, argument = load, Variable(left.dtype)
    if len(read := loads([function])) == 1:
        argument = Variable(read[0].dtype)
        (function,) = rewrite([function], {read[0]: argument}.get, lambda expr: expr is not read[0])
        load = read[0] if function.free == {argument} else None
    ranges: list[Any] = [_range(at, axes) for at in getattr(load, "index", ())]
    if not (isinstance(load, Load) and is_windowed(load, axes) and all(ranges)):
        return _stage_windows(product, stage)
    # Windows overlap, so copy the box that they cover rather than each window.
    box = [Axis(length) for _, length in ranges]
    if typical(points(box)) > 2 * typical(points(axes)):
        return _stage_windows(product, stage)

    def nesting(dimension: int) -> int:
        variables = free(load.index[dimension])
        return 1 if variables & set(product.rows) else 2 if variables & set(depth) else 0

    order = sorted(range(len(box)), key=nesting)
    spare = total(-axis.extent % word for axis in depth if axis in free(load.index[order[-1]]))
    box[order[-1]] = Axis(box[order[-1]].extent + spare)
    element: Any = load.tensor[[start + axis for (start, _), axis in zip(ranges, box, strict=True)]]
    value = reduce(Scalar.to, casts, substitute(function, {argument: element}))
    if fill is not const(0, left.dtype):
        value = select(element.inside, value, fill)
    staged = stage(tuple(box[at] for at in order), value)
    return select(guard, staged[[load.index[at] - ranges[at][0] for at in order]], 0)


def _ready_left(product: Product, layouts: Layouts, width: int, stage: Stage, word: int = 1) -> None:
    if not _is_directly_readable(product, layouts, width):
        product.left = _stage_left(product, stage, word)
    if not _is_directly_readable(product, layouts, width, is_last_resort=True):
        product.left = _stage_windows(product, stage)


def _fills_words(product: Product, layouts: Layouts) -> bool:
    """Whether the depth is worth cutting into words."""
    last = layouts.by_stride(product.contraction.axes, [product.left])[-1]
    return product.left.dtype.is_integer or typical(last.extent) >= SHORT_AXIS


def _ready_words(product: Product, layouts: Layouts, width: int, stage: Stage) -> Axis:
    """Splits the contraction into words, and returns the axis of the elements within one. They lie side by side."""
    count = _WORD_BYTES // product.left.dtype.bytes
    innermost = layouts.by_stride(product.contraction.axes, [product.left])[-1]
    if is_windowed(product.left, product.left_axes) and innermost.extent % count != 0:
        product.left = _stage_left(product, stage, count)
    _ready_left(product, layouts, width, stage, count)
    *outer, last = layouts.by_stride(product.contraction.axes, [product.left])
    word, byte = Axis(ceil_div(last.extent, count)), Axis(count)
    position = word * count + byte
    product.left, right = substitute_all((product.left, product.right), {last: position})
    exists = reaches(last.extent - 1, position)
    product.right = select(exists, right, 0)
    if product.left.dtype.is_float:  # Zero times what lies beyond might be NaN.
        product.left = select(exists, product.left, 0)
    product.contraction = Contract((*outer, word, byte), product.left, product.right, product.contraction.dtype)
    (read,) = layouts.to_reads([product.left], guards_eagerly=True)
    if not isinstance(read, Read) or slope(read.offset, byte) != 1 or {word, byte} & read.when.free:
        product.left = _stage_windows(product, stage)
    return byte


def _within_word(product: Product) -> Axes:
    """The axis of the contraction that counts the fields of a packed word of the right operand, if there is one."""
    addressed = free(*loads([product.right]))
    fields = [axis for axis in product.contraction.axes if axis in product.right.free and axis not in addressed]
    is_short = len(fields) == 1 and isinstance(fields[0].extent, int) and fields[0].extent <= _MOST_FIELDS
    return tuple(fields) if is_short and product.contraction.dtype.is_float and unpacks(product.right) else ()


def _unrounded(value: Scalar) -> Scalar:
    match value:
        case Apply("cast", dtype, (Apply("cast", narrow, (exact,)),)) if narrow.is_half and exact.dtype is dtype:
            return exact
    return value


def _in_panels(
    product: Product, value: Scalar, outer: Axes, inner: Axes, column: Axis, width: int, stage: Stage
) -> Any:
    """`value` from a copy in which `width` columns lie side by side, between the axes `outer` and `inner`."""
    panel, lane = Axis(ceil_div(column.extent, width)), Axis(width)
    position = unflatten(panel * width + lane, [axis.extent for axis in product.columns])
    value = substitute(value, dict(zip(product.columns, position, strict=True)))
    packed = stage((*product.batch, panel, *outer, lane, *inner), value)
    return packed[(*product.batch, column // width, *outer, column % width, *inner)]


def schedule(product: Product, exprs: Exprs, layouts: Layouts, machine: Machine, stage: Stage) -> tuple[Axes, Exprs]:
    """The grid (batch, row, column) and `exprs` over it, with loads turned into reads."""
    loop = product.contraction
    width = machine.panel_width(loop.dtype, points(product.columns))
    in_words = bool(width) and machine.multiplies_words(loop) and _fills_words(product, layouts)
    in_word = _within_word(product) if width else ()
    is_packed = bool(in_word) if width else unpacks(product.right)
    if width and in_words:
        in_word, is_packed = (_ready_words(product, layouts, width, stage),), False
    elif width:
        product.left, product.right = product.left.to(loop.dtype), product.right.to(loop.dtype)
        product.left = _unrounded(product.left) if loop.left.dtype is DType.FLOAT16 else product.left
        _ready_left(product, layouts, width, stage)

    summed = layouts.by_stride([axis for axis in product.contraction.axes if axis not in in_word], [product.left])
    (left,) = layouts.to_reads([product.left], guards_eagerly=True)
    first = len(summed) - 1
    # The words of one group share a scale, so a run along the depth stays within a group.
    followed = (left, *loads([product.right] if is_packed and width else []))
    while first > 0 and are_adjacent(summed[first - 1], summed[first], followed):
        first -= 1
    if not width and typical(points(summed[first:])) < SHORT_AXIS:
        first = 0

    groups = (product.batch, product.rows, product.columns, summed[:first], summed[first:])
    flat, parts = zip(*map(flatten_axes, groups), strict=True)
    column, right, by_column = flat[2], product.right, product.batch + product.columns
    if width and is_packed:
        panels = {
            load: _in_panels(product, load, tuple(a for a in summed if a in load.free), (), column, width, stage)
            for load in loads([right])
        }
        (right,) = rewrite([_unrounded(right)], panels.get)
    elif width:
        right = _in_panels(product, right, summed, in_word, column, width, stage)
    elif layouts.is_constant(right) and not is_packed:
        right = stage(by_column + summed, right)[by_column + summed]

    values = {axis: position for part in parts for axis, position in part.items()}
    left, right = substitute_all((left, *layouts.to_reads([right])), values)
    result = Contract(flat[3:] + in_word, left, right, loop.dtype).results()
    exprs = rewrite(exprs, lambda expr: result if expr is loop else None, lambda expr: expr is not loop)
    return flat[:3], substitute_all(layouts.to_reads(exprs), values)
