"""Cached SIFT keypoints, and the limits of a valid geometric match."""

from afield.algorithms import local_features
from afield.algorithms.local_features import Keypoints
from afield.common.hashing import compute_cache_key
from afield.data.decoding import Box, decode_image, limit_long_side
from afield.data.sources import ImageInput
from afield.inference.encoder import CACHE_VERSION
from afield.storage.feature_cache import FeatureCache

MIN_INLIERS = 15
MIN_COVERAGE = 0.05  # a stamp or a logo covers less
KEYPOINT_SETTINGS = (
    local_features.IMAGE_SIDE,
    local_features.MAX_KEYPOINT_COUNT,
    local_features.MAX_DISTANCE_RATIO,
    local_features.MAX_REPROJECTION_ERROR,
    CACHE_VERSION,
)


class KeypointCache:
    """The keypoints of images, by content. Only those of files are cached, so an upload leaves no trace."""

    def __init__(self) -> None:
        self.cache = FeatureCache(compute_cache_key("keypoints", KEYPOINT_SETTINGS))

    def load_keypoints(self, image: ImageInput, digest: bytes, box: Box | None = None) -> Keypoints:
        key = digest + repr(box).encode()
        if content := self.cache.get(key):
            return Keypoints.from_bytes(content)
        keypoints = Keypoints.detect(decode_image(image, limit_long_side(local_features.IMAGE_SIDE), box))
        if isinstance(image, str):
            self.cache.put(key, keypoints.to_bytes())
        return keypoints
