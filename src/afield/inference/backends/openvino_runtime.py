"""OpenVINO, imported with telemetry disabled, and its compiled models."""

import os
import sys
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from afield.common.concurrency import get_thread_count

# Importing OpenVINO or NNCF sends a usage event. Without this package, both use a stub that sends nothing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["NNCF_CI"] = "1"

import openvino as ov  # noqa: E402

CORE = ov.Core()
# The bindings initialize their NumPy support at its first use, and deadlock if two threads do so at once.
ov.Tensor(np.zeros(1, np.float32))


@dataclass(frozen=True)
class CompileSettings:
    arithmetic: Literal["f32", "bf16"] = "f32"  # always set, since OpenVINO's default depends on the CPU
    activation_group_size: int = 128  # channels that share a dynamic quantization scale

    def to_json(self) -> dict[str, str | int]:
        return asdict(self)

    def to_properties(self) -> dict[str, str | int]:
        return {
            "INFERENCE_PRECISION_HINT": self.arithmetic,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": self.activation_group_size,
            "NUM_STREAMS": get_thread_count(),  # one image a core is faster than splitting each image between cores
            "INFERENCE_NUM_THREADS": get_thread_count(),
            "ENABLE_CPU_PINNING": False,
        }


class OpenVinoRunner:
    """A compiled model with a pool of inference requests. `mapped_file` backs its weights, and must outlive it."""

    def __init__(self, compiled_model: Any, mapped_file: np.ndarray | None = None) -> None:
        self.compiled_model, self._mapped_file = compiled_model, mapped_file
        self._idle_requests: list[Any] = []

    def __call__(self, *inputs: np.ndarray, output_count: int | None = None) -> tuple[np.ndarray, ...]:
        try:
            request = self._idle_requests.pop()
        except IndexError:
            request = self.compiled_model.create_infer_request()
        results = tuple(output.copy() for output in request.infer(inputs, share_outputs=True).to_tuple()[:output_count])
        self._idle_requests.append(request)
        return results


def compile_graph(graph: Any, settings: CompileSettings) -> OpenVinoRunner:
    return OpenVinoRunner(CORE.compile_model(graph, "CPU", settings.to_properties()))


def get_cpu_name() -> str:
    return CORE.get_property("CPU", "FULL_DEVICE_NAME").strip()


def has_bfloat16() -> bool:
    return "BF16" in CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
