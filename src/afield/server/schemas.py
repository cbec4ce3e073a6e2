"""The JSON bodies of the API. Their docstrings and descriptions appear in /openapi.json."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from afield.server.jobs import JobStatus
from afield.storage.refit_history import FitChanges


def replace_surrogates(text: str) -> str:
    """Make a file name that is not valid UTF-8 representable in JSON."""
    return text.encode(errors="replace").decode()


Text = Annotated[str, BeforeValidator(replace_surrogates)]
Label = Annotated[str, Field(max_length=200)]


class ModelInfo(BaseModel):
    """A served model."""

    name: Text
    classes: list[Text]
    threshold: float
    latest: int = Field(description="The newest model that was fitted again from this one, or else this one.")
    reviewable: bool = Field(description="Whether the server has images to review with this model.")
    reliability: str | None = Field(description="`high` or `low`, for a model that was fitted with a target.")
    heatmap_colors: list[str] | None = Field(description="From normal to unusual, for a model with heat maps.")


class IndexInfo(BaseModel):
    """A served index. While its file is missing or damaged, it has no images."""

    name: Text
    images: int = 0
    supports_text: bool = False
    version: str = Field(default="", description="Changes whenever the index does.")


class Contents(BaseModel):
    """Routes name a model or an index by its position in these lists."""

    models: list[ModelInfo]
    indexes: list[IndexInfo]


class ImageReference(BaseModel):
    """An image that the server has."""

    image: str = Field(description="The id for /api/images/{id}.")
    name: Text = Field(description="The file's name, without its directories.")


class ImageDetails(BaseModel):
    """An image's path, upright size and file size."""

    path: Text
    width: int
    height: int
    bytes: int


class Evidence(ImageReference):
    """A labelled image that is similar to the query."""

    label: Text
    similarity: float


class PredictionResult(BaseModel):
    """The class of an image, or `unknown`."""

    label: Text
    confidence: float
    unknown_score: float
    nearest_class: Text
    evidence: list[Evidence]


class SearchHit(ImageReference):
    """A hit. `x1` to `y2` bound the match in its upright pixels, and are null for an index without regions."""

    rank: int
    score: float
    inliers: int | None
    match: str
    x1: int | None
    y1: int | None
    x2: int | None
    y2: int | None
    points: list[list[float]] = Field(
        description="x, y in the query or its box, then in the hit, as fractions of the sides."
    )


class Duplicate(ImageReference):
    """One file of a group of copies."""

    path: Text
    kind: str
    keep: bool
    width: int | None
    height: int | None
    bytes: int | None


class UnknownGroup(BaseModel):
    """A group of images that the model rejects."""

    group: int
    size: int
    sample: list[ImageReference]


class RefitRequest(BaseModel):
    """Names to store as labels before the fit."""

    names: dict[int, Label] = Field({}, description="Class names by group.")


class RefitResult(BaseModel):
    """The position and directory name of the new model."""

    model: int
    name: Text


class ReviewStatus(BaseModel):
    """The state of a model's review. A version changes whenever its resource does."""

    analysis: JobStatus
    fit: JobStatus | None
    table_version: str
    labels_version: str
    labels_file: Text
    has_new_labels: bool = Field(description="Whether there are labels, and this model was not fitted with them.")
    base: int = Field(description="The model that this one is a version of, or else this one.")
    latest: int
    changes: FitChanges | None = Field(description="What changed when this model was fitted again.")


class SuggestedRow(BaseModel):
    """An image that is worth labelling."""

    row: int
    reason: Text


class ReviewImages(BaseModel):
    """The images under review, as columns of equal length."""

    version: str
    classes: list[Text]
    image: list[str]
    name: list[Text]
    nearest_class: list[int] = Field(description="Positions in `classes`.")
    rejected: list[bool]
    confidence: list[float]
    unknown_score: list[float]
    groups: list[list[int]] | None = Field(description="The rows of each group; null while they are computed.")
    suggestions: list[SuggestedRow]
    previous_predictions: dict[str, Text] = Field(
        description="By image id, where fitting again changed the prediction."
    )


class Labels(BaseModel):
    """The stored labels by image id, and the images that were taken out of their groups."""

    version: str
    labels: dict[str, Text]
    ungrouped: list[str]


class LabelEdit(BaseModel):
    """Changes by image id. A null label removes the image's label."""

    labels: dict[str, Label | None] = {}
    ungrouped: dict[str, bool] = {}


class LabelEditResult(BaseModel):
    """`applied` has each label as it was stored. Sending `undo` reverses the edit."""

    previous_version: str
    version: str
    applied: LabelEdit
    undo: LabelEdit
