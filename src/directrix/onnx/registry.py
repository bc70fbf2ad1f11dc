"""The table of ONNX operators.

An operator is a function whose positional parameters are the node's inputs, and whose keyword-only parameters are its
attributes with the specification's defaults. It may also ask for `opset`, and for `outputs`, their number.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ..ir.errors import Error
from ..ir.graph import Tensor
from ..ir.known import integers_in, sizes_in

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}


def operator(name: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS[name] = function, inspect.signature(function)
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
