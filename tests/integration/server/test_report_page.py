"""The evaluation report as a browser shows it."""

from copy import replace

from playwright.sync_api import expect

import afield
from afield.classification.classifier import Prediction
from afield.data.sources import UnlabelledImages
from tests.support.browsers import assert_no_horizontal_overflow


def create_evaluation(classifier, sample_directory):
    """Two correct answers in each of 81 classes, five errors, and one rejected unknown image."""
    names = [f"<b>Organic-Orange-Juice-With-Pulp-{index:02}</b>" for index in range(81)]
    rows = [(name, name, 0.1) for name in names * 2]  # true class, answer, unknown score
    rows += [(names[7], names[8], 0.2)] * 3 + [(names[9], "unknown", 0.52), ("unknown", names[0], 0.49)]
    rows += [("unknown", "unknown", 0.9)]
    image = str(sample_directory / "photos/cat/0.jpg")
    return replace(
        afield.evaluate(classifier, sample_directory / "photos", threshold=0.5),
        truth=[true_class for true_class, _, _ in rows],
        predictions=[
            Prediction(f"shelf/{row}.jpg", answer, 0.8, score, names[0]) for row, (_, answer, score) in enumerate(rows)
        ],
        recalls=dict.fromkeys(names, 1.0) | {names[7]: 2 / 5, names[9]: 2 / 3, "unknown": 1 / 2},
        images=UnlabelledImages([image] * len(rows)),
    )


def test_the_report_says_what_went_wrong_with_81_classes_on_a_phone(phone, classifier, sample_directory, tmp_path):
    phone.goto(afield.report(create_evaluation(classifier, sample_directory), tmp_path / "report.html").as_uri())

    def get_section(title):
        return phone.locator("section").filter(has=phone.get_by_role("heading", name=title))

    expect(get_section("Figures")).to_contain_text("5 of 168 answers are wrong")
    expect(get_section("Most confused").locator("tr").nth(1).locator("td")).to_contain_text(
        ["07</b>", "08</b>", "3", "60.0%"]
    )
    expect(get_section("Worst errors").locator("figure")).to_have_count(5)
    expect(get_section("Worst errors").locator("figcaption").first.locator("*")).to_contain_text(
        ["07</b>", "08</b>", "shelf/162.jpg"]
    )
    accepted, rejected = get_section("Close calls").locator(".gallery").all()
    expect(accepted.locator("figure").first).to_contain_text("shelf/166.jpg")
    expect(rejected.locator("figure.incorrect")).to_contain_text("shelf/165.jpg")
    expect(rejected.locator("figure.correct")).to_contain_text("shelf/167.jpg")
    expect(get_section("Classes").locator("tr")).to_have_count(2 + 82)  # two headers
    expect(get_section("Classes").locator("tr").nth(1)).to_contain_text("07</b>")

    phone.get_by_text("List all 5 errors").tap()
    assert_no_horizontal_overflow(phone)
    assert phone.locator("b").count() == 0
    script = (
        "Math.min(...[...document.querySelectorAll('body *')].map((e) => parseFloat(getComputedStyle(e).fontSize)))"
    )
    assert phone.evaluate(script) >= 11
