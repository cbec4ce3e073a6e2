"""The Recognise, Search and Duplicates views, and signing in, in Chromium."""

import base64
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from PIL import Image
from playwright.sync_api import expect

import afield
from tests.support.browsers import assert_no_horizontal_overflow, perform_touch
from tests.support.servers import serve_in_thread

TRANSFER_SCRIPT = """([type, content]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "photo.jpg"));
  const options = { bubbles: true, cancelable: true, dataTransfer: transfer, clipboardData: transfer };
  document.body.dispatchEvent(new (type === "paste" ? ClipboardEvent : DragEvent)(type, options));
}"""

# Holds back the response to the next prediction, as a large upload would.
DELAY_SCRIPT = """() => {
  const originalFetch = fetch, { promise, resolve } = Promise.withResolvers();
  window.fetch = async (url, options) => {
    if (!url.includes("predict")) return originalFetch(url, options);
    window.fetch = originalFetch;
    const answer = await (await originalFetch(url, { ...options, signal: null })).json();
    return promise.then(() => ({ ok: true, json: () => answer }));
  };
  window.deliverDelayedResponse = () => (resolve(), new Promise((done) => setTimeout(done, 100)));
}"""


def transfer_file(page, event_type, file):
    page.evaluate(TRANSFER_SCRIPT, [event_type, base64.b64encode(file.read_bytes()).decode()])


def get_box(page):
    box = parse_qs(page.evaluate("location.hash")).get("box")
    return box and [int(value) for value in box[0].split(",")]


def locate_in_query(page, *fractions):
    """Return page coordinates for points given as fractions of the query's sides."""
    bounds = page.locator(".box-editor .fitted").bounding_box()
    return [(bounds["x"] + x * bounds["width"], bounds["y"] + y * bounds["height"]) for x, y in fractions]


def drag_mouse(page, start, end, button="left"):
    start, end = locate_in_query(page, start, end)
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end)
    page.mouse.up(button=button)


def test_drop_and_paste_show_the_latest_answer(page, shared_server, sample_directory):
    page.goto(str(shared_server.base_url))
    expect(page.locator(".tile").first).to_be_visible()
    transfer_file(page, "drop", sample_directory / "photos/rocket/0.jpg")
    expect(page.locator(".answer")).to_have_text("rocket")

    page.evaluate(DELAY_SCRIPT)
    with page.expect_response(re.compile("predict")):
        transfer_file(page, "paste", sample_directory / "photos/coffee/0.jpg")
    transfer_file(page, "paste", sample_directory / "photos/cat/0.jpg")
    expect(page.locator(".answer")).to_have_text("cat")
    page.evaluate("deliverDelayedResponse()")
    assert page.locator(".answer").text_content() == "cat"
    page.go_back()
    expect(page.locator(".answer")).to_have_text("coffee")


def test_exploring_hits_survives_reload_and_back(page, shared_server, sample_directory):
    query = sample_directory / "catalogue/cat/0.jpg"
    page.goto(f"{shared_server.base_url}#view=search")
    page.set_input_files("[type=file]", query)
    hits = page.locator(".hits figure")
    expect(hits).to_have_count(24)
    page.get_by_role("button", name="More hits").click()
    expect(hits).to_have_count(42)
    expect(page.get_by_role("button", name="More hits")).to_have_count(0)

    drag_mouse(page, (0.1, 0.1), (0.9, 0.8))
    width, height = Image.open(query).size
    box = get_box(page)
    assert box == pytest.approx([0.1 * width, 0.1 * height, 0.9 * width, 0.8 * height], abs=2)
    drag_mouse(page, (0.3, 0.3), (0.6, 0.6), "right")
    drag_mouse(page, (0.5, 0.5), (0.51, 0.51))
    expect(page.locator(".notification")).to_contain_text("too small")
    assert get_box(page) == box

    page.get_by_label("Match points").check()
    hits.filter(has_text="verified").first.get_by_role("button").click()
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("photos/cat/")
    expect(page.locator(".matched-points line").first).to_be_attached()
    page.get_by_role("button", name="Search for this image").click()
    expect(hits.first).to_contain_text("1.00")
    assert get_box(page) is None
    page.go_back()
    page.get_by_role("button", name="Close").click()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".box-editor .box")).to_be_visible()
    assert get_box(page) == box


