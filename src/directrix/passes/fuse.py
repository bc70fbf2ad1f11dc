"""Fusion: decides which tensors are stored, and substitutes the others into their readers.

Nodes are visited last to first, so every reader of a tensor is a finished kernel by the time it is considered.
Substitution never changes a result; all that follows is about not doing work twice.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..ir.expr import walk
from ..ir.graph import Block, Load, Map, Node, Tensor
from ..ir.index import Axis, nonnegative, points, typical
from ..ir.loops import Contract, Fold, Looping, Reduce, Scan, is_no_loop
from .inline import absorb, contains, divides, division_depth, inlined, is_cheap, is_view, loops_in, unpacks
from .nest import ordered_axes, row_axes, split_axes
from .split import long_reduction

_LARGEST_KERNEL = 400  # Expressions. Bounds the compile time of one kernel.
_MOST_INPUTS = 128  # A kernel with more takes nothing in, as it would be rewritten whole for each.
_DEEPEST_DIVISION = 4  # Reshapes that do not cancel nest their divisions, and proofs about those grow exponentially.
_ENOUGH_ROWS, _SMALL_NEST = 16, 1 << 15


def _axes_of(node: Node) -> frozenset[Axis]:
    return frozenset(axis for axis in getattr(node, "axes", ()) if axis.extent != 1)


class Site(NamedTuple):
    """A load in `reader`, inside `loop`, evaluated for each point of `scope`."""

    reader: Any
    load: Load
    scope: frozenset[Axis]
    loop: Looping | None

    @property
    def own_axes(self) -> frozenset[Axis]:
        return _axes_of(self.reader)

    @property
    def varies_along(self) -> frozenset[Axis]:
        return self.load.free & self.scope

    def covers_at_most_once(self, axes: frozenset[Axis]) -> bool:
        return nonnegative(self.load.tensor.size - points(axes))


def _loads_of(tensor: Tensor, roots: Any, scope: frozenset[Axis], loop: Looping | None) -> Iterator[Any]:
    for expr in walk(roots, is_no_loop):
        if isinstance(expr, Load) and expr.tensor is tensor:
            yield expr, scope, loop
        elif isinstance(expr, Looping):
            inner = expr.free & scope | {axis for axis in expr.binds() if isinstance(axis, Axis)}
            yield from _loads_of(tensor, expr.children, inner, expr)


def _sites(reader: Node, tensor: Tensor) -> list[Site]:
    found = dict.fromkeys(_loads_of(tensor, reader.expressions(), _axes_of(reader), None))
    return [Site(reader, *each) for each in found]


def _takes_product(site: Site) -> bool:
    """Whether the reader can be the epilogue of a product loaded at `site`."""
    reader, axes = site.reader, site.own_axes
    if contains(reader.expressions(), Looping) or ordered_axes(reader) or site.varies_along != axes:
        return False
    return points(axes) == site.load.tensor.size and not divides(split_axes(tuple(axes), (site.load,))[1][0])


def _takes_reduction(site: Site) -> bool:
    """Whether the reader can compute the loaded value once a row, and loop over its other axes inside."""
    reader, axes, rows = site.reader, site.own_axes, site.varies_along
    if not rows <= axes or not site.covers_at_most_once(rows) or isinstance(site.loop, Fold):
        return False
    if contains(reader.expressions(), Contract | Scan) or ordered_axes(reader):
        return False
    if row_axes(tuple(axes), reader.expressions()) not in (None, rows):
        return False
    return rows == axes or typical(points(rows)) >= _ENOUGH_ROWS or typical(points(axes)) <= _SMALL_NEST


def _stays_divided(site: Site, view: Map) -> bool:
    """Whether reading through `view` would take divisions that no split of the reader's axes removes."""
    return divides(view.value) and divides(split_axes(tuple(site.own_axes), (inlined(site.load, view),))[1][0])


