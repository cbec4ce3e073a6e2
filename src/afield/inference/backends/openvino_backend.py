"""The CPU backend. Compiled networks are cached, so that later runs do not import PyTorch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from afield.common.concurrency import get_thread_count
from afield.common.hashing import compute_cache_key
from afield.config.runtime import Precision
from afield.inference.backends.base import InputSpec, ModuleSource
from afield.inference.backends.openvino_runtime import (
    CORE,
    CompileSettings,
    OpenVinoRunner,
    get_cpu_name,
    has_bfloat16,
    ov,
)
from afield.storage import cache

SETTINGS_BYTES = 128  # a cache entry is the exported model, followed by its settings as padded JSON
RETAINED_RUNNER_COUNT = 4  # an import takes a third of a second, and one job uses up to three networks


@dataclass(frozen=True)
class OpenVinoBackend:
    precision: Precision

    def compile_module(self, source: ModuleSource, input_specs: Sequence[InputSpec]) -> OpenVinoRunner:
        machine = ov.__version__, get_cpu_name(), has_bfloat16()
        name = f"{compute_cache_key(source.cache_key, self.precision, machine, CompileSettings())}.blob"
        with cache.lock_entry("compiled", name):
            identity = cache.get_entry_identity("compiled", name)
            if identity and (runner := _import_runner(name, identity, get_thread_count())):
                return runner
            from afield.inference.backends.conversion import convert_with_validation

            runner, settings = convert_with_validation(source, input_specs, self.precision)
            trailer = json.dumps(settings.to_json()).encode().ljust(SETTINGS_BYTES)
            cache.write_entry("compiled", name, runner.compiled_model.export_model().getvalue() + trailer)
            return runner


@lru_cache(maxsize=RETAINED_RUNNER_COUNT)
def _import_runner(name: str, *_cache_key: object) -> OpenVinoRunner | None:
    """Return None if the entry is corrupt or OpenVINO cannot import it. The weights stay in the mapped file."""
    if (entry := cache.read_entry("compiled", name)) is None:
        return None
    try:
        settings = CompileSettings(**json.loads(entry[-SETTINGS_BYTES:].tobytes()))
        blob = ov.Tensor(entry[:-SETTINGS_BYTES], shared_memory=True)
        return OpenVinoRunner(CORE.import_model(blob, "CPU", settings.to_properties()), entry)
    except RuntimeError, ValueError, TypeError:
        return None
