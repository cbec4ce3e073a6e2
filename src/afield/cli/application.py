"""The cyclopts application, and its handling of errors and signals."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter, config

from afield.cli.config_file import read_config_file
from afield.common.errors import AfieldError
from afield.common.progress import logger, show_messages

EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # 128 plus the signal number, as shells report them


def create_application(command_names: Sequence[str]) -> App:
    """Register the function `afield.cli.NAME.NAME` of each command, and the option `--config`."""
    app = App(
        name="afield",
        help="Image recognition and search that hold up far from the training data.",
        help_format="markdown",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        result_action="return_none",
        exit_on_error=False,
    )
    for position, name in enumerate(command_names):
        app.command(getattr(import_module(f"afield.cli.{name}"), name), sort_key=position)

    @app.meta.default
    def run_command(
        *arguments: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        config_file: Annotated[
            Path | None, Parameter(name="--config", help="A TOML file of options. Flags override it.")
        ] = None,
    ) -> None:
        if config_file and arguments:
            options = read_config_file(config_file, arguments[0], command_names)
            app.config = [config.Dict(options, use_commands_as_keys=False, source=str(config_file))]
        try:
            app(arguments)
        finally:
            app.config = []

    return app


def run_application(app: App) -> None:
    """Run `app` on `sys.argv`, and exit without a traceback on invalid input, Ctrl-C or a closed pipe."""
    for stream in sys.stdout, sys.stderr:  # a file name need not be valid text
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    show_messages()
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        """Record the signal, since Ctrl-C inside a lock or an import can surface as another exception."""
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_interrupt)
    try:
        _run_with_error_messages(app)
    except BaseException:
        if not is_interrupted:
            raise
        logger.error("Interrupted. The same command resumes from here.")
        sys.exit(EXIT_INTERRUPTED)


def _run_with_error_messages(app: App) -> None:
    try:
        app.meta()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        sys.exit(EXIT_BROKEN_PIPE)
    except CycloptsError:  # already printed; cyclopts would exit with 2, and the documented status is 1
        sys.exit(1)
    except (AfieldError, OSError) as error:
        logger.error("afield: %s", error)
        sys.exit(1)
