"""Generated images of a textured part, with and without defects."""

import numpy as np
from PIL import ImageDraw

from afield.data import samples

PART_SIZE = 160
DEFECT_RADIUS = 12


def draw_part(seed, defect=None):
    """Return a random crop of a brick texture, and the centre of its defect as fractions of its sides."""
    generator = np.random.default_rng(seed)
    texture = samples.load_photo("bricks")
    left, top = generator.integers(np.array(texture.size) - PART_SIZE).tolist()
    image = texture.crop((left, top, left + PART_SIZE, top + PART_SIZE))
    x, y = generator.integers(2 * DEFECT_RADIUS, PART_SIZE - 2 * DEFECT_RADIUS, 2).tolist()
    pen = ImageDraw.Draw(image)
    if defect == "stain":
        pen.circle((x, y), DEFECT_RADIUS, "firebrick")
    elif defect == "scratch":
        for sign in -1, 1:
            pen.line((x - 16, y - 16 * sign, x + 16, y + 16 * sign), "black", 4)
    elif defect == "mould":
        for dot in generator.uniform(-DEFECT_RADIUS, DEFECT_RADIUS, (14, 2)) + np.array([x, y]):
            pen.circle(dot.tolist(), 2.5, "lime")
    return image, (x / PART_SIZE, y / PART_SIZE)


def write_parts(directory, seeds, defect=None):
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        draw_part(seed, defect)[0].save(directory / f"{seed}.png")
    return directory
