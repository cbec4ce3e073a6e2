"""The adapter for a user's own module."""

import copy
import hashlib

from torch import Tensor, nn

from afield.backbones.adapters.base import IMAGENET_MEAN, IMAGENET_STD, Adapter, NetworkOutput, Preprocessing
from afield.backbones.spec import BackboneSpec, PatchFeatures

DEFAULT_PREPROCESSING = Preprocessing(224, IMAGENET_MEAN, IMAGENET_STD)


class UserModuleAdapter(Adapter):
    """Holds a copy of a module that returns features (B, D), a map (B, C, h, w) or tokens (B, N, D)."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(module).cpu()

    def read_preprocessing(self) -> Preprocessing:
        return DEFAULT_PREPROCESSING

    def forward(self, images: Tensor, patch_kind: PatchFeatures) -> NetworkOutput:
        features = self.model(images)
        feature_map = self.reshape_to_map(features[:, None] if features.dim() == 2 else features, images.shape[2:])
        return self.create_output(feature_map.mean((2, 3)), feature_map, feature_map, patch_kind)


def create_module_spec(module: nn.Module) -> BackboneSpec:
    checksum = hashlib.sha256(repr(module).encode())
    for tensor in module.state_dict().values():
        checksum.update(tensor.detach().cpu().float().numpy().tobytes())
    return BackboneSpec(type(module).__qualname__, "module", checksum.hexdigest()[:40], *DEFAULT_PREPROCESSING)
