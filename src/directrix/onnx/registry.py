"""The table of ONNX operators.

An operator is a function whose positional parameters are the node's inputs, and whose keyword-only parameters are its
attributes with the specification's defaults. A graph attribute arrives as a `Body` to call. It returns one value, or a
list or tuple of them. A sequence is `Items`, and an omitted input or an empty optional is None.

Functions under `operator` take tensors, and are traced. Those under `on_host` take NumPy arrays, `Items` and dicts,
and run between compiled stages; they are for data that is no numeric tensor. An operator that has both runs on the
host only if its traced function raises `NeedsHost`. One that has neither is expanded from its function body.

Either kind may also ask, by keyword, for `opset`, `outputs` (their number), its `node`, and `scope`.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.known import integers_in, sizes_in
from ..runtime.values import Items

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

ML, MICROSOFT, PREVIEW, TRAINING = "ai.onnx.ml", "com.microsoft", "ai.onnx.preview", "ai.onnx.preview.training"


class NeedsHost(Exception):
    """The node being traced cannot be part of a tensor program."""


def _is_of_type(value: Any, annotation: str) -> bool:
    if item := re.fullmatch(r"(?:Sequence|list)\[(\w+)]", annotation):
        return isinstance(value, list | tuple) and all(_is_of_type(each, item[1]) for each in value)
    return isinstance(value, {"int": int, "float": int | float, "str": str}.get(annotation, object))


@dataclass(frozen=True)
class Implementation:
    function: Callable[..., Any]
    # For a host function: whether arrays on a GPU are copied to the host for it.
    downloads: bool = True
    # Without this, it is given only its graph attributes.
    takes_attributes: bool = True
    # Whether its annotations stand in for a schema, where ONNX has none.
    is_annotated: bool = False

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _wanted(self) -> list[str]:
        return [name for name in ("opset", "outputs", "node", "scope") if name in self.signature.parameters]

    def _check(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> None:
        parameters = self.signature.parameters
        positional = [each for each in parameters.values() if each.kind <= each.VAR_POSITIONAL]
        for parameter, value in zip(positional + positional[-1:] * len(inputs), inputs, strict=False):
            if value is None and parameter.annotation in ("Tensor", "np.ndarray"):
                raise Error(f"the input {parameter.name} is required")
        for name in attributes.keys() & parameters.keys():
            wanted = str(parameters[name].annotation).removesuffix(" | None")
            if attributes[name] is not None and not _is_of_type(attributes[name], wanted):
                raise Error(f"the attribute {name!r} must be of type {wanted}")

    def __call__(self, inputs: Sequence[Any], attributes: dict[str, Any], **context: Any) -> list[Any]:
        if self.is_annotated and not ("node" in context and context["node"].schema):
            self._check(inputs, attributes)
        named = attributes
        for name in self._wanted:
            named = named | {name: context[name]}
        try:
            result = self.function(*inputs, **named)
        except TypeError:
            try:
                self.signature.bind(*inputs, **named)
            except TypeError as error:
                raise Error(f"its inputs or attributes are not supported: {error}") from None
            raise
        return list(result) if isinstance(result, (list, tuple)) and not isinstance(result, Items) else [result]


@dataclass
class Operator:
    traced: Implementation | None = None
    hosted: Implementation | None = None
    # Whether it calls `scope.random_key`.
    is_random: bool = False


# Gives a user's operator for a kind of device and these inputs, or None to leave the node to the built-in one.
Chooser = Callable[[str, Sequence[Any]], Operator | None]

OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(name: str, domain: str = "", is_random: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        entry = OPERATORS.setdefault((domain, name), Operator())
        entry.traced, entry.is_random = Implementation(function, is_annotated=True), is_random
        return function

    return register


def on_host(name: str, domain: str = "", downloads: bool = True) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.setdefault((domain, name), Operator()).hosted = Implementation(function, downloads, is_annotated=True)
        return function

    return register


def apply_operator(
    name: str, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], domain: str = "", outputs: int = 1
) -> list[Tensor]:
    """Traces another operator of the table, as a part of the caller. An attribute `opset` may say which form."""
    implementation = OPERATORS[domain, name].traced
    assert implementation is not None
    return implementation(inputs, dict(attributes), opset=attributes.get("opset", 13), outputs=outputs)


def integers(given: Tensor | None, attribute: Any = None) -> Any:
    """Integers that later opsets pass as an input, and earlier ones as an attribute."""
    return attribute if given is None else integers_in(given)


def sizes(given: Tensor | None, attribute: Any = None, may_be_negative: bool = False) -> Any:
    return attribute if given is None else sizes_in(given, may_be_negative)


def choice(attribute: str, value: str, meanings: Mapping[str, T]) -> T:
    if value not in meanings:
        raise Error(f"{attribute} is {value!r}, but only {', '.join(meanings)} are supported")
    return meanings[value]
