"""The predictions of a fitted model on its target, and their reliability."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from afield.classification.classifier import DEFAULT_THRESHOLD
from afield.classification.head_runner import create_head_runner, run_head
from afield.data.sources import UNKNOWN
from afield.storage.model_artifact import HeadWeights, JsonObject

MIN_CONFIDENCE = 0.75  # with the error of calibration, an accuracy of 60% stays below this and one of 85% above
MAX_UNKNOWN_SHARE = 0.9
MAX_CLASS_SHARE = 0.9
REJECTED = -1


def predict_indices(head: HeadWeights, features: np.ndarray, closed_set: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the class index or `REJECTED`, and the confidence, of each row."""
    class_indices, confidences, unknown_scores = run_head(create_head_runner(head), features)
    is_rejected = (unknown_scores > DEFAULT_THRESHOLD) & (not closed_set)
    return np.where(is_rejected, REJECTED, class_indices), confidences


def assess_target(
    head: HeadWeights, unadapted_head: HeadWeights, target: np.ndarray, class_names: Sequence[str], closed_set: bool
) -> JsonObject:
    """Return the entries of a model's record that describe its predictions on the features `target`."""
    indices, confidences = predict_indices(head, target, closed_set)
    counts = Counter(UNKNOWN if index == REJECTED else class_names[index] for index in indices.tolist())
    record: JsonObject = {
        "target_images": len(target),
        "changed": int((indices != predict_indices(unadapted_head, target, closed_set)[0]).sum()),
        "unknown_share": counts[UNKNOWN] / len(target),
        "predicted_counts": dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
    }
    if reason := explain_low_reliability(counts, confidences[indices != REJECTED]):
        return record | {"reliability": "low", "reliability_reason": reason}
    return record | {"reliability": "high"}


def explain_low_reliability(counts: Counter[str], accepted_confidences: np.ndarray) -> str | None:
    """Return a sentence with the cause, or None if the reliability is high."""
    (label, count), total = counts.most_common(1)[0], counts.total()
    if counts[UNKNOWN] > MAX_UNKNOWN_SHARE * total:
        return "Almost no target image resembles a class: they are unknown, or too unlike the labelled images."
    if (confidence := accepted_confidences.mean()) < MIN_CONFIDENCE:
        return (
            f"The classes overlap in the target: only about {confidence:.0%} of the answers are expected to be right."
        )
    if count > MAX_CLASS_SHARE * total > 1:
        return f"{count:,} of {total:,} target images get the class {label!r}, which a domain shift can also cause."
    return None
