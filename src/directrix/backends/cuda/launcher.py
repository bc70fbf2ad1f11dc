"""Launches segments on a stream.

A segment is launched kernel by kernel the first time that it meets a frame, and as one CUDA graph from then on. A
graph freezes sizes and addresses, so only the most recent ones are kept. A segment that tests flags on the device is
always driven from the host.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections import OrderedDict
from typing import Any

import numpy as np

from ..device import CANCELLED
from .driver import checked, cuda, enter
from .function import Function
from .graphs import Graph, Launch

_GRAPHS_KEPT, _FRAMES_REMEMBERED = 64, 1024
_MOST_GRAPH_NODES = 10_000


class LoadedCode:
    def __init__(self, driver: str) -> None:
        self.functions: list[Function] = []
        self.segments: dict[str, Any] = {}
        exec(driver, self.segments)  # Generated from numbers alone.


class _Cancelled(Exception):
    pass


class Launcher:
    def __init__(
        self, context: Any, stream: Any, code: LoadedCode, segment: int, frame: np.ndarray, status: memoryview
    ) -> None:
        self._context, self._stream, self._code, self._frame = context, stream, code, frame
        self._segment, self._status = code.segments[f"segment{segment}"], status
        self._graphs: OrderedDict[bytes, Graph] = OrderedDict()
        self._seen: set[bytes] = set()
        self._launches, self._is_static = 0, True

    def _launch(self, number: int, programs: int, *arguments: Any) -> None:
        if self._frame[CANCELLED]:
            raise _Cancelled
        if programs > 0:
            self._code.functions[number].launch(self._stream, programs, arguments)
            self._launches += 1

    def _flag(self, address: int) -> bool:
        self._is_static, flag = False, ctypes.c_uint8()
        checked(cuda.cuMemcpyDtoHAsync(ctypes.addressof(flag), address, 1, self._stream))
        checked(cuda.cuStreamSynchronize(self._stream))
        return bool(flag.value) and not self._frame[CANCELLED]

    def _graph(self) -> Graph:
        launches: list[Launch] = []

        def record(number: int, programs: int, *arguments: Any) -> None:
            if programs > 0:
                launches.append((self._code.functions[number], programs, arguments))

        self._segment(self._frame.tolist(), record, None)
        return Graph(self._context, launches)

    def __call__(self) -> None:
        enter(self._context)
        self._status[0] = 0
        key = self._frame.tobytes()
        with contextlib.suppress(_Cancelled):
            if key in self._seen and key not in self._graphs:
                self._graphs[key] = self._graph()
                if len(self._graphs) > _GRAPHS_KEPT:
                    self._seen.discard(self._graphs.popitem(last=False)[0])
            if (graph := self._graphs.get(key)) is not None:
                self._graphs.move_to_end(key)
                return graph.launch(self._stream)
            self._launches, self._is_static = 0, True
            self._segment(self._frame.tolist(), self._launch, self._flag)
            if self._is_static and 1 < self._launches <= _MOST_GRAPH_NODES:
                if len(self._seen) > _FRAMES_REMEMBERED:
                    self._seen.clear()
                self._seen.add(key)
