"""Writes operators.md from the declarations."""

import textwrap
from pathlib import Path

from directrix.directml.descs import OPERATORS as DIRECTML
from directrix.directml.fields import fields_of
from directrix.onnx.importer import OPERATORS as ONNX

PAGE = Path(__file__).with_name("operators.md")


def row(number: int) -> str:
    kind = DIRECTML[number]
    columns = (
        ", ".join(field.name + "?" * field.optional for field in fields_of(kind) if field.kind == role)
        for role in ("input", "output", "attribute")
    )
    return f"| {number} | {kind.name} | `{kind.__name__}` | {' | '.join(columns)} | {'yes' * kind.in_place} |"


def page() -> str:
    lines = [
        "# Operators",
        "",
        "`python docs/list_operators.py` writes this page.",
        "",
        "## ONNX",
        "",
        textwrap.fill(", ".join(sorted(ONNX)) + ".", 120),
        "",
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
