"""Data augmentation as batched tensor operations on the training device.

Parameters are sampled on the host with NumPy, so a seed gives the same batch on every device.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from afield.nn.jigsaw import LUMA_WEIGHTS

RGB_TO_YIQ = np.array([LUMA_WEIGHTS, (0.596, -0.274, -0.322), (0.211, -0.523, 0.312)])
MAX_ASPECT_RATIO = 4 / 3  # of a crop, as in torchvision's RandomResizedCrop


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Random transforms of training images. The defaults are the identity.

    Attributes:
        min_area: The smallest fraction of the image that a crop keeps.
        flip: Mirror half of the images.
        rotate: Rotate each image by a random multiple of 90°.
        jitter: The largest relative change of brightness, contrast and saturation.
        hue: The largest hue rotation, in turns.
    """

    min_area: float = 1.0
    flip: bool = False
    rotate: bool = False
    jitter: float = 0.0
    hue: float = 0.0

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Augment square float images (B, 3, S, S) with values from 0 to 1."""
        if self.min_area < 1 or self.flip or self.rotate:
            images = warp_images(images, self._sample_geometry(len(images), rng))
        if self.jitter or self.hue:
            images = self._jitter_colours(images, rng)
        return images.contiguous(memory_format=torch.channels_last)

    def _sample_geometry(self, image_count: int, rng: np.random.Generator) -> np.ndarray:
        area = rng.uniform(self.min_area, 1, image_count)
        log_aspect = rng.uniform(-1, 1, image_count) * np.minimum(math.log(MAX_ASPECT_RATIO), -np.log(area))
        extent = np.sqrt(area[:, None] * np.exp(log_aspect[:, None] * [1, -1]))
        centre = (1 - extent) * rng.uniform(-1, 1, (image_count, 2))
        if self.flip:
            extent[:, 0] *= rng.choice([-1, 1], image_count)
        rotations = _create_rotations(math.pi / 2 * rng.integers(0, 4, image_count)) if self.rotate else np.eye(2)
        return np.dstack([extent[:, :, None] * rotations, centre])

    def _jitter_colours(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Apply brightness, contrast, saturation and hue as one affine map of each image's colours."""
        image_count = len(images)
        brightness, contrast, saturation = rng.uniform(1 - self.jitter, 1 + self.jitter, (3, image_count, 1, 1))
        hue_angles = 2 * math.pi * rng.uniform(-self.hue, self.hue, image_count)
        yiq_matrices = np.tile(np.eye(3), (image_count, 1, 1))
        yiq_matrices[:, 1:, 1:] = saturation * _create_rotations(hue_angles)
        matrices = np.linalg.inv(RGB_TO_YIQ) @ yiq_matrices @ RGB_TO_YIQ * brightness * contrast
        pixels = images.flatten(2)
        offsets = copy_to_device(brightness * (1 - contrast) * LUMA_WEIGHTS, images.device) @ pixels.mean(2, True)
        return torch.baddbmm(offsets, copy_to_device(matrices, images.device), pixels).clamp_(0, 1).view(images.shape)


def warp_images(images: Tensor, matrices: np.ndarray) -> Tensor:
    """Resample square images. The affine `matrices` (B, 2, 3) map output to input coordinates, both from -1 to 1."""
    size = images.shape[3]
    coordinates = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)[:, None]
    x_axis, y_axis, centre = copy_to_device(matrices, images.device)[:, None].unbind(3)
    grid = (coordinates * x_axis + centre)[:, None] + (coordinates * y_axis)[:, :, None]
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy `array` without waiting for the device. Floating-point values become float32."""
    tensor = torch.from_numpy(array)
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    # Only CUDA stages the source before it returns, so that the host may free it.
    return tensor.to(device, non_blocking=device.type == "cuda")


def _create_rotations(angles: np.ndarray) -> np.ndarray:
    cosine, sine = np.cos(angles), np.sin(angles)
    return np.stack([cosine, -sine, sine, cosine], axis=1).reshape(-1, 2, 2)
