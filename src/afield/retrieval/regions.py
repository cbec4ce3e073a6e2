"""Region descriptors and patch features, from one pass over the whole image and one over each of four tiles.

A region's descriptor is the backbone's own pooling, restricted to a window of the patch grid. Regions therefore cost
no pass of their own. The tiles overlap, and their maps are joined into one finer grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.concurrency import parallel_map
from afield.common.hashing import compute_cache_key, compute_checksum
from afield.common.vectors import compute_inverse_sqrt, compute_scatter_matrix, l2_normalize
from afield.config.descriptor import DescriptorSettings
from afield.data import samples
from afield.data.decoding import Size
from afield.inference.encoder import BackboneEncoder, EncoderOutput

# The geometry below is part of index format 2. Sides are in cells of a square grid, to which each map is resampled.
WHOLE_SIDE = 14
GRID_SIDE = 24
TILE_SIDE = 13  # one patch less than the whole image, so that five passes cost less than five times one
TILE_OFFSETS = [(x, y) for y in (0, GRID_SIDE - TILE_SIDE) for x in (0, GRID_SIDE - TILE_SIDE)]
WHOLE_WINDOWS = (14, 1), (9, 2), (6, 3)  # side, and number of positions along each axis
GRID_WINDOWS = (9, 4), (4, 8)
PATCH_WIDTH = 64  # more dimensions locate no better
PATCH_SHRINKAGE = 0.3  # in mean eigenvalues
WHOLE_PATCH_WEIGHT = 0.5  # of the whole image's patches against the tiles' patches

TEMPLATE_SIDE = 8  # the query is also encoded at this side on a grey background, as an object in a scene appears
MASKED_LOGIT = -1e3  # the encoder gives register positions a lower logit


def _list_windows(grid_side: int, layout: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Return square windows (N, 4) as x1, y1, x2, y2 in cells."""
    starts = {side: np.linspace(0, grid_side - side, count).round().astype(int) for side, count in layout}
    return np.array([(x, y, x + side, y + side) for side, _ in layout for y in starts[side] for x in starts[side]])


_WHOLE_WINDOWS, _GRID_WINDOWS = _list_windows(WHOLE_SIDE, WHOLE_WINDOWS), _list_windows(GRID_SIDE, GRID_WINDOWS)
_TILES = np.array([(x, y, x + TILE_SIDE, y + TILE_SIDE) for x, y in TILE_OFFSETS])
_TEMPLATE_MARGIN = (WHOLE_SIDE - TEMPLATE_SIDE) // 2
_TEMPLATE_WINDOW = np.array([_TEMPLATE_MARGIN] * 2 + [_TEMPLATE_MARGIN + TEMPLATE_SIDE] * 2)
REGION_BOXES = np.vstack([_WHOLE_WINDOWS / WHOLE_SIDE, _GRID_WINDOWS / GRID_SIDE])
TILE_BOXES = np.vstack([[0, 0, 1, 1], _TILES / GRID_SIDE])  # the whole image counts as the first tile


class ImageRegions(NamedTuple):
    tiles: np.ndarray  # (B, tiles, D): pooled features
    regions: np.ndarray  # (B, regions, C)
    patches: np.ndarray  # (B, GRID_SIDE, GRID_SIDE, P)


class QueryRegions(NamedTuple):
    features: np.ndarray  # (B, D): pooled features
    region: np.ndarray  # (B, C)
    template: np.ndarray  # (B, TEMPLATE_SIDE, TEMPLATE_SIDE, P)


