"""Scaling of integer and floating-point samples to 8 bits.

A file's type does not give its range: cameras store 10, 12 or 14 bits in 16, and floats span 0 to 1, 0 to 255 or a
physical unit. The range is inferred from each image's own values, without its outliers and no-data values.
"""

import math

import numpy as np

WHITE_LEVELS = 1, *(2**bit_depth - 1 for bit_depth in (8, 10, 12, 14, 16, 24, 32))
REFLECTANCE_WHITE_LEVEL = 10_000  # Sentinel-2 and MODIS store reflectance multiplied by this
OVERSHOOT = 0.1  # resampling and dark-frame subtraction leave values this far outside the nominal range
# Below these fractions of the white level, a maximum looks black and a range looks flat, so the values are stretched.
MIN_BRIGHTNESS = 1 / 16
MIN_CONTRAST = 1 / 32
OUTLIER_FRACTION = 0.01  # the largest fraction of isolated pixels that may be clipped at either end
MIN_LEVEL_COUNT = 32  # masks and diagrams have fewer distinct values, and gaps between them are normal
SAMPLE_PIXELS = 512 * 512
CHUNK_ROWS = 32  # a chunk stays in the CPU cache


def scale_to_uint8(values: np.ndarray, no_data: float | None = None, is_reflectance: bool = False) -> np.ndarray:
    """Map samples of shape (height, width) or (height, width, channels) to uint8, with one scale for all channels.

    Args:
        values: Samples of any real type. uint8 samples are returned unchanged.
        no_data: A value that marks missing samples. These and NaN become 0.
        is_reflectance: Whether `REFLECTANCE_WHITE_LEVEL` is a candidate for the white level.
    """
    if values.dtype == np.uint8:
        return values
    scaled = np.empty(values.shape, np.uint8)
    with np.errstate(all="ignore"):
        black, white = _estimate_range(values, no_data, is_reflectance)
        for start in range(0, len(values), CHUNK_ROWS):
            chunk = _convert_to_float(values[start : start + CHUNK_ROWS], no_data)
            chunk -= black
            chunk *= 255 / (white - black)
            chunk.clip(0, 255, out=chunk)[np.isnan(chunk)] = 0
            scaled[start : start + CHUNK_ROWS] = np.rint(chunk, out=chunk)
    return scaled


def find_white_level(maximum: float, tolerance: float = 1 + OVERSHOOT, is_reflectance: bool = False) -> float:
    """Return the smallest usual white level that `maximum` exceeds by at most the factor `tolerance`."""
    levels = [*WHITE_LEVELS, *([REFLECTANCE_WHITE_LEVEL] if is_reflectance else [])]
    return min((level for level in levels if maximum <= level * tolerance), default=maximum)


def _convert_to_float(values: np.ndarray, no_data: float | None) -> np.ndarray:
    converted = values.astype(np.float32)
    if no_data is not None:
        converted[converted == np.float32(no_data)] = np.nan
    return converted


def _estimate_range(values: np.ndarray, no_data: float | None, is_reflectance: bool) -> tuple[float, float]:
    """Return the values that become black and white."""
    blocks = _convert_to_float(_sample_blocks(values), no_data)
    levels = np.sort(blocks[np.isfinite(blocks)])
    if not len(levels):
        return 0, 1
    low, high = _find_extremes(blocks, _trim_fill_values(levels))
    tolerance = 1 + OVERSHOOT if values.dtype.kind == "f" else 1
    white = find_white_level(high, tolerance, is_reflectance)
    if low == high:
        return 0, white
    if low < -OVERSHOOT * high:
        is_signed_unit_range = white == 1 and low >= -tolerance and high - low >= 2 * MIN_BRIGHTNESS
        return (-1, 1) if is_signed_unit_range else (low, high)
    if high < white * MIN_BRIGHTNESS:
        return 0, high
    return (low, high) if high - low < white * MIN_CONTRAST else (0, white)


def _sample_blocks(values: np.ndarray) -> np.ndarray:
    """Return 2 × 2 blocks on a regular grid, with their four pixels along the first axis."""
    height, width = values.shape[:2]
    step = 2 * math.ceil(math.sqrt(height * width / SAMPLE_PIXELS))
    rows, columns = np.arange(0, height, step)[:, None], np.arange(0, width, step)
    # An index of -1 wraps around, so that a single pixel never fills a block.
    return np.stack([values[rows - up, columns - left] for up in (0, 1) for left in (0, 1)])


def _trim_fill_values(levels: np.ndarray) -> np.ndarray:
    """Drop the smallest and the largest of the sorted `levels` where a gap separates it from the others.

    Such a value, like -9999 or 65535, is a no-data value that the file does not declare.
    """
    inner = levels[(levels > levels[0]) & (levels < levels[-1])]
    if np.count_nonzero(np.diff(inner)) < MIN_LEVEL_COUNT:
        return levels
    gap = (inner[-1] - inner[0]) / 2
    return levels[(levels >= inner[0] - gap) & (levels <= inner[-1] + gap)]


def _find_extremes(blocks: np.ndarray, levels: np.ndarray) -> tuple[float, float]:
    """Return the range without hot and dead pixels. A value that fills a block is signal, however rare it is."""
    outlier_count = math.ceil(len(levels) * OUTLIER_FRACTION) if len(levels) >= MIN_LEVEL_COUNT else 0
    is_valid = ((blocks >= levels[0]) & (blocks <= levels[-1])).all(0)
    low = float(blocks.max(0).min(initial=levels[outlier_count], where=is_valid))
    high = float(blocks.min(0).max(initial=levels[-1 - outlier_count], where=is_valid))
    return (low, high) if low < high else (float(levels[0]), float(levels[-1]))
