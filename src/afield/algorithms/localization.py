"""Localization of a query in an image, by matching the query's patches as a template at every scale and position.

A box scores highly if each patch inside it resembles the query's patches at the same relative position. The template
is separable, so two matrix products score all boxes.
"""

from functools import cache

import numpy as np

BOX_SIDES = 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 17, 20, 24  # in patches
POSITION_SIGMA = 0.12  # in fractions of the box: the tolerance for rotation and perspective
ASPECT_PENALTY = 0.2  # a box whose aspect ratio is off by a factor of 2 loses a tenth of its score


def locate_template(template: np.ndarray, patches: np.ndarray, aspect_ratio: float) -> tuple[np.ndarray, float]:
    """Return the best box, as x1, y1, x2, y2 in fractions of the image's sides, and its score.

    Args:
        template: The query's patch features (n, n, C), of unit length.
        patches: The image's patch features (m, m, C), of unit length.
        aspect_ratio: The query's width over its height, divided by the image's.
    """
    template_side, grid_side = len(template), len(patches)
    similarities = patches.reshape(grid_side**2, -1) @ template.reshape(template_side**2, -1).T
    evidence = np.square(similarities.clip(0))  # few strong matches say more than many weak ones
    evidence -= evidence.mean(0)  # a query patch that matches everywhere locates nothing
    evidence = evidence.reshape(grid_side, grid_side, template_side, template_side).transpose(0, 2, 1, 3)
    intervals, filters = _create_filters(grid_side, template_side)
    scores = filters @ evidence.reshape(grid_side * template_side, -1) @ filters.T
    log_lengths = np.log(intervals[:, 1] - intervals[:, 0])
    scores *= np.exp(-ASPECT_PENALTY * np.square(log_lengths - log_lengths[:, None] - np.float32(np.log(aspect_ratio))))
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    (x1, x2), (y1, y2) = intervals[column], intervals[row]
    return np.array([x1, y1, x2, y2]), max(0.0, float(scores[row, column]))


@cache
def _create_filters(grid_side: int, template_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return all intervals along one axis, and for each a unit filter over (image position, template position)."""
    intervals = np.array([(start, start + side) for side in BOX_SIDES for start in range(grid_side - side + 1)])
    positions = (np.arange(grid_side) + 0.5 - intervals[:, :1]) / (intervals[:, 1:] - intervals[:, :1])
    offsets = positions[..., None] - (np.arange(template_side) + 0.5) / template_side
    weights = np.exp(-0.5 * np.square(offsets / POSITION_SIGMA)) * ((positions > 0) & (positions < 1))[..., None]
    weights = weights.reshape(len(intervals), -1)
    filters = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    return (intervals / grid_side).astype(np.float32), filters.astype(np.float32)
