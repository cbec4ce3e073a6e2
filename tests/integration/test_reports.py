import re

import pytest

import afield
from afield import AfieldError
from afield.retrieval.hits import Hit
from tests.support.images import write_random_image


def test_reports_are_complete_and_self_contained(tmp_path, sample_directory, classifier):
    fit_page = afield.report(classifier, tmp_path / "report.html").read_text()
    evaluation = afield.evaluate(classifier, sample_directory / "photos", threshold=1)  # every unknown is an error
    evaluation_page = afield.report(evaluation, tmp_path / "report.html").read_text()
    for title in (
        "What was done",
        "Map",
        "Unknown scores",
        "Close calls",
        "Most confident",
        "Least confident",
        "Rejected",
    ):
        assert f"<h2>{title}" in fit_page
    assert fit_page.count("<circle") == 15 + 42  # the catalogue and the photos
    for title in "Figures", "Most confused pairs", "Worst errors", "Classes", "Confusion matrix":
        assert f"<h2>{title}" in evaluation_page
    assert not re.search(r'(src|href)="(?!data:)|<script', fit_page + evaluation_page)


def test_the_search_report_shows_each_query_with_its_boxes(tmp_path):
    image = str(write_random_image(tmp_path / "a.png", size=(200, 100)))
    hits = [
        Hit(image, 1, image, 0.9, x1=50, y1=10, x2=150, y2=60, query_box=(0, 50, 20, 400)),
        Hit(image, 2, "deleted.png", 0.5, match="no match"),
        Hit("<script>", 1, image, 0.1, query_kind="text"),
    ]
    _, _, image_section, text_section = afield.report(hits, tmp_path / "report.html").read_text().split("<h2>")
    boxes = [re.findall(r"[\d.]+", style) for style in re.findall(r'<i style="(left.*?)"', image_section)]
    assert boxes == [["0.0", "50.0", "10.0", "50.0"], ["25.0", "10.0", "50.0", "50.0"]]  # left, top, width, height
    assert (image_section.count("<figure"), text_section.count("<figure")) == (3, 1)
    assert text_section.startswith("“&lt;script&gt;”")
    assert "0 hits" in afield.report([], tmp_path / "report.html").read_text()


def test_a_report_does_not_overwrite_other_files(sample_directory, classifier):
    with pytest.raises(AfieldError, match="not overwritten"):
        afield.report(classifier, sample_directory / "photos/cat/0.jpg")


def test_other_subjects_are_refused(tmp_path):
    with pytest.raises(AfieldError, match="not str"):
        afield.report("model", tmp_path / "report.html")