@dataclass(frozen=True)
class RegionLayout:
    """The widths of a backbone's features, and the whitening projection that compresses its patch features.

    The projection is fitted on the bundled photos, so an image's features do not depend on the rest of its index.
    """

    feature_width: int
    region_width: int
    patch_mean: np.ndarray
    patch_projection: np.ndarray  # (C, P)

    @classmethod
    def fit(cls, encoder: BackboneEncoder) -> Self:
        encoder = _enable_region_outputs(encoder)
        photos = [encoder.load_pixels(samples.load_photo(name))[None] for name in samples.PHOTO_NAMES]
        views = [*photos, *map(_shrink_on_grey, photos)]
        outputs = list(parallel_map(lambda pixels: _encode_view(encoder, pixels, WHOLE_SIDE), views))
        patches = [view.patches[view.is_valid] for view in outputs[: len(photos)]]
        patches += [_crop_map(view.patches, _TEMPLATE_WINDOW) for view in outputs[len(photos) :]]
        sample = np.vstack([rows.reshape(-1, rows.shape[-1]) for rows in patches])
        projection = compute_inverse_sqrt(compute_scatter_matrix(sample, sample.mean(0)), PATCH_SHRINKAGE)[:PATCH_WIDTH]
        widths = outputs[0].features.shape[-1], outputs[0].values.shape[-1]
        return cls(*widths, sample.mean(0), np.ascontiguousarray(projection.T, np.float32))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = deserialize_arrays(content)
        feature_width, region_width = arrays["widths"].tolist()
        return cls(feature_width, region_width, arrays["patch_mean"], arrays["patch_projection"])

    def to_bytes(self) -> bytes:
        widths = np.array([self.feature_width, self.region_width])
        return serialize_arrays(
            {"widths": widths, "patch_mean": self.patch_mean, "patch_projection": self.patch_projection}
        )

    def project_patches(self, patches: np.ndarray) -> np.ndarray:
        centred = patches.reshape(-1, len(self.patch_mean)) - self.patch_mean
        return l2_normalize(centred @ self.patch_projection).reshape(*patches.shape[:-1], -1)


class RegionEncoder:
    """An `ImageEncoder` for indexed images. Its features are the flattened `ImageRegions`."""

    def __init__(self, encoder: BackboneEncoder, layout: RegionLayout) -> None:
        self.layout, self.whole_encoder = layout, _enable_region_outputs(encoder)
        self.tile_encoder, spec = self.whole_encoder, self.whole_encoder.spec
        if spec.patch_size > 1:  # a convolutional network or a user's module keeps its size
            settings = DescriptorSettings(size=max(spec.patch_size, spec.size - spec.patch_size))
            self.tile_encoder = BackboneEncoder(spec.apply_settings(settings), encoder.runtime, encoder.weights)

    @property
    def device(self) -> str:
        return self.whole_encoder.device

    @property
    def fingerprint(self) -> str:
        return compute_cache_key("regions", self.whole_encoder.fingerprint, compute_checksum(self.layout.to_bytes()))

    def get_input_size(self, image_size: Size) -> Size:
        width, height = self.tile_encoder.get_input_size(image_size)
        return round(width * GRID_SIDE / TILE_SIDE), round(height * GRID_SIDE / TILE_SIDE)

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        height, width = pixels.shape[1:3]
        whole_pixels = _resize_images(pixels, self.whole_encoder.get_input_size((width, height)))
        whole = _encode_view(self.whole_encoder, whole_pixels, WHOLE_SIDE)
        tile_height, tile_width = (round(side * TILE_SIDE / GRID_SIDE) for side in (height, width))
        crops = (
            pixels[:, top : top + tile_height, left : left + tile_width]
            for top in (0, height - tile_height)
            for left in (0, width - tile_width)
        )
        tiles = [_encode_view(self.tile_encoder, np.ascontiguousarray(crop), TILE_SIDE) for crop in crops]

        max_logits = np.max([view.logits.max((1, 2), keepdims=True) for view in tiles], axis=0)
        weighted_values, weights = map(_join_tiles, zip(*(view.weigh_values(max_logits) for view in tiles)))
        regions = [
            _pool_windows(*whole.weigh_values(), _WHOLE_WINDOWS),
            _pool_windows(weighted_values, weights, _GRID_WINDOWS),
        ]
        whole_patches, *tile_patches = (
            self.layout.project_patches(view.patches) * view.is_valid[..., None] for view in (whole, *tiles)
        )
        patches = l2_normalize(_join_tiles(tile_patches)) + WHOLE_PATCH_WEIGHT * _resample_map(whole_patches, GRID_SIDE)
        pooled = np.stack([view.features for view in (whole, *tiles)], axis=1)
        return _flatten_features(ImageRegions(pooled, np.concatenate(regions, axis=1), l2_normalize(patches)))

    def split_features(self, features: np.ndarray) -> ImageRegions:
        shapes = (len(TILE_BOXES), self.layout.feature_width), (len(REGION_BOXES), self.layout.region_width)
        return ImageRegions(*_split_features(features, shapes, GRID_SIDE))


