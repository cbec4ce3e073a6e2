"""Long work in a background thread, with progress that requests can poll."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from afield.common.errors import AfieldError
from afield.common.progress import logger, observe_progress


class StageCallback(Protocol):
    """Reports the stage that a task is in."""

    def __call__(self, stage: str, completed: int = 0, total: int = 0) -> None:
        """`total` is 0 if the stage has no count."""


@dataclass(frozen=True)
class JobStatus:
    """A job's state. `total` is 0 while the current stage has no count."""

    state: Literal["running", "done", "failed"]
    stage: str
    completed: int
    total: int
    seconds: float
    error: str | None


class Job[T]:
    """Runs `task(set_stage)` in a daemon thread, so that an interrupt stops the server at once."""

    def __init__(self, stage: str, task: Callable[[StageCallback], T]) -> None:
        self._start_time, self._end_time = time.monotonic(), 0.0
        self._stage, self._counts = stage, (0, 0)
        self._result: T
        self._error: str | None = None
        self._thread = threading.Thread(target=self._run, args=[task], daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        """Whether the task has neither returned nor raised."""
        return not self._end_time

    def get_status(self) -> JobStatus:
        """Return the state and the progress."""
        state: Literal["running", "done", "failed"] = (
            "running" if self.is_running else "failed" if self._error else "done"
        )
        seconds = (self._end_time or time.monotonic()) - self._start_time
        return JobStatus(state, self._stage, *self._counts, seconds, self._error)

    def wait_for_result(self) -> T:
        """Return the task's result, or raise its error as an `AfieldError`."""
        self._thread.join()
        if self._error:
            raise AfieldError(self._error)
        return self._result

    def _set_stage(self, stage: str, completed: int = 0, total: int = 0) -> None:
        self._stage, self._counts = stage, (completed, total)

    def _set_counts(self, _description: str, completed: int, total: int) -> None:
        self._counts = (completed, total) if completed < total else (0, 0)

    def _run(self, task: Callable[[StageCallback], T]) -> None:
        try:
            with observe_progress(self._set_counts):
                self._result = task(self._set_stage)
        except (AfieldError, OSError) as error:
            self._error = str(error)
        except Exception as error:
            logger.exception("%s failed.", self._stage)
            self._error = f"{self._stage} failed: {error!r}. The server's log has the traceback."
        finally:
            self._end_time = time.monotonic()
