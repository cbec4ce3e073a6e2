"""The Review and Groups views, in Chromium."""

import io
import os
import re
import shutil
import threading

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import afield
from afield.classification.classifier import Prediction
from afield.server import review
from afield.server.analysis import SUGGESTION_COUNT, Analysis, ReviewTable
from tests.support.backbones import BACKBONE
from tests.support.browsers import assert_no_horizontal_overflow
from tests.support.parts import write_parts
from tests.support.servers import serve_in_thread


def get_tile(page, name):
    return page.locator(".tile").filter(has=page.get_by_label(f"Open {name}"))


def get_group(page, class_name):
    return page.locator(".group").filter(has=page.get_by_label(f"Open {class_name}-"))


def expect_label_count(page, count):
    expect(page.locator(".label-count strong")).to_have_text(re.compile(rf"^{count:,} labels?$"))


def test_labelling_by_mouse_and_keyboard(page, review_server, read_labels):
    page.goto(f"{review_server.base_url}#filter=unknown&sort=path")
    get_tile(page, "coins-0.jpg").click()
    get_tile(page, "coins-2.jpg").click(modifiers=["Shift"])
    page.get_by_label("Label", exact=True).fill("<b>coin</b>")
    page.get_by_role("button", name="Label", exact=True).click()
    expect(page.locator(".tile .tag")).to_have_text(["<b>coin</b>"] * 3)
    assert read_labels() == {f"coins-{index}.jpg": "<b>coin</b>" for index in range(3)}

    page.keyboard.press("Shift+ArrowRight")  # the selection runs from the anchor, coins-0, to coins-3
    expect(page.locator(".selection strong")).to_have_text("4 selected")
    page.keyboard.press("Escape")
    page.keyboard.type("lmoney\n", delay=20)
    expect_label_count(page, 4)
    page.keyboard.press("Home")
    page.keyboard.press("Delete")
    expect_label_count(page, 3)
    assert read_labels() == {"coins-1.jpg": "<b>coin</b>", "coins-2.jpg": "<b>coin</b>", "coins-3.jpg": "money"}
    page.keyboard.press("Control+z")
    expect_label_count(page, 4)
    page.get_by_role("button", name="Undo").click()
    expect_label_count(page, 3)
    assert set(read_labels()) == {"coins-0.jpg", "coins-1.jpg", "coins-2.jpg"}

    second_tab = page.context.new_page()
    second_tab.goto(f"{review_server.base_url}#filter=class:cat")
    second_tab.get_by_role("listbox").press("Control+a")
    second_tab.keyboard.press("c")
    expect(second_tab.locator(".tile .tag").first).to_have_text("cat")
    expect_label_count(page, len(read_labels()))
    assert read_labels()["cat-0.jpg"] == "cat" and read_labels()["coins-0.jpg"] == "<b>coin</b>"

    page.get_by_role("listbox").press("Enter")
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("photos/coins-0.jpg")
    expect(page.get_by_role("dialog").locator(".tag")).to_have_text("<b>coin</b>")


