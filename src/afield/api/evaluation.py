"""`evaluate`: metrics of a classifier or an index."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from afield.api.loading import load
from afield.classification.classifier import Classifier
from afield.classification.evaluation import Evaluation, evaluate_classifier
from afield.common.errors import AfieldError
from afield.common.outputs import PathLike
from afield.config.reading import LabelledReadOptions
from afield.data.sources import ImageSource
from afield.retrieval.index import Index
from afield.retrieval.search_model import SearchModel

if TYPE_CHECKING:
    from afield.retrieval.evaluation import RetrievalEvaluation

CLASSIFIER_OPTIONS = "threshold", "reject_known", "accept_unknown"
INDEX_OPTIONS = "protocol", "expand", "verify"


def evaluate(
    subject: Classifier | SearchModel | Index | PathLike,
    labelled: ImageSource,
    labels: Iterable[object] | None = None,
    **options: Any,
) -> Evaluation | RetrievalEvaluation:
    """Score a classifier on labelled images, or an index on queries.

    A classifier is scored only on images that it was not fitted on, and on the test split of a split root.

    Args:
        subject: A classifier, an index, or the path of either.
        labelled: Class or instance directories, a list, or the ground truth of Oxford and Paris.
        labels: A label for each image, where `labelled` has none.
        **options: `layout`, `path_column`, `label_column`, `exclude` and `strict`. For a classifier, one of
            `threshold`, `reject_known` and `accept_unknown`; the last two select the threshold that rejects at most
            that fraction of known images, or accepts at most that fraction of unknown ones. For an index,
            `protocol`, `expand` and `verify`.

    Raises:
        AfieldError: If an option is out of range or does not apply to `subject`, or no image can be scored.
    """
    loaded = load(subject) if isinstance(subject, str | os.PathLike) else subject
    if isinstance(loaded, SearchModel):
        raise AfieldError("A search model is scored through an index: run `afield index IMAGES --model MODEL` first.")
    is_index = isinstance(loaded, Index)
    for name in CLASSIFIER_OPTIONS if is_index else INDEX_OPTIONS:
        if (value := options.pop(name, None)) is not None and value is not False:
            raise AfieldError(f"{name} applies only to {'a classifier' if is_index else 'an index'}.")
    if isinstance(loaded, Index):
        from afield.retrieval.evaluation import evaluate_index

        return evaluate_index(loaded, labelled, labels, **options)
    reading = LabelledReadOptions(
        **{name: options.pop(name) for name in vars(LabelledReadOptions()) if name in options}
    )
    return evaluate_classifier(loaded, labelled, labels, reading, **options)
