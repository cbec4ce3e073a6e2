"""The lines that `fit` prints about a model."""

from afield.classification.classifier import Classifier
from afield.common.formatting import format_count, format_truncated_list

MAX_LISTED_CLASSES = 12


def summarize_fit(model: Classifier) -> list[str]:
    """Return sentences on what was fitted and measured, from `model.record`."""
    record = model.record
    lines = [
        f"Fitted {format_count(len(model.classes), 'class')} "
        f"on {format_count(record['source_images'], 'image')}: {record['chosen']}."
    ]
    if record.get("held_out_accuracy") is not None:
        lines.append(f"Accuracy on held-out source images: {record['held_out_accuracy']:.1%}.")
    if "validation_accuracy" in record:
        image_count = format_count(record["validation_images"], "image")
        lines.append(f"Accuracy on the validation split: {record['validation_accuracy']:.1%} of {image_count}.")
    if "changed" in record:
        answer_count = format_count(record["target_images"], "answer")
        lines.append(f"Adaptation changed {record['changed']:,} of {answer_count} on the target.")
    if counts := record.get("predicted_counts"):
        cells = [f"{label} {count:,}" for label, count in counts.items()]
        cells += [f"{name} 0" for name in model.class_names if name not in counts]
        lines.append(f"Predicted on the target: {format_truncated_list(cells, MAX_LISTED_CLASSES)}.")
    if "unknown_share" in record and not record["settings"]["closed_set"]:
        lines.append(f"Estimated share of unknowns in the target: {record['unknown_share']:.0%}.")
    if record.get("reliability") == "low":
        sentences = "Reliability: low.", record.get("reliability_reason"), "`afield suggest` selects images to label."
        lines.append(" ".join(filter(None, sentences)))
    elif "reliability" in record:
        lines.append("Reliability: high.")
    return lines
