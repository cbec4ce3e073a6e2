"""Run one benchmark. It prints a table, then one line of JSON with its figures and the hardware."""

import argparse
import json
import pkgutil
import pyclbr
import tempfile
from importlib import import_module
from pathlib import Path

from afield.data.table_writer import write_rows
from benchmarks.harness import BenchmarkRun, describe_hardware

FUNCTION_PREFIX = "benchmark_"


def find_benchmarks() -> dict[str, tuple[str, str]]:
    """Map each name, such as `embed-speed`, to its module and `benchmark_embed_speed`, without importing any."""
    module_names = [f"benchmarks.{module.name}" for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    return {
        name.removeprefix(FUNCTION_PREFIX).replace("_", "-"): (definition.module, name)
        for module_name in module_names
        for name, definition in pyclbr.readmodule_ex(module_name).items()
        if name.startswith(FUNCTION_PREFIX)
    }


def main() -> None:
    benchmarks = find_benchmarks()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=benchmarks, metavar="NAME", help=", ".join(benchmarks))
    parser.add_argument("--data", type=Path, required=True, help="the directory with pacs/, office31/ and the others")
    parser.add_argument("--plots", type=Path, default=Path(), help="the output directory for plots")
    parser.add_argument("--only", default="", help="run only the cases whose name contains this, where supported")
    arguments = parser.parse_args()
    module_name, function_name = benchmarks[arguments.name]
    with tempfile.TemporaryDirectory(prefix="afield-benchmark-") as scratch:
        run = BenchmarkRun(arguments.data.resolve(), Path(scratch), arguments.plots, arguments.only)
        figures = getattr(import_module(module_name), function_name)(run) or {}
    columns = list(dict.fromkeys(column for row in run.rows for column in row))
    write_rows(columns, [[row.get(column) for column in columns] for row in run.rows], "table")
    print(json.dumps({"benchmark": arguments.name, **figures, "rows": run.rows, "hardware": describe_hardware()}))


main()
