"""Encoders as part of a model artifact."""

import os
from collections.abc import Sequence
from dataclasses import replace

from afield.backbones.spec import BackboneSpec
from afield.common.hashing import compute_checksum
from afield.config.runtime import RuntimeSettings
from afield.inference.encoder import BackboneEncoder, BackboneSource
from afield.storage.model_artifact import JsonObject, ModelArtifact


def create_artifact(
    encoders: Sequence[BackboneEncoder], manifest: JsonObject, weights: dict[str, bytes]
) -> ModelArtifact:
    """Return an artifact of `manifest` and `weights`, with the specs and fine-tuned weights of `encoders`."""
    backbone_weights = {_get_role(index): encoder.weights for index, encoder in enumerate(encoders) if encoder.weights}
    specs = [encoder.spec.to_json() for encoder in encoders]
    return ModelArtifact(manifest | {"backbones": specs}, weights | backbone_weights)


def load_encoders(
    artifact: ModelArtifact, runtime: RuntimeSettings, backbone: BackboneSource | None = None
) -> list[BackboneEncoder]:
    """Return the artifact's encoders. `backbone` is the user's own module, or the new location of a local backbone."""
    encoders = []
    for index, fields in enumerate(artifact.manifest["backbones"]):
        spec, weights, module = BackboneSpec.from_json(fields), artifact.weights.get(_get_role(index)), None
        if spec.weights_checksum != (compute_checksum(weights) if weights else ""):
            raise ValueError("its backbone weights do not match their checksum")
        if not isinstance(backbone, str | os.PathLike):
            module = backbone if spec.library == "module" else None
        elif os.path.isabs(spec.name):
            spec = replace(spec, name=os.path.realpath(backbone))
        encoders.append(BackboneEncoder(spec, runtime, weights, module))
    return encoders


def _get_role(index: int) -> str:
    return f"backbone{index or ''}"
