"""Writes operators.md from the declarations."""

import itertools
import textwrap
from pathlib import Path

import onnx

import directrix.onnx.importer  # noqa: F401 (it fills the table)
from directrix.directml.descs import OPERATORS as DIRECTML
from directrix.directml.fields import fields_of
from directrix.onnx.registry import OPERATORS as ONNX
from directrix.onnx.schemas import has_body

PAGE = Path(__file__).with_name("operators.md")


def row(number: int) -> str:
    kind = DIRECTML[number]
    columns = (
        ", ".join(field.name + "?" * field.optional for field in fields_of(kind) if field.kind == role)
        for role in ("input", "output", "attribute")
    )
    return f"| {number} | {kind.name} | `{kind.__name__}` | {' | '.join(columns)} | {'yes' * kind.in_place} |"


def onnx_domains():
    expanded = {(s.domain, s.name) for s in onnx.defs.get_all_schemas() if has_body(s.name, s.domain, s.since_version)}
    supported = sorted({*ONNX, *expanded, ("", "Constant")})
    for domain, entries in itertools.groupby(supported, lambda entry: entry[0]):
        yield textwrap.fill(f"**{domain or 'ai.onnx'}**: {', '.join(name for _, name in entries)}.", 120)
        yield ""


def page() -> str:
    lines = [
        "# Operators",
        "",
        "`python docs/list_operators.py` writes this page.",
        "",
        "## ONNX",
        "",
        *onnx_domains(),
        "## DirectML",
        "",
        "A question mark follows an optional field.",
        "",
        "| Number | Operator | Desc | Inputs | Outputs | Attributes | In place |",
        "|---|---|---|---|---|---|---|",
        *map(row, sorted(DIRECTML)),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
