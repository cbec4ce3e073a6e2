import numpy as np
import pytest
import torch

from afield.training.transforms import Augmentation, warp_images

IMAGES = torch.rand(2, 3, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ([[1, 0, 0], [0, 1, 0]], IMAGES),
        ([[-1, 0, 0], [0, 1, 0]], IMAGES.flip(3)),
        ([[0, 1, 0], [1, 0, 0]], IMAGES.transpose(2, 3)),
        ([[1, 0, 0.5], [0, 1, 0]], IMAGES[..., [1, 2, 3, 3]]),
    ],
)
def test_warp_images(matrix, expected):
    torch.testing.assert_close(warp_images(IMAGES, np.array([matrix] * 2, float)), expected)


def test_crops_lie_inside_the_image_and_keep_the_minimum_area():
    ramp = torch.linspace(0, 1, 64).expand(64, 64)
    images = torch.stack([ramp, ramp.T, ramp]).expand(200, -1, -1, -1)
    crops = Augmentation(min_area=0.5)(images, np.random.default_rng(0))
    areas = (crops[:, 0, 0, -1] - crops[:, 0, 0, 0]) * (crops[:, 1, -1, 0] - crops[:, 1, 0, 0])
    assert 0.48 < areas.min() < 0.55 and areas.max() > 0.95
    assert (crops[:, 0].diff(dim=2) > 0).all()  # padding outside the image would be constant


def test_half_of_the_images_are_flipped():
    flipped = Augmentation(flip=True)(IMAGES[:1].expand(400, -1, -1, -1), np.random.default_rng(0))
    is_flipped = (flipped - IMAGES[:1].flip(3)).abs().amax((1, 2, 3)) < 1e-5
    assert is_flipped.float().mean() == pytest.approx(0.5, abs=0.07)


def test_colour_jitter_keeps_grey_images_grey():
    jittered = Augmentation(jitter=0.4, hue=0.4)(torch.full((5, 3, 4, 4), 0.5), np.random.default_rng(0))
    assert (jittered - jittered[:, :1]).abs().max() < 1e-3
    assert 0.3 <= jittered.min() < jittered.max() <= 0.7


def test_rotations_are_the_four_multiples_of_a_right_angle():
    rotated = Augmentation(rotate=True)(IMAGES[:1].expand(40, -1, -1, -1), np.random.default_rng(0))
    expected = torch.stack([IMAGES[0].rot90(count, (1, 2)) for count in range(4)])
    errors, counts = (rotated[:, None] - expected).abs().amax((2, 3, 4)).min(1)
    assert errors.max() < 1e-5 and set(counts.tolist()) == {0, 1, 2, 3}
