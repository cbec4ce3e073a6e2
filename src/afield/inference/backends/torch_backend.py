"""The PyTorch backend, for GPUs and for modules that OpenVINO cannot compile."""

import copy
import queue
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from afield.config.runtime import Precision
from afield.inference.backends.base import InputSpec, ModuleSource


class TorchRunner:
    """Holds a replica of the module on each device. Each call takes the next idle one."""

    def __init__(self, module: nn.Module, devices: Sequence[str], uses_half_precision: bool) -> None:
        self.uses_half_precision = uses_half_precision
        self._idle_replicas: queue.SimpleQueue[tuple[torch.device, nn.Module]] = queue.SimpleQueue()
        for device in devices:
            replica = module if device == devices[-1] else copy.deepcopy(module)
            self._idle_replicas.put((torch.device(device), replica.to(device).eval()))

    @torch.inference_mode()
    def __call__(self, *inputs: np.ndarray, output_count: int | None = None) -> tuple[np.ndarray, ...]:
        device, module = self._idle_replicas.get()
        try:
            tensors = [torch.tensor(array, device=device) for array in inputs]
            with torch.autocast(device.type, torch.float16, enabled=self.uses_half_precision):
                outputs = _convert_outputs(module(*tensors), output_count)
            if self.uses_half_precision and not np.isfinite(outputs[0]).all():  # some backbones overflow float16
                outputs = _convert_outputs(module(*tensors), output_count)
            return outputs
        finally:
            self._idle_replicas.put((device, module))


@dataclass(frozen=True)
class TorchBackend:
    device: str
    precision: Precision

    def compile_module(self, source: ModuleSource, input_specs: Sequence[InputSpec]) -> TorchRunner:
        all_gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        uses_half_precision = self.precision == "auto" and self.device != "cpu" and source.load_samples is not None
        devices = all_gpus if self.device == "cuda" else [self.device]
        return TorchRunner(source.build_module(), devices, uses_half_precision)


def _convert_outputs(outputs: Tensor | tuple[Tensor, ...], output_count: int | None) -> tuple[np.ndarray, ...]:
    tensors = outputs[:output_count] if isinstance(outputs, tuple) else (outputs,)
    return tuple((tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy() for tensor in tensors)
