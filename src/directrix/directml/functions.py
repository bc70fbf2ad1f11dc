"""A builder function for every operator, derived from its desc.

ELEMENT_WISE_ADD1 gives `element_wise_add1` and `add1`. Parameters are the desc's inputs and then its attributes, in
snake case and without "Tensor". `output_sizes` and `output_type` set what cannot be inferred of the first output.
"""

from __future__ import annotations

import dataclasses
import inspect
import keyword
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from inspect import Parameter
from typing import Any

from ..ir.errors import Error
from . import operators  # noqa: F401 (it fills the table)
from .descs import OPERATORS
from .enums import upper_snake
from .expressions import Expression, GraphBuilder
from .fields import Field, fields_of


def _identifier(name: str) -> str:
    return name.lower() + "_" * keyword.iskeyword(name.lower())


def parameter_name(field: Field) -> str:
    name = field.name.removesuffix("Tensor").replace("Tensors", "s")
    return _identifier(upper_snake(name.removeprefix("Output") or name if field.kind == "output" else name))


def _builder_of(values: Any) -> Any:
    for value in values:
        for entry in value if isinstance(value, list | tuple) else [value]:
            if isinstance(entry, Expression | GraphBuilder):
                return getattr(entry, "builder", entry)
    return None


@cache
def _function_for(number: int) -> Callable[..., Any]:
    kind = OPERATORS[number]
    fields = fields_of(kind)
    inputs, outputs = ([field for field in fields if field.kind == role] for role in ("input", "output"))
    type_fields = {field.data_type_field for field in fields if field.data_type_field}
    attributes = [
        field for field in fields if field.kind == "attribute" and not field.is_count and field.name not in type_fields
    ]
    named = {parameter_name(field): field for field in inputs + attributes}
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    # With no input that it needs, a function cannot tell its builder from its arguments.
    needs_scope = all(field.optional for field in inputs)
    positional = {name: defaults[field.name] for name, field in named.items()}
    by_keyword = ["output_sizes", "output_type"]
    if not inputs:
        positional = {"scope": None} | positional
    elif needs_scope:
        by_keyword.append("scope")
    signature = inspect.Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default) for name, default in positional.items()]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in by_keyword]
    )
    results: Any = namedtuple(f"{kind.__name__.removesuffix('Desc')}Outputs", map(parameter_name, outputs))  # type: ignore[misc]

    def function(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        if (builder := _builder_of(given.values())) is None:
            raise Error(f"{kind.c_name} needs an expression{', or a GraphBuilder as scope' * needs_scope}")
        values = {named[name].name: value for name, value in given.items() if name in named}
        first = values.get(inputs[0].name) if inputs else None
        values |= dict.fromkeys(
            type_fields, first.desc.data_type if isinstance(first, Expression) else given.get("output_type")
        )
        made = builder.add(kind, values, given.get("output_sizes"), given.get("output_type"))
        return made[0] if len(outputs) == 1 else results(*made)

    function.__dict__["__signature__"] = signature
    function.__name__ = function.__qualname__ = kind.name.lower()
    function.__doc__ = f"Adds a {kind.c_name} node to a graph."
    return function


FUNCTION_NAMES = {kind.name.lower(): number for number, kind in OPERATORS.items()}
FUNCTION_NAMES |= {_identifier(name.removeprefix("element_wise_")): number for name, number in FUNCTION_NAMES.items()}


def function_named(name: str) -> Callable[..., Any]:
    return _function_for(FUNCTION_NAMES[name])
