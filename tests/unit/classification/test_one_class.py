import numpy as np
import pytest

from afield.classification.one_class import HeldOutScores, find_normal_class
from afield.config.fit import FitSettings
from afield.data.sources import LabelledImages, UnlabelledImages


@pytest.mark.parametrize("image_count", [3, 10, 40, 200])
@pytest.mark.parametrize("defect_fraction", [0, 0.1])
def test_boundary_rejects_about_five_percent(image_count, defect_fraction):
    generator, rates = np.random.default_rng(0), []
    for _ in range(200):
        log_distances = generator.normal(0, 0.055, image_count)
        log_distances[: int(defect_fraction * image_count)] += 0.5
        boundary = HeldOutScores(np.zeros(0), np.exp(log_distances)).compute_boundary()
        rates.append((generator.normal(0, 0.055, 500) > np.log(boundary)).mean())
    assert np.mean(rates) == pytest.approx(0.05, abs=0.02)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["bolt"], {}, "bolt"),
        (["Good", "Good", "crack"], {}, "Good"),
        (["good", "good", "crack"], {"closed_set": True}, None),
        (["ok", "defect"], {}, None),
        (["normal", "normal", "pneumonia"], {}, None),
        (["Free", "crack"], {"normal_class": "free"}, "Free"),
    ],
)
def test_normal_class(labels, options, expected):
    source = LabelledImages(UnlabelledImages([b""] * len(labels)), labels, [""] * len(labels))
    assert find_normal_class(source, FitSettings(**options), has_target=False) == expected


def test_target_selects_the_default_method_unless_the_defects_come_from_a_list(tmp_path):
    images, labels = UnlabelledImages([b""] * 3), ["good", "good", "crack"]
    directories = LabelledImages(images, labels, [str(tmp_path)] * 3)
    with_list = LabelledImages(images, labels, [str(tmp_path)] * 2 + ["groups.csv"])
    assert find_normal_class(directories, FitSettings(), has_target=True) is None
    assert find_normal_class(with_list, FitSettings(), has_target=True) == "good"
