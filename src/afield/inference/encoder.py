"""Image encoders: from decoded pixels to pooled features and patch features."""

import copy
import os
import secrets
import threading
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from afield.backbones.registry import resolve_backbone
from afield.backbones.spec import BackboneSpec
from afield.common.hashing import compute_cache_key
from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.data import samples
from afield.data.decoding import Box, Size, decode_image
from afield.data.sources import ImageInput
from afield.inference.backends.base import CompilationError, InputSpec, ModuleSource, Runner, ValidationSamples
from afield.inference.backends.selection import create_runner

if TYPE_CHECKING:
    from torch import nn

    from afield.backbones.backbone import Backbone

CACHE_VERSION = 3  # increment when decoding, a network's definition or compilation changes
DRAWING_COUNT = 5
CPU_BATCH_PIXELS = 128 * 128  # on fewer, a convolutional network spends much of its time on reading its weights
EXAMPLE_IMAGE_SIZE = 400, 300  # not square, so that a capture does not assume equal sides

type BackboneSource = str | os.PathLike[str] | nn.Module


class EncoderOutput(NamedTuple):
    features: np.ndarray  # (B, D), float32
    patch_features: np.ndarray | None = None  # (B, h, w, C)
    pooling_values: np.ndarray | None = None  # (B, h, w, C), with spec.patch_features == "regions"
    pooling_logits: np.ndarray | None = None  # (B, h, w, heads), likewise


class ImageEncoder(Protocol):
    """What an `Embedder` composes. An implementation is thread-safe."""

    @property
    def fingerprint(self) -> str:
        """Identifies the weights, preprocessing and precision. Features are cached under it."""

    @property
    def device(self) -> str:
        """The resolved device."""

    def get_input_size(self, image_size: Size) -> Size:
        """Return the size to which an upright image of `image_size` is resized."""

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        """Encode uint8 `pixels` (B, H, W, 3)."""


class BackboneEncoder:
    """The `ImageEncoder` of one backbone. The network is loaded at its first use.

    Attributes:
        spec: The backbone, preprocessing and pooling.
        runtime: The device and precision.
        weights: The fine-tuned weights that `spec.weights_checksum` identifies.
        module: The user's own module, if `spec.library` is "module".
    """

    def __init__(
        self,
        spec: BackboneSpec,
        runtime: RuntimeSettings | None = None,
        weights: bytes | None = None,
        module: nn.Module | None = None,
    ) -> None:
        self.spec, self.runtime, self.weights = spec, runtime or RuntimeSettings(), weights
        self.module = copy.deepcopy(module)  # later changes to the user's instance must not reach cached features
        self._runner: Runner | None = None
        self._load_lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.spec, self.runtime, self.weights, self.module)

    @cached_property
    def device(self) -> str:
        return self.runtime.resolve_device()

    @cached_property
    def fingerprint(self) -> str:
        graph_checksum = self._compute_graph_checksum() if self.spec.library == "module" else ""
        device_type = self.device.partition(":")[0]
        return compute_cache_key(
            self.spec.cache_key, graph_checksum, device_type, self.runtime.precision, CACHE_VERSION
        )

    @property
    def cpu_batch_size(self) -> int:
        """The number of images to encode at once on a CPU. Above 1, the compiled network takes any number."""
        spec = self.spec
        can_batch = spec.shape == "square" and spec.patch_size == 1 and spec.library != "module"
        return max(1, CPU_BATCH_PIXELS // spec.size**2) if can_batch else 1

    def get_input_size(self, image_size: Size) -> Size:
        return self.spec.get_input_size(image_size)

    def load_pixels(self, image: ImageInput, box: Box | None = None) -> np.ndarray:
        """Return the image, or its `box`, as the uint8 (H, W, 3) input of this encoder."""
        return np.asarray(decode_image(image, self.get_input_size, box))

    def encode_images(self, pixels: np.ndarray, with_patches: bool = False) -> EncoderOutput:
        return EncoderOutput(*self.load_runner()(pixels, output_count=None if with_patches else 1))

    def encode_patches(self, pixels: np.ndarray) -> np.ndarray:
        """Return only the patch features (B, h, w, C)."""
        return self.load_runner()(pixels, output_count=2)[1]

    def load_runner(self) -> Runner:
        with self._load_lock:
            if self._runner is None:
                is_batched = self.cpu_batch_size > 1
                cache_key = f"{self.fingerprint} batched" if is_batched else self.fingerprint
                source = ModuleSource(self.spec.name, cache_key, self._build_module, self._load_samples)
                input_specs = [self.get_input_spec(is_batched)]
                self._runner = create_runner(source, input_specs, self.device, self.runtime.precision)
            return self._runner

    def get_input_spec(self, is_batched: bool = False) -> InputSpec:
        """Describe the pixels, for a batch of one image or, if `is_batched`, of any size."""
        width, height = self.get_input_size(EXAMPLE_IMAGE_SIZE)
        batch_axes = (0,) if is_batched else ()
        image_axes = () if self.spec.shape == "square" else (1, 2)
        return InputSpec(np.zeros((2 if is_batched else 1, height, width, 3), np.uint8), batch_axes + image_axes)

    def build_backbone(self) -> Backbone:
        """Return a new PyTorch module, for training or export."""
        from afield.backbones.backbone import Backbone

        return Backbone(self.spec, self.weights, self.module)

    def with_trained_weights(self, backbone: Backbone) -> Self:
        """Return the encoder of `backbone`, which `build_backbone` returned and training changed."""
        spec, weights = backbone.serialize_trained_weights()
        return type(self)(spec, self.runtime, weights, self.module)

    def _build_module(self) -> nn.Module:
        from afield.backbones.backbone import PixelBackbone

        return PixelBackbone(self.build_backbone())

    def _load_samples(self) -> ValidationSamples:
        photos, generator = [samples.load_photo(name) for name in samples.PHOTO_NAMES], np.random.default_rng(0)
        drawings = [samples.create_line_drawing(photo) for photo in photos[:DRAWING_COUNT]]
        views = [samples.create_random_view(photo, generator) for photo in photos * 3]
        views[-len(photos) :] = map(samples.create_line_drawing, views[-len(photos) :])
        groups = ([self.load_pixels(image)[None] for image in images] for images in (photos, drawings, views))
        return ValidationSamples(*groups)

    def _compute_graph_checksum(self) -> str:
        """A user's `forward` can change while its weights do not. Without a graph, cached features are not reused."""
        from afield.inference.backends.capture import capture_module, compute_program_checksum

        try:
            return compute_program_checksum(capture_module(self._build_module(), [self.get_input_spec()]))
        except CompilationError:
            return secrets.token_hex()


def create_encoder(
    backbone: BackboneSource, runtime: RuntimeSettings | None = None, descriptor: DescriptorSettings | None = None
) -> BackboneEncoder:
    """Return the encoder of a name, a directory or a PyTorch module, with the overrides in `descriptor`."""
    descriptor = descriptor or DescriptorSettings()
    if isinstance(backbone, str | os.PathLike):
        return BackboneEncoder(resolve_backbone(backbone).apply_settings(descriptor), runtime)
    from afield.backbones.adapters.user_module import create_module_spec

    return BackboneEncoder(create_module_spec(backbone).apply_settings(descriptor), runtime, module=backbone)
