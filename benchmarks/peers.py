"""Each of afield's jobs as a user would write it on the plain loop, with the usual library for the rest.

`python -m benchmarks.peers JOB DIRECTORY RESNET_SIZE` runs one as a whole process, and prints its times as JSON.
"""

import builtins
import csv
import hashlib
import io
import itertools
import json
import math
import os
import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import baselines

DEEP_TIFF_SUFFIX = ".tif"
SUGGESTION_COUNT = 20
MEMORY_SIZE = 1024
GALLERY_SIZE = 54
QUERY_TEXTS = [
    f"a {adjective} {noun}"
    for adjective in ("red", "small", "broken", "new", "wooden", "white", "wet", "heavy", "tall", "dusty")
    for noun in ("chair", "mug", "path", "bicycle", "lamp", "keyboard", "bench", "bottle", "door", "printer")
]


class Peer:
    """`directory` has the inputs that `sweep_inputs` writes, and takes what the jobs save."""

    def __init__(self, directory: str, resnet_size: int) -> None:
        self.directory, self.resnet_size = Path(directory), resnet_size
        self.model_path, self.index_path = self.directory / "peer.pickle", str(self.directory / "peer.faiss")
        self.memory_path, self.regions_path = f"{self.index_path}.patches", f"{self.index_path}.regions"
        self.seconds: Counter[str] = Counter()  # of the phases that the time of a call excludes
        self._is_excluding = False

    def exclude_time(self, phase: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call `function`, and add its time to `phase` unless an enclosing call already counts it."""
        if self._is_excluding:
            return function(*arguments, **options)
        self._is_excluding, start = True, time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            self._is_excluding = False
            self.seconds[phase] += time.perf_counter() - start

    @cached_property
    def source(self) -> list[Path]:
        return sorted(self.directory.glob("source/*/*"))

    @cached_property
    def photos(self) -> list[Path]:
        return sorted(self.directory.glob("photos/*/*"))

    @cached_property
    def embed_files(self) -> baselines.EmbedFunction:
        if self.resnet_size:
            return self._load_network(baselines.create_timm_loop, baselines.TINY, self.resnet_size)
        return self._load_network(baselines.create_siglip_loop)

    @cached_property
    def embed_texts(self) -> baselines.EmbedFunction:
        return self._load_network(baselines.create_siglip_text_loop, example="a cat")

    def run_inspect(self, files: list[Path] | None = None) -> None:
        for file in files or self.photos:
            hashlib.sha256(file.read_bytes())
            _read_deep_tiff(file) if file.suffix == DEEP_TIFF_SUFFIX else baselines.load_image(file)

    def run_inspect_table(self) -> None:
        self.run_inspect(self._read_table("photos.csv")[0])

    def run_embed(self) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        is_deep = self.photos[0].suffix == DEEP_TIFF_SUFFIX
        vectors = self.embed_files(map(_convert_deep_tiff, self.photos) if is_deep else self.photos)
        table = pa.table({"path": list(map(str, self.photos)), "embedding": list(vectors)})
        pq.write_table(table, self.directory / "peer.parquet")

    def run_fit(self) -> np.ndarray:
        vectors = self.embed_files(self.source)
        self.model_path.write_bytes(pickle.dumps(fit_classifier(vectors, parse_labels(self.source))))
        return vectors

    def run_fit_table(self) -> None:
        files, labels = self._read_table("source.csv")
        pickle.dumps(fit_classifier(self.embed_files(files), labels))

    def run_fit_report(self) -> None:
        from sklearn.manifold import TSNE

        vectors = self.run_fit()
        points = TSNE(perplexity=min(30, len(vectors) / 3)).fit_transform(vectors)
        self._write_report(lambda axes: axes.scatter(*points.T), "", self.source)

    def run_adapt(self) -> None:
        self.adapt_classifier(self.embed_files(self.source + self.photos))

    def adapt_classifier(self, vectors: np.ndarray) -> None:
        """`vectors` has the rows of `source` and then those of `photos`."""
        import skada
        import sklearn
        from sklearn.linear_model import LogisticRegression

        labels = np.r_[parse_labels(self.source), np.full(len(self.photos), -1)]
        with sklearn.config_context(enable_metadata_routing=True):  # skada sets it only in the importing thread
            skada.CORAL(LogisticRegression(alpha=0.1)).fit(vectors, labels, sample_domain=np.where(labels < 0, -1, 1))

    def run_predict(self) -> np.ndarray:
        return self._load_classifier().predict(self.embed_files(self.photos))

    def run_evaluate(self) -> tuple[np.ndarray, str]:
        from sklearn.metrics import classification_report

        predicted = self.run_predict()
        return predicted, classification_report(parse_labels(self.photos), predicted, zero_division=0)

    def run_evaluate_report(self) -> None:
        from sklearn.metrics import confusion_matrix

        (predicted, text), labels = self.run_evaluate(), parse_labels(self.photos)
        errors = list(itertools.compress(self.photos, predicted != labels))
        self._write_report(lambda axes: axes.imshow(confusion_matrix(labels, predicted)), text, errors)

    def run_suggest(self) -> None:
        vectors = self.embed_files(self.photos)
        self._load_classifier().predict(vectors[select_representatives(vectors)])

    def run_discover(self) -> None:
        vectors = self.embed_files(self.photos)
        cluster_uncertain(vectors, self._load_classifier().predict_proba(vectors))

    def run_export(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        import timm
        import torch

        network = timm.create_model(f"hf-hub:{baselines.TINY}", pretrained=True, num_classes=20).eval()
        images, file = torch.rand(2, 3, self.resnet_size, self.resnet_size), self.directory / "peer.onnx"
        torch.onnx.export(network, (images,), file, input_names=["x"], dynamic_shapes=({0: "images"},), verbose=False)
        np.testing.assert_allclose(
            onnxruntime.InferenceSession(file).run(None, {"x": images.numpy()})[0], network(images).detach(), atol=0.01
        )

    def run_index(self) -> None:
        import faiss

        faiss.write_index(build_flat_index(self.embed_files(self.photos)), self.index_path)

    def run_search(self) -> np.ndarray:
        import faiss

        return faiss.read_index(self.index_path).search(self.embed_files(self.photos), 10)[1]

    def run_search_text(self, text_count: int = 1) -> None:
        import faiss

        faiss.read_index(self.index_path).search(self.embed_texts(QUERY_TEXTS[:text_count]), 10)

    def run_search_100_texts(self) -> None:
        self.run_search_text(100)

    def run_index_regions(self) -> None:
        """A descriptor of each image, and of each of four overlapping tiles."""
        import faiss

        def iterate_tiles() -> Iterator[Image.Image]:
            for image in map(baselines.load_image, self.photos):
                yield image
                for x, y in itertools.product((0, 0.45), repeat=2):
                    yield image.crop(tuple(np.multiply((x, y, x + 0.55, y + 0.55), image.size * 2)))

        faiss.write_index(build_flat_index(self.embed_files(iterate_tiles())), self.regions_path)

    def run_search_regions(self) -> None:
        import faiss

        faiss.read_index(self.regions_path).search(self.embed_files(self.source), 50)

    def run_evaluate_index(self) -> None:
        import faiss
        from pytorch_metric_learning.evaluation import AccuracyCalculator

        stored, labels = faiss.read_index(self.index_path).reconstruct_n(), parse_labels(self.photos)
        calculator = AccuracyCalculator(include=("mean_average_precision", "precision_at_1"))
        calculator.get_accuracy(self.embed_files(self.photos), labels, stored, labels, ref_includes_query=True)

    def run_duplicates(self) -> None:
        import faiss

        index = faiss.read_index(self.index_path)
        index.search(index.reconstruct_n(), 4)
        for file in self.photos:
            Image.open(file).convert("RGB").resize((24, 24))

    def run_fit_one_class(self) -> None:
        import faiss

        patches = np.vstack([patches for _, patches in self._iterate_patches(self.source)])
        kmeans = faiss.Kmeans(patches.shape[1], MEMORY_SIZE, min_points_per_centroid=1)
        kmeans.train(patches)
        faiss.write_index(kmeans.index, self.memory_path)

    def run_heatmaps(self) -> None:
        import faiss

        memory = faiss.read_index(self.memory_path)
        for index, (image, patches) in enumerate(self._iterate_patches(self.photos)):
            distances = memory.search(patches, 1)[0].reshape(math.isqrt(len(patches)), -1)
            heatmap = Image.fromarray((255 * distances / distances.max()).astype(np.uint8)).resize(image.size)
            Image.blend(image, heatmap.convert("RGB"), 0.5).save(self.directory / f"peer-{index}.jpg")

    def run_tune(self) -> None:
        """Twelve neighbours verified by RootSIFT and MAGSAC, then learned whitening."""
        import cv2

        vectors, sift, matcher, pairs = self.embed_files(self.photos), cv2.SIFT_create(700), cv2.BFMatcher(), []
        features = [sift.detectAndCompute(cv2.imread(str(file), cv2.IMREAD_GRAYSCALE), None) for file in self.photos]
        features = [
            (cv2.KeyPoint_convert(points), np.sqrt(d / d.sum(1, keepdims=True)) if len(points) else d)
            for points, d in features
        ]
        neighbours = build_flat_index(vectors).search(vectors, 13)[1][:, 1:].tolist()
        for a, b in {tuple(sorted((a, b))) for a, rows in enumerate(neighbours) for b in rows}:
            (first_points, first), (second_points, second) = features[a], features[b]
            matches = matcher.knnMatch(first, second, 2) if min(len(first_points), len(second_points)) > 6 else []
            good = np.array([(m.queryIdx, m.trainIdx) for m, n in matches if m.distance < 0.85 * n.distance])
            if len(good) >= 15:
                inliers = cv2.findHomography(
                    first_points[good[:, 0]], second_points[good[:, 1]], cv2.USAC_MAGSAC, 4, maxIters=500
                )[1]
                pairs += [vectors[a] - vectors[b]] * int(inliers.sum() >= 15)
        np.linalg.eigh(np.cov(np.transpose(pairs)))
        np.linalg.eigh(np.cov(vectors.T))

    def run_tune_labelled(self) -> None:
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        analysis = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.3)
        analysis.fit(self.embed_files(self.photos), parse_labels(self.photos))

    def _load_network(self, create_network: Callable[..., Any], *arguments: Any, example: Any = None) -> Any:
        network = self.exclude_time("set-up", create_network, *arguments)
        self.exclude_time("warm-up", network, [example or Image.new("RGB", (64, 64))])
        return network

    def _load_classifier(self) -> Any:
        import sklearn.linear_model  # noqa: F401

        return pickle.loads(self.model_path.read_bytes())

    def _read_table(self, name: str) -> tuple[list[Path], list[str]]:
        with open(self.directory / name, newline="") as file:
            rows = list(csv.DictReader(file))
        return [self.directory / row["path"] for row in rows], [row["label"] for row in rows]

    def _iterate_patches(self, files: list[Path]) -> Iterator[tuple[Image.Image, np.ndarray]]:
        extract_patches = self._load_network(baselines.create_patch_network, self.resnet_size)
        for images in itertools.batched(map(baselines.load_image, files), baselines.BATCH_SIZE, strict=False):
            yield from zip(images, extract_patches(images))

    def _write_report(self, draw_chart: Callable[[Any], Any], text: str, files: list[Path]) -> None:
        """Write one page with `text`, a chart and thumbnails of the first `files`."""
        import base64

        import matplotlib.backends.backend_agg  # noqa: F401
        from matplotlib.figure import Figure

        draw_chart((figure := Figure()).subplots())
        figure.savefig(chart := io.BytesIO(), format="png")
        pictures = [chart]
        for image in map(baselines.load_image, files[:GALLERY_SIZE]):
            image.thumbnail((192, 192))
            pictures.append(io.BytesIO())
            image.save(pictures[-1], "JPEG")
        tags = (f'<img src="data:;base64,{base64.b64encode(picture.getvalue()).decode()}">' for picture in pictures)
        (self.directory / "peer.html").write_text(f"<pre>{text}</pre>{''.join(tags)}")


def parse_labels(files: list[Path]) -> np.ndarray:
    return np.array([int(file.parent.name, 36) for file in files])


def fit_classifier(vectors: np.ndarray, labels: Any) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(alpha=0.1).fit(vectors, labels)


def cluster_uncertain(vectors: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Average linkage of the half of the images that the model is least confident about."""
    from sklearn.cluster import AgglomerativeClustering

    confidences = probabilities.max(1)
    clustering = AgglomerativeClustering(None, metric="cosine", linkage="average", distance_threshold=0.3)
    return clustering.fit_predict(vectors[confidences <= np.median(confidences)])


def select_representatives(vectors: np.ndarray) -> np.ndarray:
    """Return the row nearest to each centroid of k-means."""
    from sklearn.cluster import KMeans

    return KMeans(min(SUGGESTION_COUNT, len(vectors))).fit_transform(vectors).argmin(0)


def build_flat_index(vectors: np.ndarray) -> Any:
    import faiss

    (index := faiss.IndexFlatIP(vectors.shape[1])).add(vectors)
    return index


def _read_deep_tiff(file: Path) -> np.ndarray:
    import tifffile

    return tifffile.imread(file)


def _convert_deep_tiff(file: Path) -> Image.Image:
    values = _read_deep_tiff(file)
    return Image.fromarray((values * np.float32(255 / values.max())).astype(np.uint8))


def main() -> None:
    """One run gives both times. The call's excludes imports and the loading and warm-up of the network."""
    job, directory, resnet_size = sys.argv[1:]
    peer, import_module = Peer(directory, int(resnet_size)), builtins.__import__
    builtins.__import__ = lambda *arguments, **options: peer.exclude_time(
        "set-up", import_module, *arguments, **options
    )
    os.environ["HF_HUB_OFFLINE"] = "1"  # or timm asks the hub for a newer revision
    start = time.perf_counter()
    getattr(peer, f"run_{job}")()
    call_seconds = time.perf_counter() - start - peer.seconds.total()
    print(json.dumps({"call_seconds": call_seconds, "warm_up_seconds": peer.seconds["warm-up"]}))


if __name__ == "__main__":
    main()
