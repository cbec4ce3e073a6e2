"""The sections of the reports on search hits, on the evaluation of an index, and on a tuned search model."""

from collections.abc import Iterator, Sequence

from afield.api.reports.blocks import Block, Legend, LegendEntry, Section, Table
from afield.api.reports.galleries import GalleryEntry, build_gallery
from afield.api.reports.shared import (
    build_metrics_section,
    build_settings_section,
    build_tone_legend,
    build_training_sections,
)
from afield.common.formatting import format_count
from afield.retrieval.evaluation import RetrievalEvaluation
from afield.retrieval.hits import Hit
from afield.retrieval.search_model import SearchModel

MAX_PICTURED_HITS = 1000  # bounds the size of a report
WORST_QUERY_COUNT, BEST_QUERY_COUNT = 6, 2
PAIR_COUNT = 12
FORMAT_1_TUNING_NOTE = "The figures are a proxy: mAP on held-out clusters of the pairs, which no label has checked."


def build_search_sections(hits: Sequence[Hit]) -> Iterator[Section]:
    """Show each query with its hits and their boxes."""
    rankings: list[list[Hit]] = []
    for hit in hits:
        if not rankings or hit.query != rankings[-1][0].query or hit.rank == 1:
            rankings.append([])
        rankings[-1].append(hit)
    query_noun = "query" if len(rankings) == 1 else "queries"
    summary: list[Block] = [f"{format_count(len(hits), 'hit')} for {len(rankings):,} {query_noun}."]
    max_rank = len(hits)
    if len(hits) > MAX_PICTURED_HITS:
        rankings = rankings[:MAX_PICTURED_HITS]
        max_rank = MAX_PICTURED_HITS // len(rankings)
        summary.append(f"Only the first {format_count(max_rank, 'hit')} of {len(rankings):,} {query_noun} are shown.")
    if any(hit.box or hit.query_box for hit in hits):
        summary.append(Legend([LegendEntry("the box of the query, or of the match", "var(--box)")]))
    yield Section("Summary", summary)

    for ranking in rankings:
        query, kind, query_box = ranking[0].query, ranking[0].query_kind, ranking[0].query_box
        entries = [GalleryEntry(query, query, ["query"], box=query_box)] if kind == "image" else []
        entries += [
            GalleryEntry(hit.path, hit.path, [f"{hit.rank}. {hit.match}", f"score {hit.score:.2f}"], box=hit.box)
            for hit in ranking[:max_rank]
        ]
        yield Section(f"“{query}”" if kind == "text" else query, [build_gallery(entries, max_count=len(entries))])


def build_index_evaluation_sections(result: RetrievalEvaluation) -> Iterator[Section]:
    """Show the metrics of `result`, and the first hits of its worst and best queries."""
    yield build_metrics_section(f"Measured on {format_count(len(result.queries), 'query image')}.", result.to_rows())
    ranked = sorted(result.queries, key=lambda query: query.average_precision)
    worst, best = ranked[:WORST_QUERY_COUNT], ranked[WORST_QUERY_COUNT:][-BEST_QUERY_COUNT:]
    for title, queries in ("Worst queries", worst), ("Best queries", best):
        blocks: list[Block] = [build_tone_legend("correct hit", "wrong hit")]
        for query in queries:
            entries = [GalleryEntry(query.query, query.query, ["query"])]
            entries += [
                GalleryEntry(
                    path, path, ["correct" if is_correct else "wrong"], "correct" if is_correct else "incorrect"
                )
                for path, is_correct in query.top
            ]
            blocks.append(build_gallery(entries, f"Average precision {query.average_precision:.2f}"))
        if queries:
            yield Section(title, blocks)


def build_tuning_sections(model: SearchModel) -> Iterator[Section]:
    """Show the stages of tuning, and examples of the pairs that it mined."""
    record = model.record
    stages = [(stage["name"], stage["proxy"], "kept" if stage["kept"] else "") for stage in record["stages"]]
    summary = "{pairs:,} pairs in {clusters:,} clusters, among {images:,} images.".format(**record)
    note = record.get("note", FORMAT_1_TUNING_NOTE)
    yield Section("What was done", [summary, note, Table(("stage", "score", ""), stages)])
    yield from build_training_sections(record.get("history"))
    strongest, weakest = model.pairs[:PAIR_COUNT], model.pairs[PAIR_COUNT:][-PAIR_COUNT:]
    for title, pairs in ("Strongest pairs", strongest), ("Weakest pairs", weakest):
        entries = [
            GalleryEntry(image, image if isinstance(image, str) else "", [_describe_pair(number, pair.inliers)])
            for number, pair in enumerate(pairs, 1)
            for image in (pair.first, pair.second)
        ]
        if entries:
            yield Section(title, [build_gallery(entries, max_count=len(entries))])
    yield build_settings_section(model)


def _describe_pair(number: int, inlier_count: int) -> str:
    """Labelled and listed pairs were not verified, so they have no inliers."""
    return f"pair {number}: {inlier_count} inliers" if inlier_count else f"pair {number}"
