"""What a custom operator takes and gives, whichever kernel computes it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args

import numpy as np
import onnx

from ...ir.dtypes import ElementType
from ...ir.errors import Error
from ...ir.guards import Undecidable
from ..registry import NeedsHost
from ..schemas import defaults_in
from ..tensors import ELEMENT_TYPES, attribute_value, element_type_named

_PROTO = onnx.AttributeProto
_ATTRIBUTE_TYPES: dict[Any, int] = {
    float: _PROTO.FLOAT,
    int: _PROTO.INT,
    str: _PROTO.STRING,
    list[float]: _PROTO.FLOATS,
    list[int]: _PROTO.INTS,
    list[str]: _PROTO.STRINGS,
    np.ndarray: _PROTO.TENSOR,
}
_REQUIRED: Any = ...  # Unlike an object of our own, it is still itself after pickling.
_MIXED = "mixed"  # The label of edges that need not agree in type.
_PACKAGE = str(Path(__file__).parents[2])

Constraints = Mapping[str, Collection[Any]]


class Edge(NamedTuple):
    """An input or output of a node. What is not known yet is None."""

    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class NodeInfo:
    """A node as inferrers and factories see it. An omitted input or output is None."""

    name: str
    version: int
    attributes: Mapping[str, Any]
    inputs: tuple[Edge | None, ...]
    outputs: tuple[Edge | None, ...]
    device: str


Inferrer = Callable[[NodeInfo], Sequence[Any]]


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns whatever a user's function raises into an `Error` that says where."""
    try:
        yield
    except (Undecidable, NeedsHost):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
        place = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
        raise Error(f"its {what} raised {type(error).__name__}: {error}{place}") from error


def allowed_types(constraints: Constraints | None) -> dict[str, Collection[ElementType]]:
    listed = {
        label: each if isinstance(each, list | tuple | set) else [each] for label, each in (constraints or {}).items()
    }
    return {label: list(map(element_type_named, types)) for label, types in listed.items()}


class _Formal(NamedTuple):
    """`label` names a constraint, or is the edge's one type."""

    label: str
    is_optional: bool = False
    is_variadic: bool = False


def _attribute(name: str, declared: Any) -> tuple[int, Any]:
    """Its type in ONNX, and its default."""
    kind, default = declared, _REQUIRED
    if isinstance(declared, UnionType) and len(get_args(declared)) == 2 and NoneType in get_args(declared):
        kind, default = next(each for each in get_args(declared) if each is not NoneType), None
    elif isinstance(declared, tuple) and len(declared) == 2 and callable(declared[0]):
        kind, default = declared
    elif isinstance(declared, list | tuple):
        types = set(map(type, declared))
        types = {float} if types == {int, float} else types
        kind, default = list.__class_getitem__(*types) if len(types) == 1 else None, list(declared)
    elif not callable(declared):
        kind, default = type(declared), declared
    if kind not in _ATTRIBUTE_TYPES:
        raise Error(f"the attribute {name!r} must be a float, an int, a str or a list of one of them, not {declared!r}")
    return _ATTRIBUTE_TYPES[kind], default


