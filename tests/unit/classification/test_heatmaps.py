import numpy as np
from PIL import Image

from afield.classification.heatmaps import Heatmap, list_output_names


def test_picture_names_are_distinct_and_relative():
    images = ["/data/a/1.jpg", "/data/b/1.jpg", "/data/a/1.png", "/data/A/1.tif", b"content"]
    expected = ["a/1.jpg", "b/1.jpg", "a/1-2.jpg", "A/1-3.jpg", "image-4.jpg"]
    assert [name.as_posix() for name in list_output_names(images)] == expected
    assert [name.as_posix() for name in list_output_names(["/data/a/1.png"])] == ["1.jpg"]


def test_color_depends_on_the_score_alone():
    image = Image.new("RGB", (400, 100), "grey")
    first, second = (Heatmap("", np.array([[0.1] * 3 + [0.6] * 4 + [peak] * 3]), image).draw(200) for peak in (0.6, 1))
    assert first.size == (200, 50)
    assert first.getpixel((10, 25)) == (128, 128, 128)
    assert first.getpixel((100, 25)) == second.getpixel((100, 25)) != (128, 128, 128)
    assert first.getpixel((190, 25)) != second.getpixel((190, 25))
