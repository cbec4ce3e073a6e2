"""The jobs of `sweep`, each as a command line and as a Python call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import afield
from benchmarks.peers import QUERY_TEXTS
from benchmarks.sweep_inputs import SweepInput

# The job that writes the model or index that each of these reads.
PREREQUISITES = {
    **dict.fromkeys(["predict", "evaluate", "evaluate_report", "suggest", "discover", "export"], "fit"),
    **dict.fromkeys(["search", "search_text", "search_100_texts", "evaluate_index", "duplicates"], "index"),
    "heatmaps": "fit_one_class",
    "search_regions": "index_regions",
}


class Job(NamedTuple):
    arguments: list[Any]
    call: Callable[[], Any]


def create_job(name: str, inputs: SweepInput, directory: Path, output_directory: Path) -> Job:
    """Return the job that reads the inputs in `directory`, and its prerequisite's result in `output_directory`."""
    source, photos, options = directory / "source", directory / "photos", inputs.backbone_options
    source_table, photo_table = source.with_suffix(".csv"), photos.with_suffix(".csv")
    output, report = output_directory / name, output_directory / f"{name}.html"
    saved = output_directory / PREREQUISITES.get(name, name)
    flags = [*(argument for key, value in options.items() for argument in (f"--{key}", value)), "-o", output]

    def fit(labelled: Path, **keywords: Any) -> afield.Classifier:
        return afield.fit(labelled, output=output, **options, **keywords)

    jobs = {
        "inspect": (["inspect", photos], lambda: afield.inspect(photos)),
        "inspect_table": (["inspect", photo_table], lambda: afield.inspect(photo_table)),
        "embed": (["embed", photos, *flags], lambda: afield.embed(photos, output=output, **options)),
        "fit": (["fit", source, *flags], lambda: fit(source)),
        "fit_table": (["fit", source_table, *flags], lambda: fit(source_table)),
        "fit_report": (["fit", source, "--report", report, *flags], lambda: afield.report(fit(source), report)),
        "adapt": (["fit", source, "--target", photos, *flags], lambda: fit(source, target=photos)),
        "predict": (["predict", saved, photos], lambda: afield.load(saved).predict(photos)),
        "evaluate": (["evaluate", saved, photos], lambda: afield.evaluate(saved, photos)),
        "evaluate_report": (
            ["evaluate", saved, photos, "--report", report],
            lambda: afield.report(afield.evaluate(saved, photos), report),
        ),
        "suggest": (["suggest", saved, photos], lambda: afield.suggest(saved, photos)),
        "discover": (["discover", saved, photos], lambda: afield.discover(saved, photos)),
        "export": (["export", saved, "-o", output], lambda: afield.export(saved, output)),
        "fit_one_class": (["fit", source / "a", *flags], lambda: fit(source / "a")),
        "heatmaps": (
            ["predict", saved, photos, "--heatmaps", output],
            lambda: afield.load(saved).predict(photos, heatmaps=output),
        ),
        "index": (["index", photos, *flags], lambda: afield.Index(output, **options).update(photos)),
        "index_regions": (
            ["index", photos, "--regions", *flags],
            lambda: afield.Index(output, regions=True, **options).update(photos),
        ),
        "search": (["search", saved, photos], lambda: afield.Index(saved).search(photos)),
        "search_regions": (["search", saved, source], lambda: afield.Index(saved).search(source)),
        "search_text": (
            ["search", saved, "--text", QUERY_TEXTS[0]],
            lambda: afield.Index(saved).search(text=QUERY_TEXTS[0]),
        ),
        "search_100_texts": (
            ["search", saved, "--text", *QUERY_TEXTS],
            lambda: afield.Index(saved).search(text=QUERY_TEXTS),
        ),
        "evaluate_index": (["evaluate", saved, photos], lambda: afield.evaluate(saved, photos)),
        "duplicates": (["duplicates", saved], lambda: afield.Index(saved).find_duplicates()),
        "tune": (
            ["tune", photos, "--steps", 0, *flags],
            lambda: afield.tune(photos, steps=0, output=output, **options),
        ),
        "tune_labelled": (
            ["tune", "--labelled", photos, *flags],
            lambda: afield.tune(labelled=photos, output=output, **options),
        ),
    }
    return Job(*jobs[name])
