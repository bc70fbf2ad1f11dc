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


@dataclass(frozen=True)
class Implementation:
    function: Callable[..., Any]
    # For a host function: whether arrays on a GPU are copied to the host for it.
    downloads: bool = True
    # Without this, it is given only its graph attributes.
    takes_attributes: bool = True

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _wanted(self) -> list[str]:
        return [name for name in ("opset", "outputs", "node", "scope") if name in self.signature.parameters]

    def __call__(self, inputs: Sequence[Any], attributes: dict[str, Any], **context: Any) -> list[Any]:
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
        entry.traced, entry.is_random = Implementation(function), is_random
        return function

    return register


def on_host(name: str, domain: str = "", downloads: bool = True) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.setdefault((domain, name), Operator()).hosted = Implementation(function, downloads)
        return function

    return register


def integers(given: Tensor | None, attribute: Any = None) -> Any:
    """Integers that later opsets pass as an input, and earlier ones as an attribute."""
    return attribute if given is None else integers_in(given)


def sizes(given: Tensor | None, attribute: Any = None, may_be_negative: bool = False) -> Any:
    return attribute if given is None else sizes_in(given, may_be_negative)


def choice(attribute: str, value: str, meanings: Mapping[str, T]) -> T:
    if value not in meanings:
        raise Error(f"{attribute} is {value!r}, but only {', '.join(meanings)} are supported")
    return meanings[value]