def _heirs(block: Block, kind: type[Looping]) -> set[Tensor]:
    """The tensors that hold a loop of this kind, or an element-wise function through which all its uses pass."""
    readers = block.uses()
    heirs: set[Tensor] = set()
    ancestor: dict[Tensor, Tensor] = {}
    # For each ancestor, the reads of its descendants that are still to come.
    unread: Counter[Tensor] = Counter()
    for node in block.nodes:
        if not isinstance(node, Map):
            continue
        loops = set(map(type, loops_in(node)))
        found = [ancestor[tensor] for tensor in node.inputs if tensor in ancestor and tensor.size == node.output.size]
        if loops == {kind}:
            nearest = node.output
        elif found and not loops:
            nearest = min(found, key=lambda tensor: (unread[tensor] > found.count(tensor), -tensor.serial))
            unread[nearest] -= found.count(nearest)
        else:
            continue
        if not unread[nearest]:
            heirs.add(node.output)
        ancestor[node.output] = nearest
        unread[nearest] += readers[node.output]
    return heirs


def _should_inline(producer: Map, sites: list[Site], is_epilogue: bool, follows_reduction: bool) -> bool:
    value, first = producer.value, sites[0]
    if divides(value) and any(division_depth(site.load) >= _DEEPEST_DIVISION for site in sites):
        return False
    is_only_load = all(site.load is first.load and site.reader is first.reader for site in sites)
    if is_epilogue and is_only_load and _takes_product(first):
        return not contains([value], Reduce | Fold | Scan) and _has_room(first.reader)
    if is_view(value):
        operands = [inlined(site.load, producer) for site in sites if isinstance(site.loop, Contract)]
        # A product can write in any arrangement for free, while any reader does best along plain strides.
        if is_epilogue and any(_stays_divided(site, producer) for site in sites if site.loop is None):
            return False
        return all(isinstance(operand, Load) and not (is_epilogue and divides(operand)) for operand in operands)
    if unpacks(value) and all(isinstance(site.loop, Contract | None) for site in sites):
        return True
    if is_epilogue or contains([value], Contract | Scan):
        return False
    if any(site.reader is not first.reader for site in sites) or not _has_room(first.reader):
        return False
    if contains([value], Looping):
        return is_only_load and _takes_reduction(first) and not long_reduction(producer)
    if any(isinstance(site.loop, Contract) for site in sites):
        is_plain = first.covers_at_most_once(first.varies_along) and not divides(first.load)
        # A product reads its operands many times, so it wants them in the narrower type.
        is_no_narrower = len(producer.inputs) == 1 and value.dtype.bits >= producer.inputs[0].dtype.bits
        return is_only_load and is_cheap(value) and is_plain and is_no_narrower
    if is_only_load and follows_reduction and _takes_reduction(first):
        return True
    if not all(site.covers_at_most_once(site.scope) for site in sites):
        return is_only_load and is_cheap(value) and first.loop is None
    # A second pass over a row, as in softmax, is cheaper recomputed than stored.
    return is_only_load or (len(sites) == 2 and (is_cheap(value) or any(site.loop for site in sites)))


def _has_room(reader: Node) -> bool:
    return sum(1 for _ in walk(reader.expressions())) < _LARGEST_KERNEL


def fuse(block: Block) -> Block:
    epilogues, reduced = _heirs(block, Contract), _heirs(block, Reduce)
    stored = set(block.results)
    kernels: list[Node] = []
    readers: dict[Tensor, set[int]] = defaultdict(set)
    for node in reversed(block.nodes):
        if isinstance(node, Map) and node.output not in stored:
            numbers = sorted(number for number in readers[node.output] if node.output in kernels[number].inputs)
            sites = [site for number in numbers for site in _sites(kernels[number], node.output)]
            if not sites or _should_inline(node, sites, node.output in epilogues, node.output in reduced):
                for number in numbers:
                    kernels[number] = absorb(kernels[number], node)
                for tensor in node.inputs:
                    readers[tensor].update(numbers)
                continue
        kernels.append(node.with_blocks(fuse))
        stored.update(kernels[-1].operands(), *(inner.captured() for inner in kernels[-1].blocks()))
        stored.update(node.inputs if len(node.inputs) > _MOST_INPUTS else ())
        for tensor in node.inputs:
            readers[tensor].add(len(kernels) - 1)
    return block.with_nodes(reversed(kernels))
