"""Reproductions of OSBP's paper: digits from scratch, and Office-31 on ResNet-50."""

import itertools
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import afield
from benchmarks.harness import BenchmarkRun
from benchmarks.open_set import Task, list_office31_tasks

RESNET = "timm/resnet50.tv_in1k"
METRIC_NAMES = "os", "os_star", "unk", "hos"
SEED_COUNT = 3
KNOWN_DIGIT_COUNT = 5
DIGIT_SETTINGS = {"size": 28, "blocks": -1, "hidden_layers": 0, "area": 1, "flip": False, "precision": "float32"}
# Ten times the paper's learning rate, so that a run takes minutes on a CPU.
DIGIT_SETTINGS |= {"optimiser": "adam", "learning_rate": 2e-4, "steps": 4500, "batch_size": 32}


class DigitNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.BatchNorm2d(20), nn.LeakyReLU()),
            *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.BatchNorm2d(50), nn.LeakyReLU(), nn.Dropout(0.5)),
            *(nn.Flatten(), nn.Linear(800, 500), nn.BatchNorm1d(500), nn.LeakyReLU()),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images[:, :1])


def get_metrics(evaluation: Any) -> dict[str, float]:
    return {name: 100 * getattr(evaluation, name) for name in METRIC_NAMES}


def evaluate_osbp(task: Task, **settings: Any) -> Any:
    files, labels = task.sample_target()
    return afield.evaluate(afield.fit(*task.list_source(), target=files, method="osbp", **settings), files, labels)


def benchmark_digits_open(run: BenchmarkRun) -> dict[str, float]:
    """Adapt to the training split of the target, and evaluate the final weights on its test split."""
    datasets = {name: dict(np.load(run.data / "digits" / f"{name}.npz")) for name in ("usps", "mnist")}
    for seed, (source_name, target_name) in itertools.product(range(SEED_COUNT), itertools.permutations(datasets)):
        if run.only not in (case := f"{source_name} to {target_name}, seed {seed}"):
            continue
        source, target = datasets[source_name], datasets[target_name]
        is_known = source["y_train"] < KNOWN_DIGIT_COUNT
        torch.manual_seed(seed)
        model = afield.fit(
            source["x_train"][is_known],
            source["y_train"][is_known],
            target=target["x_train"],
            backbone=DigitNetwork(),
            method="osbp",
            seed=seed,
            **DIGIT_SETTINGS,
        )
        run.add_row(case=case, **get_metrics(afield.evaluate(model, target["x_test"], target["y_test"])))
    return {"os": float(np.mean([row["os"] for row in run.rows]))}


def benchmark_osbp_paper(run: BenchmarkRun) -> dict[str, float]:
    """Each row is the mean of the six tasks."""
    recipes, scores = {"paper": {"paper": True}, "default": {"backbone": RESNET}}, {}
    for seed, (recipe, settings) in itertools.product(range(SEED_COUNT), recipes.items()):
        if run.only in (case := f"{recipe}, seed {seed}"):
            results = [get_metrics(evaluate_osbp(task, seed=seed, **settings)) for task in list_office31_tasks(run)]
            row = run.add_row(
                case=case, **{name: np.mean([result[name] for result in results]) for name in METRIC_NAMES}
            )
            scores.setdefault("paper_hos" if recipe == "paper" else "hos", []).append(row["hos"])
    return {name: float(np.mean(values)) for name, values in scores.items()}


def benchmark_osbp_boundary(run: BenchmarkRun) -> None:
    """Plot amazon to webcam as a function of the boundary t, and the distribution of u at t = 0.5."""
    task = list_office31_tasks(run)[0]
    results = {t: evaluate_osbp(task, backbone=RESNET, boundary=t) for t in (0, 0.25, 0.5, 0.75, 1)}
    rows = [run.add_row(boundary=t, **get_metrics(result)) for t, result in results.items()]
    figure = Figure((9, 3.2), layout="constrained")
    curve_axes, histogram_axes = figure.subplots(1, 2)
    for name, label in ("os", "OS"), ("os_star", "OS*"), ("unk", "UNK"):
        curve_axes.plot(list(results), [row[name] for row in rows], ".-", label=label)
    confidences, scores = np.array([(row.confidence, row.unknown_score) for row in results[0.5].predictions]).T
    odds = confidences * scores / np.maximum(1 - scores, 1e-9)  # the score is u / (u + the top class probability)
    is_unknown = np.array(results[0.5].truth) == "unknown"
    for label, mask in ("known", ~is_unknown), ("unknown", is_unknown):
        histogram_axes.hist((odds / (1 + odds))[mask], 25, range=(0, 1), alpha=0.7, label=label)
    curve_axes.set(xlabel="boundary t", ylabel="%", title="amazon to webcam")
    histogram_axes.set(xlabel="probability of unknown", ylabel="images", title="at t = 0.5")
    curve_axes.legend(frameon=False)
    histogram_axes.legend(frameon=False)
    figure.savefig(run.plots / "osbp-boundary.png", dpi=90)
