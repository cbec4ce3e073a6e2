"""The images under review, and their labels."""

import os

from fastapi import APIRouter

from afield.common.limits import check_limit
from afield.common.paths import format_display_path
from afield.data.sources import UNKNOWN
from afield.server.routes.dependencies import Model, State
from afield.server.schemas import LabelEdit, LabelEditResult, Labels, ReviewImages, ReviewStatus, SuggestedRow
from afield.storage.label_store import Annotations

# The page scrolls through all rows. At three columns, more would exceed the largest element that Firefox lays out.
MAX_REVIEW_IMAGES = 250_000
SCORE_DECIMALS = 4

router = APIRouter(prefix="/models/{model}")


@router.get("/review")
def get_review_status(served: Model, state: State) -> ReviewStatus:
    """The progress of predicting and fitting, and the versions of the images and labels."""
    review, analysis = state.get_review(served), served.get_current().analysis
    # Jobs are read first: once one is done, everything below includes its result.
    analysis_status = (analysis.job or state.start_analysis(served)).get_status()
    fit_status = review.fit_job.get_status() if review.fit_job else None
    annotations, record = review.label_store.read_annotations(), review.get_record(served)
    return ReviewStatus(
        analysis=analysis_status,
        fit=fit_status,
        table_version=analysis.table.version,
        labels_version=annotations.version,
        labels_file=format_display_path(str(review.label_store.labels_file)),
        has_new_labels=bool(annotations.labels) and not (record and record.labels_digest == annotations.labels_digest),
        base=state.models.index(review.base),
        latest=state.models.index(review.get_latest()),
        changes=record.changes if record else None,
    )


@router.post("/review", status_code=202)
def update_review(served: Model, state: State) -> ReviewStatus:
    """Start looking for added, changed and deleted images."""
    state.start_analysis(served)
    return get_review_status(served, state)


@router.get("/review/images")
def list_review_images(served: Model, state: State) -> ReviewImages:
    """The predictions, groups and suggestions that have been computed so far."""
    model, record = served.get_current(), state.get_review(served).get_record(served)
    table, classes = model.analysis.table, model.classifier.class_names
    check_limit(len(table.predictions), MAX_REVIEW_IMAGES, "Images to review (choose fewer with --images)")
    predictions = table.predictions.values()
    rows = {path: row for row, path in enumerate(table.predictions)}
    class_indices = {name: index for index, name in enumerate(classes)}
    groups = [[rows[path] for path in paths if path in rows] for paths in table.groups or []]
    suggestions = [SuggestedRow(row=rows[s.path], reason=s.reason) for s in table.suggestions if s.path in rows]
    return ReviewImages(
        version=table.version,
        classes=classes,
        image=list(map(state.images.register_path, rows)),
        name=list(map(os.path.basename, rows)),
        nearest_class=[class_indices[prediction.nearest_class] for prediction in predictions],
        rejected=[prediction.label == UNKNOWN for prediction in predictions],
        confidence=[round(prediction.confidence, SCORE_DECIMALS) for prediction in predictions],
        unknown_score=[round(prediction.unknown_score, SCORE_DECIMALS) for prediction in predictions],
        groups=None if table.groups is None else list(filter(None, groups)),
        suggestions=suggestions,
        previous_predictions=record.previous_predictions if record else {},
    )


@router.get("/labels")
def list_labels(served: Model, state: State) -> Labels:
    """The stored labels, which all versions of a model share."""
    annotations, get_id = state.get_review(served).label_store.read_annotations(), state.images.register_path
    labels = {get_id(path): label for path, label in annotations.labels.items()}
    return Labels(version=annotations.version, labels=labels, ungrouped=list(map(get_id, annotations.ungrouped)))


@router.patch("/labels")
def edit_labels(served: Model, edit: LabelEdit, state: State) -> LabelEditResult:
    """Set or remove labels, and take images out of their groups. The edit is on disk before the response is sent."""
    paths = state.images.resolve_ids([*edit.labels, *edit.ungrouped])
    before, after = state.get_review(served).edit_labels(
        {paths[image]: label for image, label in edit.labels.items()},
        {paths[image]: is_ungrouped for image, is_ungrouped in edit.ungrouped.items()},
    )

    def select_edited(annotations: Annotations) -> LabelEdit:
        return LabelEdit(
            labels={image: annotations.labels.get(paths[image]) for image in edit.labels},
            ungrouped={image: paths[image] in annotations.ungrouped for image in edit.ungrouped},
        )

    return LabelEditResult(
        previous_version=before.version, version=after.version, applied=select_edited(after), undo=select_edited(before)
    )
