"""Repeats a call of the commonest graph in stages: one compiled stage, with strings at its edges and ZipMaps after it.

Whatever the first call checked depends only on types and shapes, so a call with the same ones skips it all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..ir.dtypes import Coding
from ..runtime.execution import Shortcut
from ..runtime.signature import Port, Signature
from ..runtime.values import as_strings
from .graphs import Graph
from .handles import Handles
from .maps import zip_map


def _is_text(port: Port) -> bool:
    return port.element_type is Coding.STRING and port.required and not port.item


class Edges:
    """What a call does before and after its one stage, which reads `reads` and makes `made`."""

    def __init__(self, graph: Graph, signature: Signature, reads: Sequence[str], made: Sequence[str]) -> None:
        maps = {node.outputs[0]: node for node in graph.nodes if node.is_zip_map}
        self._handles = graph.library.handles
        self._texts = [port for port in signature.inputs if _is_text(port)]
        self._unread = [port.name for port in signature.inputs if port.name not in reads]
        self._has_text = any(map(_is_text, signature.inputs + signature.outputs))
        self._outputs: list[tuple[str, str, Any, bool]] = [
            (name, node.inputs[0], partial(zip_map, **node.attributes), False)
            if (node := maps.get(name))
            else (name, name, None, _is_text(port))
            for name, port in zip(graph.outputs, signature.outputs, strict=True)
        ]
        ports = (*signature.inputs, *(port for port in signature.outputs if port.name not in maps))
        self.can_repeat = all(port.is_plain or _is_text(port) for port in ports) and all(
            source in made for _, source, _, _ in self._outputs
        )

    def around(self, stage: Shortcut, inputs: Mapping[str, Any]) -> Shortcut:
        """The model's shortcut, from that of its stage in the call on `inputs`."""
        texts, outputs, has_text, constants = self._texts, self._outputs, self._has_text, self._handles
        unread = {name: (inputs[name].shape, inputs[name].dtype) for name in self._unread}

        def shortcut(given: Any) -> dict[str, Any] | None:
            arrays = given.copy() if texts or unread else given
            handles: Any = has_text and Handles(constants)
            for port in texts:
                if port.name not in given:
                    return None
                strings = as_strings(port, given[port.name])
                arrays[port.name] = strings if port.name in unread else handles.encode(strings)
            for name, layout in unread.items():
                array = arrays.pop(name, None)
                if type(array) is not np.ndarray or (array.shape, array.dtype) != layout:
                    return None
            if (made := stage(arrays)) is None:
                return None
            results = {}
            for name, source, zipped, is_text in outputs:
                array = made[source]
                results[name] = (
                    list(zipped(array)) if zipped else handles.decode(array, Coding.STRING) if is_text else array
                )
            return results

        return shortcut
