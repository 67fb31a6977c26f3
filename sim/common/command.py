"""Runs a command line with pmwal's exit codes: one message and no traceback for bad input."""

import io
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from sim.common.errors import (
    EXIT_BAD_INPUT,
    EXIT_BROKEN_PIPE,
    EXIT_INTERRUPTED,
    InputError,
    InstallError,
)
from sim.common.install import INSTALL_CURE
from sim.common.terminal import note

if TYPE_CHECKING:
    import typer


def new_app(summary: str) -> "typer.Typer":
    """A Typer app with plain help, which appears in half the time that Rich's takes."""
    import typer

    app = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    # Without a callback, Typer turns an app with one command into that command.
    app.callback()(lambda: None)
    return app


def run(module: str, program: str, arguments: list[str] | None = None) -> NoReturn:
    """Run the Typer `app` of `module`, which is imported here so that its failure is caught too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A sign or a file's name that the terminal cannot show must not cost the result.
        sys.stdout.reconfigure(errors="replace")
    try:
        import_module(module).app(args=arguments, prog_name=program)
    except SystemExit as stop:
        # Typer exits with 1 when the reader of the output has left, which here means a violation.
        if isinstance(stop.__context__, BrokenPipeError):
            sys.exit(EXIT_BROKEN_PIPE)
        raise
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except ModuleNotFoundError as error:
        _refuse(f"this Python has no module {error.name!r}, which pmwal needs. {INSTALL_CURE}")
    except OSError as error:
        where = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        _refuse(f"{where}{error.strerror or error}")
    except _input_errors() as error:
        _refuse(str(error))
    sys.exit(0)


def _input_errors() -> tuple[type[Exception], ...]:
    # `models` cannot import ours, and it may be a user's module, so it is never imported here.
    config_error = getattr(sys.modules.get("models.params"), "ConfigError", InputError)
    return InputError, InstallError, config_error


def _refuse(message: str) -> NoReturn:
    note(f"error: {message}")
    sys.exit(EXIT_BAD_INPUT)