def test_labelling_by_touch_shows_its_errors(phone, review_server, classifier, photo_directory, read_labels):
    phone.goto(str(review_server.base_url))
    phone.get_by_label("Filter", exact=True).select_option("suggested")
    expected = afield.suggest(classifier, photo_directory, count=SUGGESTION_COUNT)
    expect(phone.locator(".tile .description").first).to_have_attribute("title", expected[0].reason)
    for index in range(2):
        phone.locator(".tile").nth(index).tap()
    phone.get_by_label("Label", exact=True).fill("unknown")
    phone.get_by_role("button", name="Label", exact=True).tap()
    expect(phone.get_by_role("alert")).to_contain_text("answer for images of no class")
    expect(phone.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(phone.locator(".selection strong")).to_have_text("2 selected")
    assert_no_horizontal_overflow(phone)

    phone.get_by_label("Label", exact=True).fill("new")
    phone.get_by_role("button", name="Label", exact=True).tap()
    expect_label_count(phone, 2)
    assert read_labels() == {os.path.basename(suggestion.path): "new" for suggestion in expected[:2]}
    expect(phone.get_by_role("alert")).to_have_count(0)


def test_groups_keep_their_names_and_follow_the_photos(page, review_server, photo_directory, read_labels):
    page.goto(f"{review_server.base_url}#view=groups")
    get_group(page, "coins").get_by_role("combobox").fill("Coffee")
    get_group(page, "tissue").get_by_role("combobox").fill("tissue")
    page.get_by_role("link", name="Recognise").click()
    page.get_by_role("link", name="Groups").click()
    expect(get_group(page, "coins").get_by_role("combobox")).to_have_value("coffee")  # it joined the existing class
    expect(get_group(page, "tissue").get_by_role("combobox")).to_have_value("tissue")

    get_group(page, "tissue").get_by_role("link", name="Review 6 images").click()
    get_tile(page, "tissue-0.jpg").click()
    page.get_by_role("button", name="Ungroup").click()
    expect(page.locator(".tile")).to_have_count(5)
    assert "tissue-0.jpg" not in read_labels() and len(read_labels()) == 11
    assert sorted(group["size"] for group in review_server.get("api/models/0/groups").json()) == [5, 6]

    shutil.copy(photo_directory / "coins-1.jpg", photo_directory / "coins-added.jpg")
    (photo_directory / "tissue-1.jpg").unlink()
    page.get_by_role("link", name="Groups").click()
    expect(get_group(page, "coins")).to_contain_text("Review 7 images")
    expect(get_group(page, "tissue")).to_contain_text("Review 4 images")


def test_fitting_again(page, model_directory, photo_directory, monkeypatch):
    fit_count, fit_may_end, refit_classifier = 0, threading.Event(), review.refit_classifier

    def refit_when_allowed(*arguments):
        nonlocal fit_count
        fit_count += 1
        fit_may_end.wait()
        return refit_classifier(*arguments)

    monkeypatch.setattr(review, "refit_classifier", refit_when_allowed)
    with serve_in_thread(model_directory, images=photo_directory) as client:
        original = afield.load(model_directory)
        original.threshold = 0.45  # as `evaluate --save` does, while the server runs
        manifest = (original.save(model_directory) / "model.json").read_bytes()
        page.goto(f"{client.base_url}#view=groups")
        get_group(page, "coins").get_by_role("combobox").fill("<i>coins</i>")
        page.get_by_role("button", name="Fit again").dblclick()
        expect(page.locator(".workspace-bar").get_by_role("status")).to_contain_text("Fitting")
        assert client.post("api/models/0/fit").json()["state"] == "running"  # as from a second tab
        fit_may_end.set()
        expect(page.locator(".fit-summary")).to_contain_text("Saved as model-2, with 6 labels. New: <i>coins</i>.")
        expect(page.locator(".fit-summary")).to_contain_text("6 from unknown to <i>coins</i>")
        expect(page.get_by_label("Model").locator(":checked")).to_have_text("model-2 · 6 classes")
        page.get_by_role("button", name="Fit again").click()
        expect(page.locator(".notification")).to_contain_text("no new labels")
        page.reload()
        expect(page.get_by_label("Model").locator(":checked")).to_have_text("model-2 · 6 classes")
    assert fit_count == 1
    assert (model_directory / "model.json").read_bytes() == manifest
    version = afield.load(model_directory.with_name("model-2"))
    assert (version.threshold, version.record["settings"]) == (pytest.approx(0.45), original.record["settings"])

    with serve_in_thread(model_directory, images=photo_directory) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_label("Model").locator(":checked")).to_have_text("model-2 · 6 classes")
        page.get_by_role("link", name="answers changed").click()
        expect(get_tile(page, "coins-0.jpg")).to_contain_text("was unknown")
        page.get_by_role("link", name="Recognise").click()
        for name, expected_label in ("coins-0.jpg", "<i>coins</i>"), ("tissue-0.jpg", "unknown"):
            page.set_input_files("[type=file]", photo_directory / name)
            expect(page.locator(".answer")).to_have_text(expected_label)


def test_a_one_class_model_shows_heat_maps_of_the_most_unusual_images_first(page, tmp_path):
    def measure_redness(picture):
        """The largest excess of red over blue. The good parts are grey, and the scratch is black."""
        pixels = np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("RGB"), int)
        return (pixels[..., 0] - pixels[..., 2]).max()

    model = afield.fit(write_parts(tmp_path / "bricks", range(24)), backbone=BACKBONE, size=160)
    write_parts(tmp_path / "parts/bricks", range(100, 106))
    write_parts(tmp_path / "parts/scratch", [300, 301], "scratch")
    with serve_in_thread(model.save(tmp_path / "model"), images=tmp_path / "parts") as client:
        page.goto(str(client.base_url))
        expect(page.locator(".tile .description")).to_contain_text([re.compile("^30")] * 2 + [re.compile("^10")] * 6)
        assert measure_redness(page.locator(".tile img").first) > 60
        with page.expect_response(re.compile(r"images/\w+\?size=\d+$")):
            page.get_by_label("Heat maps").uncheck()
        page.get_by_role("link", name="Recognise").click()
        page.set_input_files("[type=file]", tmp_path / "parts/scratch/300.png")
        expect(page.locator(".answer")).to_have_text("unknown")
        assert measure_redness(page.get_by_alt_text("Your image")) > 60
        assert measure_redness(page.locator(".gallery img").first) < 20
    page.goto(afield.report(afield.evaluate(model, tmp_path / "parts"), tmp_path / "report.html").as_uri())
    expect(page.locator(".legend .scale").first).to_be_visible()
    assert measure_redness(page.locator("figure").filter(has_text="300.png").first.locator("img")) > 60


def test_the_grid_renders_only_the_visible_part_of_100000_images(page, review_server, monkeypatch):
    monkeypatch.setattr(Analysis, "_update_table", lambda *_: None)
    paths = [f"/absent/{index:06}.jpg" for index in range(100_000)]
    predictions = {path: Prediction(path, "cat", 0.9, 0.1, "cat") for path in paths}
    review_server.state.models[0].get_current().analysis.table = ReviewTable("large", predictions, [])
    page.goto(f"{review_server.base_url}#sort=path")
    page.get_by_role("listbox").press("End")
    expect(get_tile(page, "099999.jpg")).to_be_in_viewport()
    assert page.locator(".tile").count() < 60
    page.keyboard.press("Control+a")
    expect(page.locator(".selection strong")).to_have_text("100,000 selected")
