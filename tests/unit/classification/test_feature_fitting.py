"""The default method, through its stored head."""

import numpy as np
import pytest

from afield.classification.feature_fitting import FitFeatures, create_head, fit_default
from afield.classification.reliability import predict_indices
from afield.common.vectors import l2_normalize
from tests.support.features import WIDTH, create_domains


def fit_head(*arrays, **options):
    return create_head(fit_default(FitFeatures(*arrays, **options)).model)


def predict_labels(head, features, closed_set=False):
    return predict_indices(head, features, closed_set)[0]


@pytest.mark.parametrize(
    ("target_sizes", "known_count"),
    [
        pytest.param([40] * 8, 8, id="no unknowns"),
        pytest.param([45] * 8 + [5] * 8, 8, id="10% unknown"),
        pytest.param([40] * 16, 8, id="50% unknown"),
        pytest.param([9] * 8 + [50] * 8, 8, id="85% unknown"),
        pytest.param([0] * 8 + [40] * 6, 8, id="only unknowns"),
        pytest.param([40] * 4 + [0] * 4 + [40] * 4, 8, id="absent classes"),
        pytest.param([400, 100, 40, 20, 10, 6, 4, 4, 40, 40], 8, id="100 to 1"),
        pytest.param([40, 40], 2, id="two classes"),
        pytest.param([40] * 4, 2, id="two classes and unknowns"),
        pytest.param([8] * 200, 200, id="200 classes"),
    ],
)
@pytest.mark.parametrize("shot_count", [1, 20])
def test_known_rows_are_classified_and_unknown_rows_rejected(target_sizes, known_count, shot_count):
    domains = create_domains(target_sizes, shot_count, known_count)
    is_correct = predict_labels(fit_head(*domains[:3]), domains.target) == domains.expected
    for is_in_group in domains.expected >= 0, domains.expected < 0:
        assert is_correct[is_in_group].sum() >= (0.75 if shot_count == 1 else 0.85) * is_in_group.sum()


def test_a_shift_that_defeats_the_source_model_is_removed():
    domains = create_domains([30] * 8, shift=0)
    target = domains.target + 6 * np.random.default_rng(1).normal(size=WIDTH).astype(np.float32)
    unadapted, adapted = (fit_head(domains.source, domains.labels, rows) for rows in (None, target))
    assert (predict_labels(unadapted, target, closed_set=True) == domains.expected).mean() < 0.8
    assert (predict_labels(adapted, target, closed_set=True) == domains.expected).mean() > 0.97


def test_a_target_of_one_class_keeps_that_class():
    domains = create_domains([0, 0, 100] + [0] * 5, shift=0.3)
    predicted, confidences = predict_indices(fit_head(*domains[:3]), domains.target, closed_set=False)
    assert (predicted == 2).mean() > 0.95
    assert confidences.mean() > 0.9


def test_the_target_corrects_the_direction_of_a_class_with_one_example(monkeypatch):
    source, labels, target, expected = create_domains([30] * 8, shot_count=1, noise=1.3)
    source += 2 * np.random.default_rng(1).normal(size=source.shape)

    def compute_accuracy():
        head = create_head(fit_default(FitFeatures(source, labels, target), closed_set=True).model)
        return (predict_labels(head, target, closed_set=True) == expected).mean()

    accuracy = compute_accuracy()
    monkeypatch.setattr("afield.classification.feature_fitting.MIN_CLASS_ROWS", 0)
    assert accuracy > compute_accuracy() + 0.02


def test_new_rows_are_classified_independently_of_their_batch():
    domains = create_domains([60] * 12)
    head, new_rows = fit_head(domains.source, domains.labels, domains.target[::2]), domains.target[1::2]
    predicted = predict_labels(head, new_rows)
    assert (predicted == domains.expected[1::2]).mean() > 0.93
    assert [predict_labels(head, row[None])[0] for row in new_rows[::30]] == predicted[::30].tolist()
    assert (predict_labels(head, domains.source) == domains.labels).all()


def test_the_head_has_no_array_that_grows_with_the_target():
    small, large = (fit_head(*create_domains([size] * 8)[:3]).arrays for size in (5, 50))
    assert {name: array.shape for name, array in small.items()} == {name: array.shape for name, array in large.items()}


def test_row_order_and_copies_do_not_change_the_head():
    source, labels, target, _ = create_domains([20] * 10, noise=1.5)
    generator = np.random.default_rng(0)
    source_rows, target_rows = (generator.permutation([*range(len(rows)), 0, 0, 5]) for rows in (source, target))
    expected, actual = (
        fit_head(source, labels, target),
        fit_head(source[source_rows], labels[source_rows], target[target_rows]),
    )
    for name, array in expected.arrays.items():
        np.testing.assert_array_equal(actual.arrays[name], array)


def test_a_class_named_from_target_rows_takes_only_its_own_rows():
    domains = create_domains([30] * 11, shift=1.5)
    named = domains.target[domains.target_classes == 8][:3]
    head = fit_head(np.vstack([domains.source, named]), np.append(domains.labels, [8] * 3), domains.target)
    is_correct = predict_labels(head, domains.target) == np.where(
        domains.target_classes > 8, -1, domains.target_classes
    )
    for class_index in range(11):
        assert is_correct[domains.target_classes == class_index].mean() > 0.8


