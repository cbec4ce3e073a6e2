"""`afield search`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import afield
from afield.cli.options import DEFAULT_RUNTIME, Expand, Flag, Format, Report, Runtime, Strict, Verify
from afield.cli.read_options import DEFAULT_READING, Reading
from afield.common.errors import AfieldError
from afield.common.formatting import format_count, format_truncated_list
from afield.common.progress import logger
from afield.config.runtime import RuntimeSettings
from afield.data.table_writer import write_rows

COLUMNS = "query", "rank", "path", "score", "inliers", "match", "x1", "y1", "x2", "y2"


def search(
    index: Path,
    /,
    *images: str,
    text: Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())] = None,
    k: Annotated[int, Parameter(name="-k")] = 10,
    box: tuple[float, float, float, float] | None = None,
    expand: Expand = False,
    expansion: Literal["alpha", "average"] = "alpha",
    verify: Verify = False,
    matches: Path | None = None,
    under: Annotated[list[Path] | None, Parameter(negative=())] = None,
    exact: Flag = False,
    report: Report = None,
    format: Format = None,
    reading: Reading = DEFAULT_READING,
    strict: Strict = False,
    runtime: Runtime = DEFAULT_RUNTIME,
) -> None:
    """Find the indexed images that show the same thing as an image, or that a text describes.

    Args:
        index: A file that `index` wrote.
        images: The queries: image files, directories or lists.
        text: Search for these texts instead. Quote a text of several words.
        k: Hits for each query.
        box: Search for this part of the query: X1 Y1 X2 Y2, in pixels of the upright image.
        expansion: How `--expand` weighs the hits.
        matches: A directory for pictures of the matched points. It implies `--verify`.
        under: Search only this directory. May be repeated.
        exact: Scan every descriptor, however large the index.
    """
    if report:
        from afield.api.reports.report import validate_report_output

        validate_report_output(report)
    with open_index(index, runtime) as opened:
        hits = opened.search(
            images or None,
            k,
            text=text,
            box=box,
            expand=expansion if expand else False,
            verify=verify or bool(matches),
            exact=exact,
            under=under,
            strict=strict,
            **vars(reading),
        )
    if matches:
        from afield.retrieval.reranking import draw_matches

        logger.info("Drew %s in %s.", format_count(draw_matches(hits, matches), "picture"), matches)
    if report:
        afield.report(hits, report)
    write_rows(COLUMNS, ([getattr(hit, name) for name in COLUMNS] for hit in hits), format)
    groups = groupby(hits, lambda hit: hit.query)
    if unmatched := [query for query, query_hits in groups if all(hit.match == "no match" for hit in query_hits)]:
        logger.info(
            "Nothing in the index matches %s. The rows are only the nearest images.", format_truncated_list(unmatched)
        )
    if not hits:
        logger.info("The index is empty.")


def open_index(path: Path, runtime: RuntimeSettings) -> afield.Index:
    opened = afield.load(path, **vars(runtime)) if path.exists() else afield.Index(path)
    if not isinstance(opened, afield.Index):
        raise AfieldError(f"{path} is a model, not an index. `afield index IMAGES --model {path} -o INDEX` makes one.")
    return opened
