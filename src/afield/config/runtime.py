"""Device and precision settings. Resolving the device imports PyTorch only where a GPU may exist."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from typing import Literal, get_args

from afield.common.errors import AfieldError

Precision = Literal["auto", "float32"]


@dataclass(frozen=True, kw_only=True)
class RuntimeSettings:
    device: str = "auto"
    """auto, cpu, cuda (every GPU), cuda:N or mps."""
    precision: Precision = "auto"
    """auto is 8-bit on a CPU and half precision on a GPU."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise AfieldError(f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}.")
        if self.precision not in get_args(Precision):
            raise AfieldError(f"precision must be auto or float32, not {self.precision!r}.")

    def resolve_device(self) -> str:
        """Return `device`, with `auto` replaced by an available device."""
        if self.device == "cpu" or (self.device == "auto" and not _has_gpu_driver()):
            return "cpu"
        available = _list_gpus()
        if self.device in ("auto", "cuda") and "cuda" in available and "LOCAL_RANK" in os.environ:
            return f"cuda:{os.environ['LOCAL_RANK']}"
        if self.device == "auto":
            return available[0] if available else "cpu"
        if self.device not in available:
            raise AfieldError(f"The device {self.device} is not available to PyTorch. Use --device cpu.")
        return self.device


def is_main_process() -> bool:
    """Under `torchrun` or `accelerate launch`, only the process of rank 0 writes results."""
    return os.environ.get("RANK", "0") == "0"


def _list_gpus() -> list[str]:
    import torch

    if device_count := torch.cuda.device_count():
        return ["cuda", *(f"cuda:{index}" for index in range(device_count))]
    return ["mps"] if torch.backends.mps.is_available() else []


def _has_gpu_driver() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    drivers = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg", os.path.expandvars(r"%SystemRoot%\System32\nvcuda.dll")
    return any(map(os.path.exists, drivers))