def test_the_domain_of_labelled_target_rows_is_not_learned_as_their_class(monkeypatch):
    monkeypatch.setattr("afield.algorithms.adaptation.MIN_ANCHOR_PROBABILITY", 1)  # anchors would hide a fault
    monkeypatch.setattr("afield.algorithms.adaptation.IMBALANCE_COSINES", (2, 3))  # and so would a second fit
    domains = create_domains([30] * 9, shift=3)
    rows = np.flatnonzero(domains.target_classes == 8)[:3]
    source, labels = np.vstack([domains.source, domains.target[rows]]), np.append(domains.labels, [8] * 3)
    model = fit_default(FitFeatures(source, labels, domains.target)).model
    class_offset = model.space.project(domains.target[domains.target_classes == 8]).mean(0)
    assert model.probe.directions[8] @ l2_normalize(class_offset) > 0.7


def test_naming_look_alike_classes_leaves_the_old_classes_their_rows():
    """Each new class is a variation of an old one, which has only one source row from a distant domain."""
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(8, WIDTH))
    source = np.float32(centres + 1.2 * generator.normal(size=centres.shape))
    classes = np.arange(16).repeat(12)
    centres = np.vstack([centres, centres + 0.8 * generator.normal(size=centres.shape)])
    target = np.float32(1 + centres[classes] + 0.4 * generator.normal(size=(len(classes), WIDTH)))
    head = fit_head(np.vstack([source, target[classes >= 8]]), np.append(np.arange(8), classes[classes >= 8]), target)
    assert (predict_labels(head, target, closed_set=True) == classes)[classes < 8].mean() > 0.9


def test_a_labelled_target_row_gets_its_label_against_its_neighbours():
    domains = create_domains([8] * 9)
    rows = [0, len(domains.target) - 1]  # of class 0, and of the unknown class
    head = fit_head(
        np.vstack([domains.source, domains.target[rows]]), np.append(domains.labels, [3, 4]), domains.target
    )
    assert predict_labels(head, domains.target[rows]).tolist() == [3, 4]


def test_smoothing_is_dropped_where_neighbours_differ_in_class():
    """The class is one weak channel, while neighbours share a strong style that is independent of it."""
    generator, labels = np.random.default_rng(0), np.arange(600) % 2
    rows = 3 * generator.normal(size=(100, WIDTH))[np.arange(600) // 2 % 100] + 0.5 * generator.normal(
        size=(600, WIDTH)
    )
    rows[:, 0] = 6 * labels + generator.normal(size=600)
    result = fit_default(FitFeatures(np.float32(rows[:400]), labels[:400], np.float32(rows[400:])), closed_set=True)
    assert (predict_labels(create_head(result.model), rows[400:], closed_set=True) == labels[400:]).mean() > 0.9


def test_classes_on_a_line_get_logistic_regression():
    generator, labels = np.random.default_rng(0), np.arange(600) % 3
    rows = np.float32(3 + 0.3 * generator.normal(size=(600, 16)))
    rows[:, 0] += 2 * labels
    result = fit_default(FitFeatures(rows[:400], labels[:400]))
    assert result.description == "logistic regression"
    assert (predict_labels(create_head(result.model), rows[400:], closed_set=True) == labels[400:]).mean() > 0.9


@pytest.mark.parametrize("are_names_correct", [True, False])
def test_class_names_are_used_only_if_they_describe_the_images(are_names_correct):
    domains = create_domains([1] * 8, shot_count=1, noise=0)
    name_vectors = l2_normalize(np.roll(domains.target, 0 if are_names_correct else 1, axis=0))
    result = fit_default(FitFeatures(domains.source, domains.labels, name_vectors=name_vectors))
    assert ("class names" in result.description) == are_names_correct


def test_the_scale_of_an_encoder_is_irrelevant():
    source, labels, target, _ = create_domains([20] * 10)
    options = {"encoder_widths": (64, 32), "generic_variances": (0.5, 0.7)}
    scales = np.float32([1] * 64 + [128] * 32)
    expected = predict_labels(fit_head(source, labels, target, **options), target)
    assert (
        predict_labels(fit_head(source * scales, labels, target * scales, **options), target * scales) == expected
    ).all()


@pytest.mark.parametrize("noise", [0.6, 3.5, 6])
def test_confidence_follows_accuracy_on_the_target(noise):
    """The logit scale assumes the noise of real features, which this width of isotropic noise approximates."""
    domains = create_domains([60] * 8, noise=noise, width=200)
    predicted, confidences = predict_indices(fit_head(*domains[:3]), domains.target, closed_set=True)
    assert confidences.mean() == pytest.approx((predicted == domains.expected).mean(), abs=0.15)


@pytest.mark.parametrize("target_size", [1, 9, 12])
def test_degenerate_inputs_give_a_finite_head(target_size):
    source, labels, target, _ = create_domains([target_size] + [0] * 7, shot_count=1)
    source[:2], target[0] = source[0], 0
    assert all(np.isfinite(array).all() for array in fit_head(source, labels, target).arrays.values())
