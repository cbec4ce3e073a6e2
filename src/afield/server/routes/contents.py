"""The list of served models and indexes."""

from contextlib import suppress

from fastapi import APIRouter

from afield.classification.heatmaps import HEATMAP_COLORS
from afield.common.errors import AfieldError
from afield.server.routes.dependencies import State
from afield.server.schemas import Contents, IndexInfo, ModelInfo
from afield.server.served import ServedIndex, ServedModel
from afield.server.state import ServerState

router = APIRouter()


@router.get("/contents")
def list_contents(state: State) -> Contents:
    """The models and indexes on this server, as they are on disk now."""
    models = [_describe_model(state, model) for model in state.models]
    return Contents(models=models, indexes=list(map(_describe_index, state.indexes)))


def _describe_model(state: ServerState, model: ServedModel) -> ModelInfo:
    with suppress(AfieldError):  # a deleted model keeps its position, and its own routes give the error
        model.get_current()
    classifier = model.last_value.classifier
    return ModelInfo(
        name=model.directory.name,
        classes=classifier.class_names,
        threshold=classifier.threshold,
        latest=state.models.index(state.get_review(model).get_latest()),
        reviewable=state.has_review_images(model),
        reliability=classifier.record.get("reliability"),
        heatmap_colors=HEATMAP_COLORS if classifier.has_heatmaps else None,
    )


def _describe_index(index: ServedIndex) -> IndexInfo:
    try:
        loaded = index.get_current()
        return IndexInfo(
            name=index.name, images=loaded.image_count, supports_text=loaded.index.supports_text, version=index.version
        )
    except AfieldError:
        return IndexInfo(name=index.name)
