"""JiGen on PACS: the short protocol, a recipe that solves the puzzle, the full recipe, and training speed."""

import itertools
import random
import time
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

import afield
from afield.common.concurrency import get_thread_count
from afield.config.runtime import RuntimeSettings
from benchmarks.harness import BenchmarkRun, list_labelled_files, time_call

DOMAINS = "art_painting", "cartoon", "photo", "sketch"
RESNET = "timm/resnet18.tv_in1k"
PLAIN = {"alpha": 0, "shuffled_share": 0}
SHORT = {"size": 111, "steps": 500, "batch_size": 32, "learning_rate": 0.002, "shuffled_share": 0.2}
PUZZLE_SOLVING = SHORT | {"steps": 1200, "shuffled_share": 0.5, "head_rate": 10}
BATCH_SIZE, CLASS_COUNT, AUTHORS_WORKER_COUNT = 128, 7, 4


def run_trial(run: BenchmarkRun, domain: str, uses_target: bool = False, **settings: Any) -> dict[str, float]:
    """Train on the other three domains with the paper's recipe and `settings`, and evaluate on `domain`."""
    sources, target = [run.data / "pacs" / name for name in DOMAINS if name != domain], run.data / "pacs" / domain
    seconds, model = time_call(
        afield.fit,
        sources,
        target=target if uses_target else None,
        method="jigen",
        paper=True,
        closed_set=True,
        **settings,
    )
    figures = {"accuracy": 100 * afield.evaluate(model, target).accuracy, "minutes": seconds / 60}
    if (puzzle_accuracy := model.record["history"][-1].get("puzzle_accuracy")) is not None:
        figures["puzzle_accuracy"] = 100 * puzzle_accuracy
    return figures


def compare_cases(
    run: BenchmarkRun, cases: dict[str, dict[str, Any]], seed_count: int, domain: str = "sketch"
) -> dict[str, float]:
    accuracies = {}
    for case, settings in cases.items():
        trials = [run_trial(run, domain, seed=seed, **settings) for seed in range(seed_count)]
        figures = {name: float(np.mean([trial[name] for trial in trials])) for name in trials[0]}
        if seed_count > 1:
            figures["standard_deviation"] = float(np.std([trial["accuracy"] for trial in trials], ddof=1))
        accuracies[case] = run.add_row(target=domain, case=case, **figures)["accuracy"]
    return accuracies


def benchmark_jigen(run: BenchmarkRun) -> dict[str, float]:
    cases = {"plain": SHORT | PLAIN, "jigen": SHORT, "with_target": SHORT | {"uses_target": True}}
    return compare_cases(run, cases, seed_count=3)


def benchmark_jigen_puzzle(run: BenchmarkRun) -> dict[str, float]:
    return compare_cases(run, {"jigen": PUZZLE_SOLVING, "plain": PUZZLE_SOLVING | PLAIN}, seed_count=1)


def benchmark_jigen_full(run: BenchmarkRun) -> dict[str, float]:
    domains = [domain for domain in DOMAINS if run.only in domain]
    results = [compare_cases(run, {"plain": PLAIN, "jigen": {}}, 3, domain) for domain in domains]
    return {case: float(np.mean([result[case] for result in results])) for case in results[0]}


def benchmark_jigen_sweep(run: BenchmarkRun) -> dict[str, float]:
    cases = {
        f"alpha {alpha}, shuffled {shuffled_share}": {"alpha": alpha, "shuffled_share": shuffled_share}
        for alpha, shuffled_share in itertools.product((0.1, 0.4, 0.7, 1.0), (0.1, 0.2, 0.4, 0.6))
    }
    return compare_cases(run, cases, 1, "art_painting")


