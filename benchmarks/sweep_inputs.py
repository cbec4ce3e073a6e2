"""The inputs of `sweep`: views of Gardens and Office-31 frames, drawn afresh in each run."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from afield.common.concurrency import parallel_map
from afield.data import samples
from afield.data.decoding import decode_image, limit_long_side
from benchmarks.baselines import TINY
from benchmarks.harness import list_labelled_files
from benchmarks.peers import DEEP_TIFF_SUFFIX

LETTERS = str.maketrans("0123456789", "abcdefghij")  # afield encodes class names, but not numbers

COMMON_JOBS = "inspect", "embed", "fit", "predict", "index", "search"
SCALING_JOBS = (
    *COMMON_JOBS, "inspect_table", "adapt", "evaluate", "evaluate_report", "suggest", "discover", "evaluate_index",
    "duplicates",
)  # fmt: skip
TEXT_JOBS = "search_text", "search_100_texts"
TUNING_JOBS = "tune", "tune_labelled"
REGION_JOBS = "index_regions", "search_regions"
ONE_CLASS_JOBS = "fit_one_class", "heatmaps"
UPLOAD_ROUTES = "predict", "search", "preview", "images"
REVIEW_ROUTES = "review", "review_images", "groups", "labels", "refit"


@dataclass(frozen=True)
class SweepInput:
    """`source/` has `image_count` images in `class_count` classes, and `photos/` as many in twice the classes."""

    name: str
    image_count: int
    class_count: int
    image_size: tuple[int, int]
    jobs: tuple[str, ...]
    routes: tuple[str, ...] = ()
    suffix: str = ".jpg"
    resnet_size: int = 0  # if set, ResNet-18 replaces the default backbones, so that what surrounds them shows

    @property
    def backbone_options(self) -> dict[str, Any]:
        return {"backbone": TINY, "size": self.resnet_size} if self.resnet_size else {}


INPUTS = [
    SweepInput(
        "10 thumbnails", 10, 2, (128, 96), (*SCALING_JOBS, "fit_table", "fit_report", *TEXT_JOBS),
        (*UPLOAD_ROUTES, "search_text", "contents"),
    ),
    SweepInput("10 JPEGs of 24 MP", 10, 2, (6000, 4000), COMMON_JOBS, UPLOAD_ROUTES),
    SweepInput("20 PNGs", 20, 2, (1200, 900), ("inspect", "embed"), suffix=".png"),
    SweepInput("20 TIFFs", 20, 2, (1200, 900), ("inspect", "embed"), suffix=".tiff"),
    SweepInput("20 16-bit TIFFs", 20, 2, (1200, 900), ("inspect", "embed"), suffix=DEEP_TIFF_SUFFIX),
    SweepInput("10 photos", 10, 1, (640, 480), (*ONE_CLASS_JOBS, *REGION_JOBS)),
    SweepInput("32 photos", 32, 4, (320, 240), TUNING_JOBS, REVIEW_ROUTES),
    SweepInput(
        "200 photos", 200, 20, (320, 240), ("fit", "fit_report", "export", *TUNING_JOBS, *REGION_JOBS),
        resnet_size=224,
    ),
    SweepInput("300 parts", 300, 1, (320, 240), ONE_CLASS_JOBS, resnet_size=160),
    SweepInput("2,000 thumbnails", 2000, 200, (64, 48), SCALING_JOBS, REVIEW_ROUTES, resnet_size=64),
]  # fmt: skip


def write_inputs(inputs: SweepInput, data_directory: Path, directory: Path) -> None:
    """Write `source/` and `photos/`, and a table of each one's paths and labels."""
    frames = list_labelled_files(data_directory / "gardens", data_directory / "office31")[0]
    selected = np.random.default_rng().permutation(frames)[: 2 * inputs.class_count].tolist()
    originals = [decode_image(frame, limit_long_side(2 * max(inputs.image_size))) for frame in selected]

    def write_view(path: Path, original: Image.Image) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        view = samples.create_random_view(original, np.random.default_rng()).resize(inputs.image_size)
        if inputs.suffix == DEEP_TIFF_SUFFIX:
            tifffile.imwrite(path, np.asarray(view, np.uint16) * 16, photometric="rgb")  # 12 bits, as from a camera
        else:
            view.save(path)

    for part, class_count in ("source", inputs.class_count), ("photos", 2 * inputs.class_count):
        original_by_path = {
            directory / part / str(index % class_count).translate(LETTERS) / f"{index}{inputs.suffix}": original
            for index in range(inputs.image_count)
            for original in [originals[index % class_count]]
        }
        list(parallel_map(lambda item: write_view(*item), original_by_path.items()))
        with open(directory / f"{part}.csv", "w", newline="") as file:
            rows = [(path.relative_to(directory), path.parent.name) for path in original_by_path]
            csv.writer(file).writerows([("path", "label"), *rows])