class Schema:
    """An operator's edges and attributes, as they have been since version `last_changed` of its set.

    An edge is an element type or a label from `types`. "T?" is optional, and "T..." stands for one or more.
    An attribute is its type if it is required, `type | None` if it may be absent, and else its default.
    The inferrers take a `NodeInfo`, and return one element type, or one shape, for each output.
    """

    def __init__(
        self,
        name: str,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        *,
        types: Constraints | None = None,
        attributes: Mapping[str, Any] | None = None,
        last_changed: int = 1,
        infer_types: Inferrer | None = None,
        infer_shapes: Inferrer | None = None,
    ) -> None:
        self.name, self.last_changed = name, last_changed
        self.infer_types, self.infer_shapes = infer_types, infer_shapes
        self.types = allowed_types(types)
        self.inputs, self.outputs = self._formals(inputs), self._formals(outputs)
        self._attributes = {name: _attribute(name, declared) for name, declared in (attributes or {}).items()}
        self.defaults = {name: default for name, (_, default) in self._attributes.items() if default is not _REQUIRED}

    @staticmethod
    def of_standard(standard: Any) -> Schema:
        """As much of one of ONNX's own as a kernel that overrides it needs: labels and defaults."""

        def edges(formals: Sequence[Any]) -> list[str]:
            suffixes = {"Single": "", "Optional": "?", "Variadic": "..."}
            return [(each.type_str if each.is_homogeneous else _MIXED) + suffixes[each.option.name] for each in formals]

        labels = [each.type_str for each in (*standard.inputs, *standard.outputs)] + [_MIXED]
        schema = Schema(
            standard.name,
            edges(standard.inputs),
            edges(standard.outputs),
            types=dict.fromkeys(labels, ELEMENT_TYPES),
        )
        schema.defaults = dict.fromkeys(standard.attributes) | {
            name: attribute_value(default, memoryview)  # type: ignore[arg-type]
            for name, default in defaults_in(standard).items()
        }
        return schema

    def _formals(self, edges: Sequence[Any]) -> list[_Formal]:
        if isinstance(edges, str):
            raise Error(f"the edges of {self.name} are a list, not the string {edges!r}")
        formals = []
        for edge in edges:
            text = edge if isinstance(edge, str) else str(element_type_named(edge))
            label = text.removesuffix("?").removesuffix("...")
            if label not in self.types:
                named = [each for each in ELEMENT_TYPES if str(each) == label]
                if not named:
                    raise Error(f"the edge {text!r} of {self.name} is neither a label in `types` nor an element type")
                self.types[label] = named
            formals.append(_Formal(label, text.endswith("?"), "..." in text))
        if any(formal.is_variadic for formal in formals[:-1]):
            raise Error(f"only the last input or output of {self.name} can be variadic")
        return formals

    def check(self, node: onnx.NodeProto) -> None:
        for side, formals, names in (("input", self.inputs, node.input), ("output", self.outputs, node.output)):
            if any(names[len(formals) :]) and not any(formal.is_variadic for formal in formals):
                raise Error(f"it has {len(names)} {side}s, but its schema has {len(formals)}")
            for at, formal in enumerate(formals):
                if not formal.is_optional and not any(names[at : at + 1]):
                    raise Error(f"{side} {at} is required")
        given = {attribute.name: attribute.type for attribute in node.attribute}
        for name, kind in given.items():
            if name not in self._attributes:
                raise Error(f"its schema has no attribute {name!r}")
            if kind != (wanted := self._attributes[name][0]):
                raise Error(f"the attribute {name!r} must be of type {_PROTO.AttributeType.Name(wanted)}")
        if missing := self._attributes.keys() - given.keys() - self.defaults.keys():
            raise Error(f"the attribute {min(missing)!r} is required")

    def bind(
        self, inputs: Sequence[ElementType | None], outputs: Sequence[ElementType | None]
    ) -> dict[str, ElementType]:
        """What the types of a node's edges make of each label."""
        labels: dict[str, ElementType] = {}
        for side, kinds in (("input", inputs), ("output", outputs)):
            for at, kind in enumerate(kinds):
                if kind is None or (label := self._label(side, at)) == _MIXED:
                    continue
                if kind not in self.types[label]:
                    raise Error(f"{side} {at} is {kind}, but must be {' or '.join(map(str, self.types[label]))}")
                if labels.setdefault(label, kind) is not kind:
                    raise Error(f"{side} {at} is {kind}, but {label} is {labels[label]} in this node")
        return labels

    def output_dtype(self, at: int, labels: Mapping[str, ElementType]) -> np.dtype | None:
        """Where the inputs' labels, or the lack of a choice, settle it."""
        label = self._label("output", at)
        choices = [labels[label]] if label in labels else list(self.types.get(label, ()))
        return choices[0].numpy if len(choices) == 1 else None

    def _label(self, side: str, at: int) -> str:
        formals = self.inputs if side == "input" else self.outputs
        return formals[min(at, len(formals) - 1)].label if formals else _MIXED