class PillowPuzzleDataset(torch.utils.data.Dataset):
    """The input pipeline of the baseline: Pillow transforms for each image, and again for each tile."""

    def __init__(self, paths: list[str], labels: list[str]) -> None:
        self.paths, self.labels = paths, np.unique(labels, return_inverse=True)[1]
        self.permutations = afield.nn.permutations()
        crop, jitter = transforms.RandomResizedCrop(222, (0.8, 1)), transforms.ColorJitter(0.4, 0.4, 0.4, 0.4)
        self.transform_image = transforms.Compose([crop, transforms.RandomHorizontalFlip(), jitter])
        normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.transform_tile = transforms.Compose([transforms.RandomGrayscale(0.1), transforms.ToTensor(), normalize])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, int]:
        image = self.transform_image(Image.open(self.paths[index]).convert("RGB"))
        tiles = [self.transform_tile(image.crop((x, y, x + 74, y + 74))) for y in (0, 74, 148) for x in (0, 74, 148)]
        permutation = random.randint(1, 30) if random.random() < 0.1 else 0
        rows = [torch.cat([tiles[tile] for tile in row], 2) for row in self.permutations[permutation].reshape(3, 3)]
        return torch.cat(rows, 1), permutation, self.labels[index]


def measure_baseline(paths: list[str], labels: list[str], device: str, worker_count: int, step_count: int) -> float:
    """Return the images per second of a `DataLoader` and float32, after a warm-up of one batch for each worker."""
    network = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=CLASS_COUNT + 31).to(device)
    optimiser = torch.optim.SGD(network.parameters(), 0.001, momentum=0.9, nesterov=True, weight_decay=5e-4)
    warm_up_count = 1 if device == "cpu" else worker_count
    dataset = PillowPuzzleDataset(paths, labels)
    sampler = torch.utils.data.RandomSampler(dataset, True, BATCH_SIZE * (warm_up_count + step_count))
    loader = torch.utils.data.DataLoader(
        dataset, BATCH_SIZE, sampler=sampler, num_workers=worker_count, pin_memory=device != "cpu"
    )
    for step, batch in enumerate(loader, 1):
        images, permutations, classes = (tensor.to(device) for tensor in batch)
        logits, is_ordered = network(images), permutations == 0
        class_loss = F.cross_entropy(logits[is_ordered, :CLASS_COUNT], classes[is_ordered])
        (class_loss + 0.7 * F.cross_entropy(logits[:, CLASS_COUNT:], permutations)).backward()
        optimiser.step()
        optimiser.zero_grad()
        if step == warm_up_count:
            start_time = time.perf_counter()
    return BATCH_SIZE * step_count / (time.perf_counter() - start_time)


def benchmark_jigen_speed(run: BenchmarkRun) -> dict[str, float]:
    """Training steps from files, including decoding and excluding validation. A GPU runs the whole paper recipe."""
    device = RuntimeSettings().resolve_device()
    paths, labels = list_labelled_files(*(run.data / "pacs" / name for name in DOMAINS[:3]))
    worker_counts, baseline_step_count = sorted({AUTHORS_WORKER_COUNT, get_thread_count()}), 48
    cases: dict[str, dict[str, Any]] = {"paper recipe": {"paper": True}}
    if device == "cpu":
        paths, labels, worker_counts, baseline_step_count = paths[::4], labels[::4], [AUTHORS_WORKER_COUNT], 4
        cases = {
            "paper recipe": {"paper": True, "steps": 12},
            "paper recipe, batch 32, float32": {"paper": True, "steps": 24, "batch_size": 32, "precision": "float32"},
            "default recipe": {"backbone": RESNET, "size": 222, "steps": 48},
        }
    for worker_count in worker_counts:
        speed = measure_baseline(paths, labels, device, worker_count, baseline_step_count)
        run.add_row(case=f"baseline, {worker_count} workers", images_per_second=speed)
    baseline_speed = max(row["images_per_second"] for row in run.rows)
    for case, settings in cases.items():
        speed = afield.fit(paths, labels, method="jigen", **settings).record["images_per_second"]
        run.add_row(case=case, images_per_second=speed, speedup=speed / baseline_speed)
    return {"speedup": run.rows[len(worker_counts)]["speedup"]}
