"""The progress of a training run: loss history, weight averaging, weight selection and checkpoints."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import Tensor, nn

from afield.common.errors import AfieldError
from afield.common.progress import logger
from afield.storage import cache
from afield.training.method import Losses

AVERAGED_FRACTION = 0.2  # the time constant of the moving average, as a fraction of all steps

type Weights = dict[str, Tensor]


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    mean_losses: Losses = field(default_factory=dict)  # of the current round, accumulated on the device
    averaged_weights: Weights = field(default_factory=dict)
    best_weights: Weights = field(default_factory=dict)
    best_score: float = -math.inf
    best_step: int = 0


class TrainingState:
    """Everything that a checkpoint contains.

    Attributes:
        weights: References to the trainable parameters and the buffers of the module.
    """

    def __init__(self, module: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        self.weights = {
            name: tensor.detach()
            for name, tensor in module.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }
        self.optimiser, self.progress = optimiser, Progress()

    def record_step(self, losses: Losses, round_step_count: int) -> None:
        self.progress.step += 1
        for name, loss in losses.items():
            self.progress.mean_losses[name] = self.progress.mean_losses.get(name, 0) + loss.detach() / round_step_count

    def read_losses(self) -> dict[str, float]:
        """Wait for the device, and return the losses of the current round. Raise `AfieldError` if one diverged."""
        losses = {name: loss.item() for name, loss in self.progress.mean_losses.items()}
        for name, value in losses.items():
            if not math.isfinite(value):
                raise AfieldError(
                    f"Training diverged by step {self.progress.step}: {name} is {value}. Lower --learning-rate."
                )
        return losses

    def update_average(self, total_step_count: int) -> None:
        progress = self.progress
        current = {name: tensor for name, tensor in self.weights.items() if tensor.is_floating_point()}
        progress.averaged_weights = progress.averaged_weights or _clone_weights(current)
        rate = min(1.0, max(2 / (progress.step + 1), 1 / (AVERAGED_FRACTION * total_step_count)))
        for name, tensor in current.items():
            progress.averaged_weights[name].lerp_(tensor, rate)

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        current = _clone_weights(self.weights) if self.progress.averaged_weights else {}
        self._load_weights(self.progress.averaged_weights)
        yield
        self._load_weights(current)

    def record_round(self, metrics: dict[str, float]) -> dict[str, float]:
        """Keep the current weights if `metrics` are the best so far. Return the losses and metrics of the round."""
        progress = self.progress
        if metrics.get("held_out", math.nan) >= progress.best_score:
            progress.best_weights = _clone_weights(self.weights)
            progress.best_score, progress.best_step = metrics["held_out"], progress.step
        if figures := self.read_losses() | metrics:
            progress.history.append({"step": progress.step, **figures})
        progress.mean_losses = {}
        return figures

    def load_selected_weights(self) -> int:
        """Load the best weights, or else the averaged ones, and return their step."""
        self._load_weights(self.progress.best_weights or self.progress.averaged_weights)
        return self.progress.best_step if self.progress.best_weights else self.progress.step

    def save_checkpoint(self, name: str) -> None:
        content = io.BytesIO()
        checkpoint = {"progress": vars(self.progress), "weights": self.weights}
        torch.save(checkpoint | {"optimiser": self.optimiser.state_dict()}, content)
        cache.write_entry("training", name, content.getvalue())

    def load_checkpoint(self, name: str, accelerator: Accelerator) -> None:
        """Resume from the checkpoint, if it exists. Only the main process reads it, since hosts do not share caches."""
        entry = cache.read_entry("training", name) if accelerator.is_main_process else None
        [content] = broadcast_object_list([b"" if entry is None else entry.tobytes()])
        if content:
            checkpoint = torch.load(io.BytesIO(content), accelerator.device, weights_only=True)
            self._load_weights(checkpoint["weights"])
            self.optimiser.load_state_dict(checkpoint["optimiser"])
            self.progress = Progress(**checkpoint["progress"])
            logger.info("Resuming from step %d.", self.progress.step)

    def _load_weights(self, weights: Weights) -> None:
        for name, tensor in weights.items():
            self.weights[name].copy_(tensor)


def _clone_weights(weights: Weights) -> Weights:
    return {name: tensor.clone() for name, tensor in weights.items()}
