"""Selection of the backend for a device."""

from collections.abc import Sequence

from afield.common.progress import logger
from afield.config.runtime import Precision
from afield.inference.backends.base import CompilationError, InferenceBackend, InputSpec, ModuleSource, Runner


def create_runner(source: ModuleSource, input_specs: Sequence[InputSpec], device: str, precision: Precision) -> Runner:
    """Compile with OpenVINO on a CPU. A GPU, or a module that fails to compile, uses PyTorch."""
    backend: InferenceBackend
    if device == "cpu":
        from afield.inference.backends.openvino_backend import OpenVinoBackend

        backend = OpenVinoBackend(precision)
        try:
            return backend.compile_module(source, input_specs)
        except CompilationError as error:
            logger.warning("%s does not compile (%s), so it runs in PyTorch, which is slower.", source.name, error)
    from afield.inference.backends.torch_backend import TorchBackend

    backend = TorchBackend(device, precision)
    return backend.compile_module(source, input_specs)
