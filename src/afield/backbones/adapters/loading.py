"""Selection of the adapter for a backbone's files. Only the library in use is imported."""

from afield.backbones.adapters.base import Adapter
from afield.backbones.hub import BackboneFiles
from afield.common.errors import AfieldError


def load_adapter(files: BackboneFiles, name: str, size: int | None = None, keeps_registers: bool = False) -> Adapter:
    try:
        if files.library == "timm":
            from afield.backbones.adapters.timm_models import load_timm_adapter

            return load_timm_adapter(files.directory, size)
        from afield.backbones.adapters.transformers_models import load_transformers_adapter

        return load_transformers_adapter(files.directory, keeps_registers)
    except Exception as error:  # each library has its own exception types
        raise AfieldError(f"{name} cannot be used as a backbone: {error}") from error
