"""The results of a classifier."""

from collections.abc import Callable
from dataclasses import dataclass

type Label = str | int


@dataclass(frozen=True, slots=True)
class Example[LabelT = str]:
    """A labelled image, and its cosine similarity to a predicted one."""

    path: str
    label: LabelT
    similarity: float


@dataclass(frozen=True, slots=True)
class Prediction[LabelT = str]:
    """The prediction for one image.

    Attributes:
        path: The image's path, or a placeholder such as "<image 3>".
        label: A class, or "unknown".
        confidence: The probability that `nearest_class` is correct, given that the image is of a known class.
        unknown_score: From 0 to 1. The image is rejected above the threshold.
        nearest_class: The most probable class, also for a rejected image.
        evidence: The nearest labelled images.
    """

    path: str
    label: LabelT
    confidence: float
    unknown_score: float
    nearest_class: LabelT
    evidence: tuple[Example[LabelT], ...] = ()


def convert_labels(prediction: Prediction, convert: Callable[[str], Label]) -> Prediction[Label]:
    """Return `prediction` with `convert` applied to every label in it."""
    return Prediction(
        prediction.path,
        convert(prediction.label),
        prediction.confidence,
        prediction.unknown_score,
        convert(prediction.nearest_class),
        tuple(Example(example.path, convert(example.label), example.similarity) for example in prediction.evidence),
    )
