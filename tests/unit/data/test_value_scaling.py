import numpy as np
import pytest

from afield.data.value_scaling import scale_to_uint8
from tests.support.pixels import PHOTO

PIXELS = np.asarray(PHOTO)


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *((np.uint16, 0, 2**bit_depth - 1) for bit_depth in (8, 10, 12, 14, 16)),
        (np.int64, 0, 255),
        (np.uint32, 0, 2**32 - 1),
        (np.float16, 0, 1),
        (np.float32, 0, 1),
        (np.float32, 0, 255),
        (np.float64, 0, 4095),
        (np.float32, -1, 1),
    ],
)
def test_nominal_ranges_give_the_eight_bit_copy(dtype, black, white):
    values = (PIXELS / 255 * (white - black) + black).round(9 if np.dtype(dtype).kind == "f" else 0).astype(dtype)
    assert (scale_to_uint8(values) == PIXELS).all()


@pytest.mark.parametrize(
    ("dtype", "white", "outlier"),
    [
        (np.uint16, 4095, 65535),
        (np.int16, 4095, -9999),
        (np.float32, 1, 1.001),
        (np.float32, 1, 500),
        (np.float32, 1, -1),
        (np.float32, 1, -3.4e38),
        (np.float32, 1, np.nan),
        (np.float32, 255, np.inf),
    ],
)
@pytest.mark.parametrize("region", [np.s_[7, 7], np.s_[:, :40]], ids=["one pixel", "a region"])
def test_outliers_and_undeclared_no_data_do_not_change_the_other_pixels(dtype, white, outlier, region):
    values, expected = (PIXELS / 255 * white).astype(dtype), PIXELS.copy()
    values[region], expected[region] = outlier, 255 if outlier > 0 else 0
    assert (scale_to_uint8(values) == expected).all()


def test_hot_pixels_of_different_values_are_clipped():
    values = (PIXELS[..., 0] / 255 * 4095).astype(np.uint16)
    values[::20, ::20] = np.arange(5000, 65000, 4000).reshape(3, 5)
    assert (scale_to_uint8(values)[1::20] == PIXELS[1::20, :, 0]).all()


def test_a_small_bright_object_is_not_an_outlier():
    values = np.random.default_rng(0).integers(50, 200, (200, 200)).astype(np.uint16)
    values[100:104, 100:104] = np.arange(3000, 3016).reshape(4, 4)
    scaled = scale_to_uint8(values)
    assert (scaled[100, 100], scaled[:50].max()) == (187, 12)


@pytest.mark.parametrize(("offset", "span"), [(0, 0.004), (0, 5), (290, 20), (-400, 900), (-3, 1)])
def test_physical_units_are_stretched(offset, span):
    scaled = scale_to_uint8(np.tile(np.linspace(offset, offset + span, 256), (4, 1)))
    assert np.abs(scaled - np.arange(256)).max() <= 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([[0, 819, 4095]], np.uint16), [0, 51, 255]),
        (np.array([[0, 13107, 65535]], np.uint16), [0, 51, 255]),
        (np.array([[False, True]]), [0, 255]),
        (np.array([[0.2, 0.2]]), [51, 51]),
        (np.array([[0, 0]], np.uint16), [0, 0]),
        (np.array([[np.nan]]), [0]),
    ],
)
def test_few_distinct_values(values, expected):
    assert scale_to_uint8(values)[0].tolist() == expected
