"""Logging and progress reporting. Both use standard error, so that results can be piped."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

type ProgressCallback = Callable[[str, int, int], None]  # description, completed_count, total_count

BAR_DELAY_SECONDS = 1.0  # shorter work shows no progress bar
LOG_INTERVAL_SECONDS = 20.0  # between progress lines when standard error is not a terminal

logger = logging.getLogger("afield")
_observer: ContextVar[ProgressCallback | None] = ContextVar("progress_observer", default=None)


def show_messages() -> None:
    """Print the informational messages that the command line prints. By default only warnings appear."""
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def suppress_info_messages() -> Iterator[None]:
    previous_level = logger.level
    logger.setLevel(max(previous_level, logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(previous_level)


@contextmanager
def observe_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress of the current context to `callback` instead of standard error."""
    with _observer.set(callback):
        yield


def track_progress[T](items: Iterable[T], total_count: int, description: str) -> Iterator[T]:
    """Yield `items`, and report the completed count and the remaining time of long work."""
    start_time = first_item_time = log_time = time.monotonic()
    is_terminal, observer = sys.stderr.isatty(), _observer.get()
    iterator = iter(items)
    for completed_count, item in enumerate(iterator, 1):
        yield item
        now = time.monotonic()
        if observer:
            observer(description, completed_count, total_count)
        elif is_terminal and now - start_time > BAR_DELAY_SECONDS:
            yield from _show_progress_bar(iterator, completed_count, total_count, description)
        elif completed_count == 1:  # the first item includes initialization, so the estimate excludes it
            first_item_time = log_time = now
        elif now - log_time > LOG_INTERVAL_SECONDS:
            seconds_per_item = (now - first_item_time) / (completed_count - 1)
            remaining = timedelta(seconds=round(seconds_per_item * (total_count - completed_count)))
            logger.info("%s: %s of %s, %s left", description, f"{completed_count:,}", f"{total_count:,}", remaining)
            log_time = now


def _show_progress_bar[T](items: Iterator[T], completed_count: int, total_count: int, description: str) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total_count, completed=completed_count)
        for item in items:
            yield item
            bar.advance(task)
