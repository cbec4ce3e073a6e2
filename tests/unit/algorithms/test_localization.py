import numpy as np
import pytest

from afield.algorithms.localization import locate_template
from afield.common.vectors import l2_normalize


def create_map(side, seed):
    return l2_normalize(np.random.default_rng(seed).normal(size=(side, side, 96))).astype(np.float32)


@pytest.mark.parametrize(("x", "y", "width", "height"), [(3, 11, 8, 8), (20, 0, 4, 4), (2, 5, 20, 10), (0, 0, 24, 24)])
def test_template_is_located_at_any_scale(x, y, width, height):
    template, patches = create_map(8, seed=0), create_map(24, seed=1)
    absent_score = locate_template(template, patches, 1.0)[1]
    rows, columns = ((2 * np.arange(side) + 1) * 4 // side for side in (height, width))
    patches[y : y + height, x : x + width] = template[rows[:, None], columns]
    box, score = locate_template(template, patches, width / height)
    assert box * 24 == pytest.approx([x, y, x + width, y + height], abs=1.01)
    assert score > 5 * absent_score


def test_shuffled_parts_score_below_the_whole():
    template, patches = create_map(8, seed=0), create_map(24, seed=1)
    patches[:8, :8] = np.random.default_rng(2).permutation(template.reshape(64, -1)).reshape(template.shape)
    patches[16:, 16:] = template
    assert locate_template(template, patches, 1.0)[0] * 24 == pytest.approx([16, 16, 24, 24], abs=1.01)
