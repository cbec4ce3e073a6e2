"""Resolution of a backbone's name to its spec."""

import os
from pathlib import Path

from afield.backbones.spec import SIGLIP, BackboneSpec
from afield.common.errors import AfieldError
from afield.config.descriptor import DescriptorSettings
from afield.storage import cache
from afield.storage.model_artifact import JsonObject

DINOV2_SMALL = "timm/vit_small_patch14_dinov2.lvd142m"
BUILT_IN_BACKBONES = {
    "objects": (SIGLIP, DescriptorSettings()),
    "fast": (SIGLIP, DescriptorSettings(size=128)),
    "places": (DINOV2_SMALL, DescriptorSettings(size=296, shape="area", pooling="gem")),
}


def resolve_backbone(backbone: str | os.PathLike[str]) -> BackboneSpec:
    """Return the spec of a built-in name, a hub name or a directory. Only the first call for each imports PyTorch."""
    name, settings = BUILT_IN_BACKBONES.get(os.fspath(backbone), (os.fspath(backbone), DescriptorSettings()))
    signatures = []
    if os.path.isdir(name):
        name = os.path.realpath(name)
        signatures = [
            (path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(name).iterdir())
        ]
    fields = cache.get_or_compute(("spec", name, signatures), lambda: _read_spec(name))
    return BackboneSpec.from_json(fields).apply_settings(settings)


def _read_spec(name: str) -> JsonObject:
    from afield.backbones.hub import fetch_backbone

    if "/" not in name and not os.path.isabs(name):
        name = _get_timm_hub_name(name)
    files = fetch_backbone(name)

    from afield.backbones.adapters.loading import load_adapter

    adapter = load_adapter(files, name)
    size, mean, std = adapter.read_preprocessing()
    return BackboneSpec(name, files.library, files.revision, size, mean, std, adapter.patch_size).to_json()


def _get_timm_hub_name(name: str) -> str:
    if "." in name:
        return f"timm/{name}"
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.hf_hub_id):
        choices = ", ".join(BUILT_IN_BACKBONES)
        raise AfieldError(f"{name!r} is not a backbone. Use {choices}, a timm or Hugging Face name, or a directory.")
    return config.hf_hub_id
