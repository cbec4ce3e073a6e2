"""GeM's ablations on Grocery and Gardens."""

import copy
import itertools
from pathlib import Path

import numpy as np
import torch

import afield
from afield import nn
from afield.algorithms.metrics import compute_average_precision
from afield.config.descriptor import DescriptorSettings
from afield.inference.encoder import create_encoder
from afield.training.contrastive import MINING_BATCH_SIZE, Siamese, get_default_margin
from afield.training.trainer import Schedule, train_method
from benchmarks.harness import BenchmarkRun
from benchmarks.retrieval import RESNET, compute_gardens_recall, compute_grocery_map, create_index, split_grocery


def benchmark_gem_ablation(run: BenchmarkRun) -> dict[str, float]:
    """ResNet-50 at 362 px on the long side. On Gardens, tuning uses the two day sequences."""
    grocery_photos, grocery_database, _ = split_grocery(run)
    day_sequences = [run.data / "gardens" / name for name in ("day_left", "day_right")]
    descriptor = {"backbone": RESNET, "size": 362, "shape": "long side"}
    gem = descriptor | {"pooling": "gem"}

    def add_row(case: str, grocery_model: dict, gardens_model: dict, **search_options: str) -> float:
        grocery = compute_grocery_map(run, create_index(run, grocery_database, **grocery_model), **search_options)
        gardens = compute_gardens_recall(run, create_index(run, day_sequences[0], **gardens_model), **search_options)
        return run.add_row(case=case, grocery_map=grocery, gardens_recall=gardens)["grocery_map"]

    untuned = {pooling: descriptor | {"pooling": pooling} for pooling in ("spoc", "mac", "rmac", "gem")}
    untuned["gem, three scales"] = gem | {"scales": (1.0, 0.5**0.5, 0.5)}
    scores = {case: add_row(case, options, options) for case, options in untuned.items()}
    recipes = {
        "gem, PCA whitening": {"steps": 0, "whitening": "pca"},
        "gem, learned whitening": {"steps": 0, "whitening": "learned"},
        "gem, fine-tuning": {"whitening": "none"},
        "gem, fine-tuning, whitening": {},
    }
    for case, recipe in recipes.items():
        models = [{"model": afield.tune(images, **gem, **recipe)} for images in (grocery_photos, day_sequences)]
        scores[case] = add_row(case, *models)
    for expansion in "average", "alpha":
        add_row(f"{case}, {expansion} expansion", *models, expand=expansion)
    return {
        "pipeline_gain": scores["gem, fine-tuning, whitening"] - scores["gem"],
        "fine_tuning_gain": scores["gem, fine-tuning"] - scores["gem"],
    }


def benchmark_gem_pooling(run: BenchmarkRun) -> dict[str, float]:
    """Fine-tune with each pooling, then compare whitenings. The pairs come from the product labels."""
    photos, database, (queries, query_labels) = split_grocery(run)
    paths = [*photos, *database, *queries]
    clusters, database_labels = (np.array([Path(path).parent.name for path in group]) for group in (photos, database))
    clusters = np.unique(clusters, return_inverse=True)[1]
    pairs = np.argwhere(np.triu(clusters[:, None] == clusters, 1))
    encoder = create_encoder(
        "timm/resnet18.tv_in1k", None, DescriptorSettings(size=160, shape="long side", pooling="mac")
    )
    backbone = encoder.build_backbone().unfreeze(1)
    pretrained_weights = copy.deepcopy(backbone.network.state_dict())
    # One instance serves all cases, so that the frozen trunk runs once for each image.
    method = Siamese(backbone, lambda row: encoder.load_pixels(paths[row]), clusters, pairs, get_default_margin(512), 5)
    poolings = {
        "mac": nn.MAC(),
        "spoc": nn.SPoC(),
        "gem, p fixed": nn.GeM(learn=False),
        "gem, p learned": nn.GeM(),
        "gem, p learned per channel": nn.GeM(channels=backbone.width),
    }
    schedule = Schedule(steps=100, batch_size=5, learning_rate=1e-4, optimiser="adam", weight_decay=0, decay="cosine")
    for case, pooling in poolings.items():
        backbone.network.load_state_dict(pretrained_weights)
        backbone.pool = pooling
        train_method(method, schedule, encoder.runtime)
        with torch.no_grad():
            batches = itertools.batched(range(len(paths)), MINING_BATCH_SIZE, strict=False)
            vectors = torch.cat([method.extract_descriptors(rows) for rows in batches]).numpy()
        training_vectors, test_vectors = vectors[: len(photos)], vectors[len(photos) :]
        variants = {
            "no_whitening": test_vectors,
            "pca": nn.pca_whitening(training_vectors).transform_array(test_vectors),
            "learned": nn.learned_whitening(training_vectors, pairs).transform_array(test_vectors),
        }
        scores = {name: compute_map(rows, database_labels, query_labels) for name, rows in variants.items()}
        run.add_row(case=case, **scores, mean_p=pooling.p.mean().item() if isinstance(pooling, nn.GeM) else None)
    return {row["case"]: row["learned"] for row in run.rows}


def compute_map(vectors: np.ndarray, database_labels: np.ndarray, query_labels: list[str]) -> float:
    """`vectors` are those of the database, followed by those of the queries."""
    database, queries = np.split(vectors, [len(database_labels)])
    is_relevant = database_labels[np.argsort(-queries @ database.T)] == np.array(query_labels)[:, None]
    return 100 * float(np.mean([compute_average_precision(np.flatnonzero(row), row.sum()) for row in is_relevant]))
