"""`--preset best` beside the default, on the closed-set tasks of `wide`."""

import time
from statistics import fmean

from benchmarks.harness import BenchmarkRun
from benchmarks.wide import Scorer
from benchmarks.wide_tasks import list_tasks


def benchmark_wide_best(run: BenchmarkRun) -> dict[str, float]:
    """The default fit runs first, so `cpu_seconds` excludes the embedding that both presets need."""
    scorer = Scorer(run.scratch)
    for task in list_tasks(run.data, run.only):
        closed = scorer.score_fit(task, closed_set=True)
        start_time = time.process_time()
        model = scorer.fit_model(task, closed_set=True, preset="best")
        cpu_seconds = time.process_time() - start_time
        best, reason = scorer.score_model(model, task.target), model.record["chosen"].rpartition("; ")[2]
        run.add_row(task=task.name, closed=closed, best=best, cpu_seconds=cpu_seconds, reason=reason)
    means = {name: fmean(row[name] for row in run.rows) for name in ("closed", "best")}
    return means | {"worst_gain": min(row["best"] - row["closed"] for row in run.rows)}
