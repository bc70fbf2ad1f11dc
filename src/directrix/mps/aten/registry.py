"""The table of ATen operators.

An operator is a function of the schema's arguments, in order. Its annotations say what each may be. It asks for the
type of its first result with a keyword-only `dtype`, which is why the schema's own type arguments go unused. It may
also ask for `count`, the number of its results, and for a random `key`. It returns None for a result that is
not computed.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from ...ir.errors import Error
from ...ir.graph import Tensor
from ...ir.guards import concrete
from ...ir.index import Index

F = TypeVar("F", bound=Callable[..., Any])

# ATen's Scalar. A float or a bool that a program has read out of a tensor stays a tensor of rank 0.
Operand: TypeAlias = Tensor | Index | int | float

_UNSUITABLE = object()


def _suited(value: Any, annotation: Any) -> Any:
    """`value` as `annotation` asks for it. Only a parameter that cannot take a symbolic size specialises on it."""
    if typing.get_origin(annotation) is Sequence:
        items = [_suited(item, *typing.get_args(annotation)) for item in value] if isinstance(value, tuple) else None
        return _UNSUITABLE if items is None or any(item is _UNSUITABLE for item in items) else items
    if isinstance(annotation, types.UnionType):
        options = typing.get_args(annotation)
        if type(value) in options or (isinstance(value, Index) and Index in options):
            return value
        return next((found for option in options if (found := _suited(value, option)) is not _UNSUITABLE), _UNSUITABLE)
    if annotation in (int, float, bool) and isinstance(value, int | Index):
        return annotation(concrete(value))
    return value if annotation is Any or isinstance(value, annotation) else _UNSUITABLE


class Operator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @property
    def is_random(self) -> bool:
        return "key" in self._signature.parameters

    def __call__(self, arguments: Sequence[Any], **context: Any) -> list[Any]:
        parameters = self._signature.parameters
        asked = {name: value for name, value in context.items() if name in parameters}
        try:
            self._signature.bind(*arguments, **asked)
        except TypeError:
            raise Error(f"it does not take {len(arguments)} arguments") from None
        suited = []
        for value, parameter in zip(arguments, parameters.values(), strict=False):
            suited.append(_suited(value, parameter.annotation))
            if suited[-1] is _UNSUITABLE:
                raise Error(f"its argument '{parameter.name}' cannot be {value!r}")
        results = self.function(*suited, **asked)
        return list(results) if isinstance(results, Sequence) else [results]


OPERATORS: dict[str, Operator] = {}


def operator(*names: str) -> Callable[[F], F]:
    """A name without an overload serves them all. The default namespace is `aten`."""

    def register(function: F) -> F:
        OPERATORS.update((name if "::" in name else f"aten::{name}", Operator(function)) for name in names)
        return function

    return register


def find(name: str, overload: str = "") -> Operator | None:
    return OPERATORS.get(f"{name}.{overload}") or OPERATORS.get(name)
