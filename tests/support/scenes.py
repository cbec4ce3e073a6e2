"""Generated scenes for the tests of tuning."""

import numpy as np
from PIL import Image, ImageDraw

from afield.data import samples


def write_scenes(directory):
    """Twelve grey scenes of one kind, six views of each, under coloured light that whitening can learn to ignore."""
    generator = np.random.default_rng(0)
    for scene_index in range(12):
        pen = ImageDraw.Draw(scene := Image.new("RGB", (280, 280), "grey"))
        polygons = generator.integers((0, 0, 4, 3, 0), (280, 280, 30, 6, 256), (150, 5)).tolist()
        for x, y, radius, side_count, shade in polygons:
            pen.regular_polygon((x, y, radius), side_count, shade, (shade,) * 3)
        (directory / str(scene_index)).mkdir()
        for view_index in range(6):
            light = Image.new("RGB", scene.size, tuple(generator.integers(256, size=3).tolist()))
            view = samples.create_random_view(Image.blend(scene, light, 0.5), generator)
            view.save(directory / f"{scene_index}/{view_index}.jpg", quality=90)
    return directory
