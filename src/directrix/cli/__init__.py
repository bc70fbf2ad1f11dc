"""The command line."""

import os
import sys

from ..ir.errors import Error
from .console import complain


def _run(arguments: list[str]) -> None:
    # `dispatch` has flags of its own kind, and starts sooner without the other commands.
    if arguments[:1] == ["dispatch"]:
        from .dispatch import dispatch

        dispatch(arguments[1:])
        sys.exit(0)
    from .commands import app

    app.command("dispatch", help="Run a DxDispatch JSON model, with DxDispatch's flags.")(lambda: None)
    app(prog_name="directrix")


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _run(sys.argv[1:])
    except Error as error:
        complain(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has had enough, so what is left to flush goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
