"""Ratios as a bar chart."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

_LEFT, _TOP, _ROW, _UNIT = 190, 34, 22, 190


def bars(title: str, ratios: Mapping[str, float]) -> str:
    """SVG, with a line at 1. Bars that fall short of it are red."""
    width, height = _LEFT + _UNIT * max(*ratios.values(), 2) + 60, _TOP + _ROW * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        top, colour = _TOP + _ROW * row, "#3b75af" if ratio >= 1 else "#c44e52"
        parts += [
            f'<text x="{_LEFT - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{_LEFT}" y="{top}" width="{_UNIT * ratio:.0f}" height="17" fill="{colour}"/>',
            f'<text x="{_LEFT + _UNIT * max(ratio, 1) + 6:.0f}" y="{top + 13}">{ratio:.2f}x</text>',
        ]
    parts.append(f'<path d="M{_LEFT + _UNIT} {_TOP - 4}V{height - 8}" stroke="black"/></svg>')
    return "\n".join(parts) + "\n"
