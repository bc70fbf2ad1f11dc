"""Groups a block's nodes into the units that are lowered together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..ir.graph import Block, Constant, Map, Node, loads
from ..ir.index import points
from ..ir.loops import Looping
from .chains import chains, runs
from .inline import contains
from .layout import Layouts
from .siblings import joined
from .tiling import Tiles
from .writes import Nest


def _chained(block: Block, layouts: Layouts, cache_bytes: int | None) -> Iterator[Node | Nest | Tiles]:
    for run in runs(block, cache_bytes) if cache_bytes else ([node] for node in block.nodes):
        if cache_bytes and len(run) > 1:
            yield from chains([Nest.of(node) for node in run if isinstance(node, Map)], layouts, cache_bytes)
        else:
            yield from (Nest.of(node) if isinstance(node, Map) and points(node.axes) != 0 else node for node in run)


def units(block: Block, layouts: Layouts, cache_bytes: int | None) -> Iterator[Node | Nest | Tiles]:
    """Each must be lowered before the next is asked for, as the grouping depends on the layouts chosen so far."""
    if cache_bytes == 0:
        yield from block.nodes
        return
    held: Nest | None = None  # It waits to see whether the next nest can join it.
    uses = block.uses()
    for unit in _chained(block, layouts, cache_bytes):
        if held and isinstance(unit, Nest) and (both := joined(held, unit, layouts)):
            # What only the joined nests read need not be stored.
            uses.subtract({load.tensor for load in loads(unit.values())} & {each.target.tensor for each in held.writes})
            held = replace(both, writes=tuple(write for write in both.writes if uses[write.target.tensor]))
        elif isinstance(unit, Constant):
            yield unit
        else:
            yield from [held] if held else []
            held = unit if isinstance(unit, Nest) and not contains(unit.values(), Looping) else None
            yield from [] if held else [unit]
    yield from [held] if held else []
