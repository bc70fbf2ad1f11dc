"""Decides which runs of nodes are computed tile by tile, and how large their tiles are.

That is what fuses attention on a CPU, and the expansion, depthwise convolution and projection of a mobile network.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..ir.expr import free, walk
from ..ir.graph import Block, Constant, Map, Node, Tensor, loads
from ..ir.index import Axis, ceil_div, points, typical
from ..ir.loops import Contract, Fold, Reduce, Scan
from .inline import contains, loops_in
from .layout import Layouts
from .products import Product
from .slides import is_dense_window
from .tiling import Tiles, box_of, tiled
from .writes import Nest

_FEWEST_TILES = 8
_LONGEST_CHAIN = 4
_SHORTEST_RUN, _SHORTEST_HEAD = 64, 8  # Neighbours in memory that a tile takes, without and with a product.
_FEWEST_ROWS, _FEWEST_INNER_ROWS = 96, 12  # In a band, and in a tile within a tile.
_SHARED_CACHE, _MEMORY_FACTOR = 16, 3  # The next cache holds this many times more. Memory costs this many times more.
# In the time of one multiply-add of a product: to write a byte beyond the cache and read it back, to read one from the
# cache, to do one step of any other loop, and to start a kernel.
_BYTE_COST, _CACHED_BYTE_COST, _STEP_COST, _START_COST = 1.5, 0.15, 2, 6000


def _bytes(tensor: Any) -> int:
    return typical(tensor.size) * tensor.dtype.bytes


def _can_join(node: Node) -> bool:
    """A dense convolution gains more from a Winograd transform, which makes tiles of its own."""
    is_plain = not any(isinstance(loop, Scan | Fold) or is_dense_window(loop) for loop in loops_in(node))
    return isinstance(node, Map) and node.output.size != 0 and is_plain


def _feeds(last: Node, node: Node, uses: Counter[Tensor], cache_bytes: int) -> bool:
    if not isinstance(last, Map) or uses[last.output] != 1 or 2 * _bytes(last.output) < cache_bytes:
        return False
    return last.output in node.inputs and _can_join(last) and _can_join(node)


def runs(block: Block, cache_bytes: int) -> Iterator[list[Any]]:
    """The block's nodes in groups. Within one, each node's result is large, and only the next node reads it."""
    uses = block.uses()
    run: list[Node] = []
    for node in block.nodes:
        if isinstance(node, Constant):
            yield [node]
            continue
        if run and not _feeds(run[-1], node, uses, cache_bytes):
            yield run
            run = []
        run.append(node)
    yield from [run] if run else []


def _work(nest: Nest, layouts: Layouts, cache_bytes: int) -> float:
    work: float = _START_COST + _STEP_COST * typical(points(nest.axes))
    for loop in walk(nest.values()):
        if isinstance(loop, Contract | Reduce):
            own = {*nest.axes, *loop.axes}
            steps = typical(points(loop.free & own)) * typical(points(loop.axes))
            work += steps * (1 if isinstance(loop, Contract) else _STEP_COST)
        if isinstance(loop, Contract):
            # Each tile packs a variable operand again, and fetches weights again.
            sizes = [typical(points(side.free & own)) * side.dtype.bytes for side in (loop.left, loop.right)]
            is_resident = layouts.is_constant(loop.right) and sizes[1] < cache_bytes
            work += (_CACHED_BYTE_COST if is_resident else _BYTE_COST) * sizes[1]
    return work


def _cuts_lines(tiles: Tiles, layouts: Layouts) -> bool:
    """Whether a tile takes only a few neighbours at a time from a large tensor, which wastes vectors and the cache."""
    values = [value for nest in tiles.nests for value in nest.values()]
    shortest = _SHORTEST_HEAD if contains(values, Contract) else _SHORTEST_RUN
    for load in loads(values):
        if load.tensor not in layouts.constants and layouts.is_placed(load.tensor) and tiles.counter in load.free:
            dimensions = zip(load.index, layouts.place(load.tensor).strides, strict=True)
            innermost = free(*(at for at, stride in dimensions if stride == 1))
            run = points(axis for axis in innermost if isinstance(axis, Axis) and axis is not tiles.counter)
            if tiles.counter in innermost and typical(run) < shortest:
                return True
    return False


def _divisible_axes(chain: Sequence[Nest], layouts: Layouts) -> list[Axis]:
    """The axes of the last nest along which a tile needs only a part of every tensor before it, and all weights."""
    axes: dict[Axis, int] = {}
    for axis in chain[-1].axes:
        if (found := tiled(chain, {axis: 1})) is None:
            continue
        counter, nests, _ = found
        products = [loop for nest in nests for loop in walk(nest.values()) if isinstance(loop, Contract)]
        cuts_weights = any(load.tensor in layouts.constants and counter in load.free for load in loads(products))
        pairs = zip(nests[:-1], chain, strict=False)
        if not cuts_weights and all(_bytes(part.output) < _bytes(whole.output) for part, whole in pairs):
            axes[axis] = -sum(counter in side.free for loop in products for side in (loop.left, loop.right))
    # Those that divide both operands of a product come first, as they repeat no work.
    return sorted(axes, key=axes.__getitem__)


def _tilings(chain: Sequence[Nest], axes: Sequence[Axis]) -> Iterator[dict[Axis, int]]:
    for at, axis in enumerate(axes):
        extent = typical(axis.extent)
        outer = dict.fromkeys(axes[:at], 1)
        for size in sorted({-(-extent // count) for count in (2, 4, 8, 12, 16, 28, 56, 128, 512, 2048)}):
            # A symbolic axis may turn out to be short, so it cannot be counted on to keep the threads busy.
            counts = [ceil_div(each.extent, part) for each, part in (outer | {axis: size}).items()]
            if math.prod(count for count in counts if isinstance(count, int)) >= _FEWEST_TILES:
                yield outer | {axis: size}


def _footprint(nests: Sequence[Nest]) -> int:
    return sum(_bytes(nest.output) for nest in nests[:-1])


def _subdivided(tiles: Tiles, layouts: Layouts, cache_bytes: int) -> Tiles:
    """Attention's tiles are large so as to pack keys and values seldom. Smaller ones inside them share that packing."""
    products = [loop for nest in tiles.nests for loop in walk(nest.values()) if isinstance(loop, Contract)]
    count = -(-_footprint(tiles.nests) // cache_bytes)
    if count < 2 or not products or any(layouts.is_constant(loop.right) for loop in products):
        return tiles
    for axis in _divisible_axes(tiles.nests, layouts)[-1:]:
        size = -(-typical(axis.extent) // count)
        if size >= _FEWEST_INNER_ROWS:
            return tiles._replace(inner=tiled(tiles.nests, {axis: size}))
    return tiles


def _best_tiling(chain: Sequence[Nest], layouts: Layouts, cache_bytes: int) -> tuple[float, Any]:
    """What the best tiles save, and those tiles."""

    def spilled(nests: Sequence[Nest]) -> float:
        footprint = _footprint(nests)
        # Untiled, the threads also hand the tensors to one another.
        levels = (nests is chain or footprint > cache_bytes) + _MEMORY_FACTOR * (
            footprint > _SHARED_CACHE * cache_bytes
        )
        return _BYTE_COST * footprint * levels

    def cost(nests: Sequence[Nest]) -> float:
        return spilled(nests) + sum(_work(nest, layouts, cache_bytes) for nest in nests)

    best: tuple[float, Any] = (0, None)
    whole = cost(chain)
    for sizes in _tilings(chain, _divisible_axes(chain, layouts)):
        if (tiles := tiled(chain, sizes)) and not _cuts_lines(tiles, layouts):
            count = typical(tiles.counter.extent)
            if (saving := whole - (count + count % 2) * cost(tiles.nests)) > best[0]:
                best = saving, tiles
    return best


def _overwrites_input(chain: Sequence[Nest], layouts: Layouts) -> bool:
    """If so, one tile could overwrite what another has yet to read."""
    reads = loads(value for nest in chain for value in nest.values())
    return any(layouts.share_storage(load.tensor, write.target.tensor) for load in reads for write in chain[-1].writes)


def in_bands(nest: Nest, product: Product, layouts: Layouts, cache_bytes: int) -> Tiles | None:
    """A large product in bands of its rows, so that the copies around it stay in the cache."""
    if nest.combine or not layouts.is_constant(product.right) or _overwrites_input([nest], layouts):
        return None
    axes = product.batch + product.rows
    fitting = cache_bytes // (4 * product.contraction.dtype.bytes * typical(points(product.columns)))
    share = typical(points(axes)) // _FEWEST_TILES
    return tiled([nest], box_of(axes, max(min(fitting, share), _FEWEST_ROWS))) if share >= _FEWEST_ROWS else None


def _best_cuts(nests: Sequence[Nest], layouts: Layouts, cache_bytes: int) -> list[tuple[int, Nest | Tiles]]:
    """Nests that stay whole and chains that are tiled, each after its start, cut so as to save the most."""
    best: list[tuple[float, list[Any]]] = [(0, [])]
    for end, last in enumerate(nests, 1):
        options = [(best[-1][0], [*best[-1][1], (end - 1, last)])]
        for start in range(max(end - _LONGEST_CHAIN, 0), end - 1):
            if not _overwrites_input(chain := nests[start:end], layouts):
                saving, tiles = _best_tiling(chain, layouts, cache_bytes)
                options += [(best[start][0] + saving, [*best[start][1], (start, tiles)])] if tiles else []
        best.append(max(options, key=lambda option: option[0]))
    return best[-1][1]


def chains(nests: Sequence[Nest], layouts: Layouts, cache_bytes: int) -> Iterator[Nest | Tiles]:
    """A run as units. Lowering one settles the layout that the next reads, which may call for other cuts."""
    for start, unit in _best_cuts(nests, layouts, cache_bytes):
        if isinstance(unit, Tiles) and _cuts_lines(unit, layouts):
            return (yield from chains(nests[start:], layouts, cache_bytes))
        yield _subdivided(unit, layouts, cache_bytes) if isinstance(unit, Tiles) else unit
