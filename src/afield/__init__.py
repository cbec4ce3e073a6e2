"""Image recognition and search that hold up far from the training data.

Names are imported when first used, so that `import afield` and `afield --help` start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from afield.api.embedding import embed as embed
    from afield.api.estimator import FeatureClassifier as FeatureClassifier
    from afield.api.evaluation import evaluate as evaluate
    from afield.api.export import export as export
    from afield.api.inspection import inspect as inspect
    from afield.api.loading import load as load
    from afield.api.reports.report import report as report
    from afield.classification.classifier import Classifier as Classifier
    from afield.classification.discovery import discover as discover
    from afield.classification.fitting import fit as fit
    from afield.classification.sample_selection import suggest as suggest
    from afield.common.errors import AfieldError as AfieldError
    from afield.common.progress import show_messages as show_messages
    from afield.retrieval.index import Index as Index
    from afield.retrieval.search_model import SearchModel as SearchModel
    from afield.retrieval.tuning.pipeline import tune as tune
    from afield.server import serve as serve

_MODULE_NAMES = {
    "AfieldError": "common.errors",
    "Classifier": "classification.classifier",
    "FeatureClassifier": "api.estimator",
    "Index": "retrieval.index",
    "SearchModel": "retrieval.search_model",
    "discover": "classification.discovery",
    "embed": "api.embedding",
    "evaluate": "api.evaluation",
    "export": "api.export",
    "fit": "classification.fitting",
    "inspect": "api.inspection",
    "load": "api.loading",
    "report": "api.reports.report",
    "serve": "server",
    "show_messages": "common.progress",
    "suggest": "classification.sample_selection",
    "tune": "retrieval.tuning.pipeline",
}
__all__ = list(_MODULE_NAMES)


def __getattr__(name: str) -> object:
    if name == "nn":
        return import_module("afield.nn")
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module 'afield' has no attribute {name!r}")
    return getattr(import_module(f"afield.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "nn"]
