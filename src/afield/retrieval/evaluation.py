"""Evaluation of an index on queries with known relevant files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from afield.algorithms.metrics import compute_average_precision
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.paths import format_display_path
from afield.common.progress import logger, track_progress
from afield.config.reading import LabelledReadOptions, Layout
from afield.data.sources import ImageSource, UnlabelledImages
from afield.retrieval.ground_truth import Protocol, Query, read_queries
from afield.retrieval.index import Index
from afield.retrieval.search import Expansion, RankingSettings

RANKING_DEPTH = 10_000  # a relevant file below it counts as not retrieved
CUTOFFS = 1, 5, 10
REPORTED_HIT_COUNT = 5
INTERVAL_DRAW_COUNT = 2000


@dataclass(frozen=True)
class QueryResult:
    query: str
    average_precision: float
    top: list[tuple[str, bool]]  # the first hits, and whether each is relevant


@dataclass(frozen=True)
class RetrievalEvaluation:
    """The metrics of an index, as fractions.

    Attributes:
        map: The mean average precision.
        precision: For each k, the fraction of the first k hits that are relevant.
        recall: For each k, the fraction of queries with a relevant hit among the first k.
        queries: The result of each query.
    """

    map: float
    precision: dict[int, float]
    recall: dict[int, float]
    queries: list[QueryResult]

    def to_rows(self) -> list[tuple[str, float, float | None, float | None]]:
        """Return each metric's name and value and, for mAP, a 95% interval over the queries."""
        low, high = compute_mean_interval(np.array([query.average_precision for query in self.queries]))
        metrics = {f"precision@{k}": value for k, value in self.precision.items()}
        metrics |= {f"recall@{k}": value for k, value in self.recall.items()}
        return [("map", self.map, low, high), *((name, value, None, None) for name, value in metrics.items())]


def compute_mean_interval(values: np.ndarray) -> tuple[float, float]:
    """Return a 95% interval for the mean of independent `values` from 0 to 1.

    This is Gaffke's bound: a Bayesian bootstrap with one more value, 0 for the lower end and 1 for the upper. For
    binary values it equals the Clopper-Pearson interval, so a perfect sample still has a width.
    """
    distinct, counts = np.unique(values.round(3), return_counts=True)
    weights = np.random.default_rng(0).dirichlet([*counts, 1], INTERVAL_DRAW_COUNT)
    means = weights[:, :-1] @ distinct
    return float(np.quantile(means, 0.025)), min(1.0, float(np.quantile(means + weights[:, -1], 0.975)))


class _FileTable:
    """An index's files by row number, so that a deep ranking is one array and not thousands of hits."""

    def __init__(self, index: Index) -> None:
        files = index.store.catalog.find_files(index.store.catalog.list_image_ids())
        image_ids = sorted(files)
        self.paths = [path for image_id in image_ids for path in files[image_id]]
        self.rows_by_display_path = {format_display_path(path): row for row, path in enumerate(self.paths)}
        self.rows_by_real_path: dict[str, list[int]] = defaultdict(list)
        for row, path in enumerate(self.paths):
            self.rows_by_real_path[os.path.realpath(path)].append(row)
        self._file_counts = np.zeros(max(image_ids, default=0) + 1, int)
        self._file_counts[image_ids] = [len(files[image_id]) for image_id in image_ids]
        self._end_rows = self._file_counts.cumsum()

    def get_rows(self, image_ids: np.ndarray) -> np.ndarray:
        """Return the rows of the files of `image_ids`, in their order."""
        image_ids = image_ids[image_ids < len(self._file_counts)]  # another process may be adding to the index
        counts = self._file_counts[image_ids]
        return (self._end_rows[image_ids] - counts.cumsum()).repeat(counts) + np.arange(counts.sum())

    def create_mask(self, real_paths: set[str]) -> np.ndarray:
        mask = np.zeros(len(self.paths), bool)
        mask[[row for path in real_paths for row in self.rows_by_real_path.get(path, ())]] = True
        return mask


def evaluate_index(
    index: Index,
    source: ImageSource,
    labels: Iterable[object] | None = None,
    *,
    protocol: Protocol = "medium",
    expand: Expansion | bool = False,
    verify: bool = False,
    strict: bool = False,
    layout: Layout = "auto",
    path_column: str | None = None,
    label_column: str | None = None,
    exclude: Iterable[str] = (),
) -> RetrievalEvaluation:
    """Score `index` on the queries in `source`. The arguments are those of `afield.evaluate`."""
    files, patterns = _FileTable(index), [exclude] if isinstance(exclude, str) else list(exclude)
    options = LabelledReadOptions(layout=layout, path_column=path_column, label_column=label_column, exclude=patterns)
    all_queries = read_queries(source, labels, options, sorted(files.rows_by_real_path), protocol)
    if not (queries := [query for query in all_queries if query.positive_count]):
        raise AfieldError(
            "No query has a right answer in the index. Are its directories named after the queries' labels?"
        )
    if omitted_count := len(all_queries) - len(queries):
        logger.warning("Left out %s with no right answer in the index.", format_count(omitted_count, "query image"))

    results, relevant_counts = [], []
    rankings = _rank_files(index, files, queries, expand, verify, strict)
    for query, rows in track_progress(rankings, len(queries), "Searching"):
        rows = rows[~files.create_mask(query.junk)[rows]]
        is_relevant = files.create_mask(query.positives)[rows]
        ranks = np.flatnonzero(is_relevant)
        top_paths = [format_display_path(files.paths[row]) for row in rows[:REPORTED_HIT_COUNT]]
        average_precision = compute_average_precision(ranks, query.positive_count, query.trapezoid)
        top = list(zip(top_paths, is_relevant[:REPORTED_HIT_COUNT].tolist()))
        results.append(QueryResult(format_display_path(query.path), average_precision, top))
        relevant_counts.append(np.searchsorted(ranks, CUTOFFS))
    counts_by_cutoff = dict(zip(CUTOFFS, np.transpose(relevant_counts)))
    return RetrievalEvaluation(
        float(np.mean([result.average_precision for result in results])),
        {k: float(counts.mean() / k) for k, counts in counts_by_cutoff.items()},
        {k: float((counts > 0).mean()) for k, counts in counts_by_cutoff.items()},
        results,
    )


def _rank_files(
    index: Index, files: _FileTable, queries: list[Query], expand: Expansion | bool, verify: bool, strict: bool
) -> Iterator[tuple[Query, np.ndarray]]:
    """Yield each readable query with the rows of `files` in the order that a search returns them."""
    settings = RankingSettings(RANKING_DEPTH, expand, exact=True, needs_boxes=False)
    for box, group in groupby(queries, lambda query: query.box):
        batch = list(group)
        images = UnlabelledImages([query.path if query.image is None else query.image for query in batch])
        for row, ranking in index.searcher.rank_images(images, box, settings, strict, use_cache=True):
            rows = files.get_rows(ranking.image_ids)[:RANKING_DEPTH]
            if verify:
                from afield.retrieval.reranking import VERIFIED_COUNT

                hits = index.search(images.items[row], VERIFIED_COUNT, box=box, expand=expand, verify=True, exact=True)
                head = [files.rows_by_display_path[hit.path] for hit in hits if hit.path in files.rows_by_display_path]
                rows = np.concatenate([head, rows[~np.isin(rows, head)]])
            yield batch[row], rows
