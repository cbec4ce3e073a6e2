"""Search and duplicates."""

from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import FiniteFloat

from afield.server.routes.dependencies import IMAGE_BODY, Index, QueryImage, State
from afield.server.schemas import Duplicate, SearchHit

MAX_HTTP_HITS = 1000

router = APIRouter(prefix="/indexes/{index}")


@router.post("/search", openapi_extra=IMAGE_BODY)
def search_index(
    served: Index,
    query: QueryImage,
    state: State,
    k: Annotated[int, Query(ge=1, le=MAX_HTTP_HITS)] = 10,
    text: Annotated[str | None, Query(description="Words to search for, in place of an image.")] = None,
    box: Annotated[list[FiniteFloat] | None, Query(min_length=4, max_length=4, description="x1, y1, x2, y2")] = None,
    expand: bool = False,
    verify: bool = False,
) -> list[SearchHit]:
    """The best hits for an image, for a box in its upright pixels, or for a text. `verify` adds the matched points."""
    hits = served.get_current().index.search(
        query if query or text is None else None,
        k,
        text=text,
        box=(box[0], box[1], box[2], box[3]) if box else None,
        expand=expand,
        verify=verify,
        strict=True,
        cached=False,
    )
    return [SearchHit.model_validate(asdict(hit) | dict(state.images.create_reference(hit.path))) for hit in hits]


@router.get("/duplicates")
def list_duplicates(served: Index, state: State) -> list[list[Duplicate]]:
    """The groups of files that show the same picture, each with the copy to keep first."""
    groups = defaultdict(list)
    for file in served.get_current().duplicates:
        reference = state.images.create_reference(file.path)
        groups[file.group].append(Duplicate.model_validate(asdict(file) | dict(reference)))
    return [sorted(files, key=lambda file: not file.keep) for files in groups.values()]
