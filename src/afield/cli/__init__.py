"""The command line. Commands import their implementation when they run, so that `--help` is fast."""

import atexit
import gc

from afield.cli.application import create_application, run_application

COMMAND_NAMES = (
    "demo", "inspect", "fit", "predict", "evaluate", "suggest", "discover", "puzzles",
    "tune", "index", "search", "duplicates", "embed", "serve", "export", "cache",
)  # fmt: skip
app = create_application(COMMAND_NAMES)


def main() -> None:
    atexit.register(gc.freeze)  # the interpreter would otherwise collect every module's objects before it exits
    run_application(app)
