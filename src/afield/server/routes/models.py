"""Prediction, the groups of unknowns, and fitting again."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query

from afield.common.errors import AfieldError
from afield.data.sources import UnlabelledImages
from afield.server.jobs import JobStatus
from afield.server.routes.dependencies import IMAGE_BODY, Model, QueryImage, State
from afield.server.schemas import Evidence, PredictionResult, RefitRequest, RefitResult, UnknownGroup
from afield.server.served import ServedModel
from afield.server.state import ServerState

GROUP_SAMPLE_SIZE = 12

router = APIRouter(prefix="/models/{model}")


@router.post("/predict", openapi_extra=IMAGE_BODY)
async def predict_image(
    served: Model, query: QueryImage, state: State, explain: Annotated[int, Query(ge=0, le=50)] = 0
) -> PredictionResult:
    """The image's class or `unknown` and, with `explain`, that many nearest labelled images."""
    model = await asyncio.to_thread(served.get_current)
    embeddings = await model.batcher.embed_image(query)
    [prediction] = await asyncio.to_thread(
        model.classifier.predict_embeddings, UnlabelledImages([query]), embeddings, None, explain
    )
    return PredictionResult(
        label=prediction.label,
        confidence=prediction.confidence,
        unknown_score=prediction.unknown_score,
        nearest_class=prediction.nearest_class,
        evidence=[
            Evidence(**dict(state.images.create_reference(e.path)), label=e.label, similarity=e.similarity)
            for e in prediction.evidence
        ],
    )


@router.get("/groups")
def list_groups(served: Model, state: State) -> list[UnknownGroup]:
    """The groups among the images that the model rejects. A sample runs from the most typical image to the least."""
    groups = served.get_current().analysis.update_groups(state.list_review_images(served))
    results = []
    for number, paths in _remove_ungrouped(state, served, groups).items():
        rows = np.linspace(0, len(paths) - 1, min(GROUP_SAMPLE_SIZE, len(paths))).astype(int)
        sample = [state.images.create_reference(paths[row]) for row in rows]
        results.append(UnknownGroup(group=number, size=len(paths), sample=sample))
    return results


@router.post("/fit", status_code=202)
def start_fit(served: Model, state: State) -> JobStatus:
    """Start fitting a new model with the stored labels. The review's status has the progress and the result."""
    return state.start_fit(served).get_status()


@router.post("/refit")
def refit_model(served: Model, request: RefitRequest, state: State) -> RefitResult:
    """Label the named groups, fit a new model with all stored labels, and wait for it. The old model is unchanged."""
    if request.names:
        # The numbers are those of the groups that were last listed, even if images have been added since.
        analysis = served.get_current().analysis
        groups = _remove_ungrouped(
            state, served, analysis.table.groups or analysis.update_groups(state.list_review_images(served))
        )
        if invalid_numbers := request.names.keys() - groups.keys():
            raise AfieldError(f"There is no group {min(invalid_numbers)}.")
        labels = {path: name for number, name in request.names.items() for path in groups[number]}
        state.get_review(served).edit_labels(labels, {})
    version = state.start_fit(served).wait_for_result()
    return RefitResult(model=state.models.index(version), name=version.directory.name)


def _remove_ungrouped(state: ServerState, model: ServedModel, groups: list[list[str]]) -> dict[int, list[str]]:
    """Return the remaining paths of each group that has any, by the group's number."""
    ungrouped = state.get_review(model).label_store.read_annotations().ungrouped
    remaining = ([path for path in paths if path not in ungrouped] for paths in groups)
    return {number: paths for number, paths in enumerate(remaining, 1) if paths}
