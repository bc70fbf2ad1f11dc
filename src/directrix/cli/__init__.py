"""The command line."""

import sys

from ..ir.errors import Error
from .commands import app
from .console import complain


def main() -> None:
    try:
        app(prog_name="directrix")
    except Error as error:
        complain(str(error))
        sys.exit(1)
