"""DIRECTRIX_DEBUG, the one switch that shows what the compiler does."""

from __future__ import annotations

import os


def is_debugging() -> bool:
    return os.environ.get("DIRECTRIX_DEBUG", "") not in ("", "0")