class RegionQueryEncoder:
    """An `ImageEncoder` for the queries of an index with regions. Its features are the flattened `QueryRegions`."""

    def __init__(self, region_encoder: RegionEncoder) -> None:
        self.layout, self.encoder = region_encoder.layout, region_encoder.whole_encoder
        self.device = region_encoder.device
        self.fingerprint = compute_cache_key("query", region_encoder.fingerprint)

    def get_input_size(self, image_size: Size) -> Size:
        return self.encoder.get_input_size(image_size)

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        views = [pixels, _shrink_on_grey(pixels)]
        whole, small = parallel_map(lambda view: _encode_view(self.encoder, view, WHOLE_SIDE), views)
        region = _pool_windows(*whole.weigh_values(), _WHOLE_WINDOWS[:1])
        region += _pool_windows(*small.weigh_values(), _TEMPLATE_WINDOW[None])
        template = self.layout.project_patches(_crop_map(small.patches, _TEMPLATE_WINDOW))
        return _flatten_features(QueryRegions(whole.features, l2_normalize(region[:, 0]), template))

    def split_features(self, features: np.ndarray) -> QueryRegions:
        shapes = (self.layout.feature_width,), (self.layout.region_width,)
        return QueryRegions(*_split_features(features, shapes, TEMPLATE_SIDE))


class _EncodedView(NamedTuple):
    """An `EncoderOutput` whose maps (B, side, side, C) are resampled to a fixed side."""

    features: np.ndarray
    patches: np.ndarray
    values: np.ndarray
    logits: np.ndarray

    @property
    def is_valid(self) -> np.ndarray:
        return self.logits[..., 0] > MASKED_LOGIT

    def weigh_values(self, max_logits: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the numerator and the denominator of each cell's term in the softmax pooling."""
        weights = np.exp(self.logits - (self.logits.max((1, 2), keepdims=True) if max_logits is None else max_logits))
        return (self.values.reshape(*weights.shape, -1) * weights[..., None]).reshape(self.values.shape), weights


def _enable_region_outputs(encoder: BackboneEncoder) -> BackboneEncoder:
    spec = replace(encoder.spec, patch_features="regions")
    return BackboneEncoder(spec, encoder.runtime, encoder.weights, encoder.module)


def _encode_view(encoder: BackboneEncoder, pixels: np.ndarray, side: int) -> _EncodedView:
    features, *maps = encoder.encode_images(pixels, with_patches=True)
    return _EncodedView(features, *(_resample_map(values, side) for values in maps if values is not None))


def _resample_map(values: np.ndarray, side: int) -> np.ndarray:
    if values.shape[1:3] == (side, side):
        return values
    rows, columns = ((2 * np.arange(side) + 1) * length // (2 * side) for length in values.shape[1:3])
    return values[:, rows[:, None], columns]


def _crop_map(values: np.ndarray, window: np.ndarray) -> np.ndarray:
    return values[:, window[1] : window[3], window[0] : window[2]]


def _join_tiles(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Return the tiles' maps on one grid, averaged where they overlap."""
    total = np.zeros((len(maps[0]), GRID_SIDE, GRID_SIDE, maps[0].shape[-1]), np.float32)
    counts = np.zeros((1, GRID_SIDE, GRID_SIDE, 1), np.float32)
    for window, values in zip(_TILES, maps):
        _crop_map(total, window)[:] += values
        _crop_map(counts, window)[:] += 1
    return total / counts


def _pool_windows(weighted_values: np.ndarray, weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the unit descriptors (B, windows, C), each head being a weighted mean over the window."""
    sums, totals = (
        np.stack([_crop_map(terms, window).sum((1, 2)) for window in windows], axis=1)
        for terms in (weighted_values, weights)
    )
    means = sums.reshape(*totals.shape, -1) / np.maximum(totals[..., None], 1e-30)
    return l2_normalize(means.reshape(sums.shape))


def _resize_images(pixels: np.ndarray, size: Size) -> np.ndarray:
    return np.stack([np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC)) for image in pixels])


def _shrink_on_grey(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[1:3]
    left, top, right, bottom = (_TEMPLATE_WINDOW * np.tile([width, height], 2) // WHOLE_SIDE).tolist()
    canvas = np.full_like(pixels, 128)
    canvas[:, top:bottom, left:right] = _resize_images(pixels, (right - left, bottom - top))
    return canvas


def _flatten_features(arrays: tuple[np.ndarray, ...]) -> EncoderOutput:
    return EncoderOutput(np.hstack([array.reshape(len(array), -1) for array in arrays], dtype=np.float32))


def _split_features(features: np.ndarray, shapes: tuple[tuple[int, ...], ...], patch_side: int) -> list[np.ndarray]:
    """Undo `_flatten_features`, for arrays of `shapes` that are followed by a patch map."""
    parts = np.split(features, np.cumsum([np.prod(shape) for shape in shapes]), axis=1)
    return [part.reshape(len(features), *shape) for part, shape in zip(parts, [*shapes, (patch_side, patch_side, -1)])]
