"""CUDA graphs, built node by node. Capturing a stream instead would fail any thread that waits for the whole GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .driver import checked, cuda, release_with
from .function import Function

# A kernel, its number of programs, and its arguments.
Launch = tuple[Function, int, Sequence[Any]]

# CUDA 13 gave the plain name to the second version.
_add_edges = getattr(cuda, "cuGraphAddDependencies_v2", cuda.cuGraphAddDependencies)


def _edge(overlaps: bool) -> Any:
    edge = cuda.CUgraphEdgeData()
    if overlaps:
        edge.from_port = cuda.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        edge.type = cuda.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    return edge


class Graph:
    """Kernels that run one after another."""

    def __init__(self, context: Any, launches: Iterable[Launch]) -> None:
        chain, last = checked(cuda.cuGraphCreate(0)), None
        try:
            for function, programs, arguments in launches:
                node = function.add_to(chain, programs, arguments)
                if last is not None:
                    checked(_add_edges(chain, [last], [node], [_edge(function.overlaps)], 1))
                last = node
            self._handle = checked(cuda.cuGraphInstantiate(chain, 0))
        finally:
            cuda.cuGraphDestroy(chain)
        release_with(self, context, cuda.cuGraphExecDestroy, self._handle)

    def launch(self, stream: Any) -> None:
        checked(cuda.cuGraphLaunch(self._handle, stream))
