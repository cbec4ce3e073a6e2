"""What `tune` prints and records about its stages."""

from collections.abc import Mapping

from afield.common.progress import logger
from afield.storage.model_artifact import JsonObject

LABELLED_NOTE = "The figures are mAP on labelled photos that were held out."


def summarize_stages(
    scores: Mapping[str, float], selected_name: str, is_labelled: bool, paired_fraction: float
) -> JsonObject:
    """Log the score of each stage, and return the entries `stages` and `note` of the record.

    Args:
        scores: The held-out mAP by the stage's name. The first is the untuned one.
        selected_name: The selected stage.
        is_labelled: Whether the clusters are labelled instances.
        paired_fraction: The fraction of all images that validation can score. The others count as 0 in every stage,
            so that a gain on a few easily matched images is not reported as a gain on the collection.
    """
    stages = [
        {"name": name, "proxy": paired_fraction * score, "kept": name == selected_name}
        for name, score in scores.items()
    ]
    note = LABELLED_NOTE if is_labelled else _describe_proxy(paired_fraction)
    for name, score in scores.items():
        logger.info("  %5.1f  %s%s", 100 * paired_fraction * score, name, "  (kept)" * (name == selected_name))
    is_untuned = selected_name == next(iter(scores))
    logger.info("%s%s", note, " No stage helped, so the model is the plain backbone." * is_untuned)
    return {"stages": stages, "note": note}


def _describe_proxy(paired_fraction: float) -> str:
    note = "The figures are a proxy that no label has checked: mAP on held-out clusters of the pairs"
    if paired_fraction == 1:
        return f"{note}."
    return f"{note}, times the {paired_fraction:.0%} of images that have a verified pair."
