"""What every benchmark needs: its directories, its result table, and timers for calls and processes."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from afield.common.concurrency import get_thread_count
from afield.config.runtime import RuntimeSettings
from afield.storage.cache import get_cache_directory

# A child inherits its parent's peak memory, so each measured process starts from this small one.
LAUNCHER = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass
class BenchmarkRun:
    data: Path
    scratch: Path
    plots: Path
    only: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)

    def add_row(self, **cells: Any) -> dict[str, Any]:
        """Add a row to the table and print it, since a benchmark can take an hour."""
        row = {name: float(f"{value:.5g}") if isinstance(value, float) else value for name, value in cells.items()}
        self.rows.append(row)
        print(row, file=sys.stderr, flush=True)
        return row

    @contextmanager
    def use_empty_feature_cache(self) -> Iterator[None]:
        """Compiled networks stay cached, since compilation happens once on each machine."""
        directory = self.scratch / f"cache-{time.monotonic_ns()}"
        directory.mkdir()
        for section in "compiled", "backbones":
            (directory / get_cache_directory(section).name).symlink_to(get_cache_directory(section))
        with patch.dict(os.environ, AFIELD_CACHE=str(directory)):
            yield


class ProcessTiming(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def list_labelled_files(*directories: Path) -> tuple[list[str], list[str]]:
    """Return the files under class directories, and their labels."""
    files = [file for directory in directories for file in sorted(directory.rglob("*")) if file.is_file()]
    return [str(file) for file in files], [file.parent.name for file in files]


def time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def time_process(*command: object) -> ProcessTiming:
    process = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    output, _, last_line = process.stdout.rstrip().rpartition("\n")
    seconds, peak_memory = map(float, last_line.split())
    return ProcessTiming(seconds, peak_memory / (1e6 if sys.platform == "darwin" else 1e3), output)


def describe_hardware() -> dict[str, object]:
    hardware = {"cores": get_thread_count(), "device": RuntimeSettings().resolve_device(), "system": platform.system()}
    if hardware["device"] != "cpu":
        import torch

        return hardware | {"gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else "mps"}
    from afield.inference.backends.openvino_runtime import get_cpu_name, has_bfloat16

    return hardware | {"cpu": get_cpu_name(), "bfloat16": has_bfloat16()}
