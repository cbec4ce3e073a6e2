"""The one graph capture, with `torch.export`. OpenVINO and ONNX both convert its result."""

import contextlib
import hashlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from afield.inference.backends.base import CompilationError, InputSpec

_conversion_lock = threading.RLock()  # capture and conversion change process-wide state


def capture_module(module: nn.Module, input_specs: Sequence[InputSpec]) -> torch.export.ExportedProgram:
    examples = tuple(torch.tensor(spec.example) for spec in input_specs)
    dynamic_shapes = tuple(dict.fromkeys(spec.dynamic_axes, torch.export.Dim.DYNAMIC) for spec in input_specs)
    with wrap_conversion_errors(), torch.no_grad():
        return torch.export.export(module.eval(), examples, dynamic_shapes=dynamic_shapes)


def compute_program_checksum(program: torch.export.ExportedProgram) -> str:
    """Return a checksum of the operations, parameters and constants."""
    checksum = hashlib.sha256(program.graph_module.code.encode())
    for tensor in (*program.state_dict.values(), *program.constants.values()):
        checksum.update(tensor.detach().float().numpy().tobytes())
    return checksum.hexdigest()


@contextlib.contextmanager
def _discard_output() -> Iterator[None]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        yield


@contextlib.contextmanager
def wrap_conversion_errors() -> Iterator[None]:
    """Convert the converters' exceptions to `CompilationError`, and discard what they print.

    NNCF writes to standard output, which is for results. A failed OpenVINO conversion reconfigures the root logger.
    """
    for name in "torch.utils.cpp_extension", "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(name).setLevel(logging.ERROR)
    root = logging.getLogger()
    with _conversion_lock, warnings.catch_warnings(action="ignore"), _discard_output():
        level, filters, handlers = root.level, root.filters[:], root.handlers[:]
        try:
            yield
        except Exception as error:  # torch.export, OpenVINO, NNCF and ONNX each have their own exception types
            raise CompilationError(str(error.__cause__ or error).strip().partition("\n")[0]) from error
        finally:
            root.filters, root.handlers = filters, handlers
            root.setLevel(level)