def test_only_a_deliberate_touch_changes_the_box(phone, shared_server, sample_directory, tmp_path):
    phone.goto(f"{shared_server.base_url}#view=search")
    phone.set_input_files("[type=file]", sample_directory / "catalogue/cat/0.jpg")
    phone.get_by_role("button", name="Draw a box").tap()
    perform_touch(phone, *([point] for point in locate_in_query(phone, (0.2, 0.2), (0.5, 0.5), (0.8, 0.8))))
    expect(phone.get_by_role("button", name="Use the whole image")).to_be_visible()
    box = get_box(phone)
    expect(phone.locator(".hits figure")).to_have_count(24)
    assert_no_horizontal_overflow(phone)

    phone.get_by_role("button", name="Draw a box").tap()
    expect(phone.get_by_role("button", name="Drag on the image")).to_be_visible()
    first, second, third, fourth = locate_in_query(phone, (0.4, 0.4), (0.6, 0.6), (0.1, 0.1), (0.9, 0.9))
    perform_touch(phone, [first], [first, second], [third, fourth])  # a pinch
    phone.get_by_role("button", name="Drag on the image").tap()
    perform_touch(phone, [fourth], [second], [third])  # a swipe
    assert get_box(phone) == box

    phone.locator(".hits figure").last.scroll_into_view_if_needed()
    (tmp_path / "broken.jpg").write_text("not an image")
    phone.set_input_files("[type=file]", tmp_path / "broken.jpg")
    expect(phone.get_by_role("alert")).to_contain_text("not an image")
    expect(phone.get_by_role("alert")).to_be_in_viewport(ratio=0.99)


def test_search_follows_the_index_on_disk(page, photo_directory, search_model, tmp_path):
    def update_index(images):
        with afield.Index(tmp_path / "index", search_model) as index:
            index.update(images)

    def search_and_expect(image_count):
        page.set_input_files("[type=file]", photo_directory / "cat-0.jpg")
        expect(page.get_by_label("Index")).to_have_text(f"index · {image_count} images")

    update_index(photo_directory)
    with serve_in_thread(tmp_path / "index") as client:
        page.goto(str(client.base_url))
        search_and_expect(42)
        picture = page.get_by_alt_text("cat-0.jpg")
        expect(picture).to_be_visible()

        Image.open(photo_directory / "rocket-0.jpg").resize((123, 100)).save(photo_directory / "cat-0.jpg")
        (photo_directory / "cat-1.jpg").unlink()
        update_index(photo_directory)
        search_and_expect(41)
        expect(picture).to_have_js_property("naturalWidth", 123)

        (tmp_path / "index").unlink()
        search_and_expect(0)
        expect(page.get_by_role("alert")).to_contain_text("has been deleted")
        update_index(list(photo_directory.glob("rocket-*")))
        search_and_expect(6)
        expect(page.locator(".hits figure")).to_contain_text(["rocket-"] * 6)


def test_text_search_boxes_and_duplicates(page, photo_directory, tiny_siglip, tmp_path):
    photos = [photo_directory / f"{name}-0.jpg" for name in ("cat", "coffee", "rocket")]
    photos.append(shutil.copy(photos[0], photo_directory / "<b>copy.jpg"))
    with afield.Index(tmp_path / "index", backbone=tiny_siglip, regions=True) as index:
        index.update(photos)
        expected = index.search(text="a cat & <b>", k=24)
    with serve_in_thread(tmp_path / "index") as client:
        actual = client.post("api/indexes/0/search", params={"text": "a cat & <b>", "k": 24}).json()
        assert [(hit["x1"], hit["y1"], hit["x2"], hit["y2"]) for hit in actual] == [hit.box for hit in expected]
        for parameters, body in ({"text": " "}, b""), ({"text": "cat"}, b"image"), ({}, b""):
            assert client.post("api/indexes/0/search", params=parameters, content=body).status_code == 422

        page.goto(str(client.base_url))
        page.get_by_label("Search by text").fill("a cat & <b>")
        page.keyboard.press("Enter")
        page.reload()
        expect(page.get_by_label("Search by text")).to_have_value("a cat & <b>")
        expect(page.locator(".hits figure")).to_contain_text([Path(hit.path).name for hit in expected])

        hit = next(hit for hit in expected if hit.box != (0, 0, *Image.open(hit.path).size))
        page.get_by_label(f"Open {Path(hit.path).name}").click()
        box, picture = (page.get_by_role("dialog").locator(name).bounding_box() for name in (".box", "img"))
        scale = Image.open(hit.path).width / picture["width"]
        drawn_box = [box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]]
        assert [scale * value for value in drawn_box] == pytest.approx(
            [hit.x1, hit.y1, hit.x2 - hit.x1, hit.y2 - hit.y1], abs=1
        )
        page.get_by_role("button", name="Search for the box").click()
        assert get_box(page) == list(hit.box)

        page.get_by_role("link", name="Duplicates").click()
        expect(page.locator(".duplicates .tag")).to_have_text(["keep", "exact copy"])
        expect(page.locator(".duplicates")).to_contain_text("<b>copy.jpg")


def test_a_wrong_token_can_be_corrected(page, index_file):
    token = "пароль with spaces"
    with serve_in_thread(index_file, token=token) as client:
        page.goto(str(client.base_url))
        for wrong_token in " with spaces ", "пароль":
            page.get_by_label("token").fill(wrong_token)
            with page.expect_response(re.compile("contents")):
                page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_text("That is not this server's token.")
        page.reload()
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Index")).to_contain_text("42 images")
