"""The one training loop. It owns the optimiser, precision, devices, progress and resuming.

The random choices of a step are seeded by its index, so a resumed run ends with the weights of an uninterrupted one.
"""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from torch import Tensor

from afield.common.hashing import compute_cache_key
from afield.common.progress import logger, track_progress
from afield.config.runtime import RuntimeSettings
from afield.config.training import Optimiser
from afield.storage import cache
from afield.training.method import Method, ParameterGroup
from afield.training.state import TrainingState

CHECKPOINT_VERSION = 2  # increment when the content of a checkpoint or the sampling of batches changes
CHECKPOINT_INTERVAL_SECONDS = 5.0
MAX_CHECKPOINT_OVERHEAD = 1 / 30  # of the training time: a slow save lengthens the interval

type Decay = Literal["none", "step", "cosine", "exponential"]

# The factor on the learning rate, as a function of the completed fraction of the steps.
DECAYS: dict[Decay, Callable[[float], float]] = {
    "none": lambda fraction: 1.0,
    "step": lambda fraction: 1.0 if fraction < 0.8 else 0.1,  # JiGen's
    "cosine": lambda fraction: min(1.0, 0.1 + 18 * fraction) * (1 + math.cos(math.pi * fraction)) / 2,  # 5% warm-up
    "exponential": lambda fraction: math.exp(-0.1 * math.floor(30 * fraction)),  # GeM's, over 30 epochs
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    batch_size: int  # summed over all processes
    learning_rate: float
    optimiser: Optimiser = "sgd"
    weight_decay: float = 5e-4
    decay: Decay = "none"
    rounds: int = 1  # `Method.prepare_round` runs before each round, and `Method.compute_metrics` after it
    average: bool = False  # evaluate and keep an exponential moving average of the weights
    seed: int = 0

    def iterate_steps(self, first_step: int) -> Iterator[tuple[int, range]]:
        """Yield the index and the step range of the round, once for each step from `first_step` on."""
        boundaries = np.unique(np.linspace(0, self.steps, self.rounds + 1).round().astype(int)).tolist()
        for round_index, (start, stop) in enumerate(pairwise(boundaries)):
            for _ in range(max(start, first_step), stop):
                yield round_index, range(start, stop)


@dataclass(frozen=True)
class TrainingResult:
    history: list[dict[str, float]]  # the step, mean losses and metrics of each round
    kept_step: int
    images_per_second: float  # including decoding and augmentation, excluding validation and checkpoints


def train_method[Batch](
    method: Method[Batch], schedule: Schedule, runtime: RuntimeSettings, data_key: object = None
) -> TrainingResult:
    """Train `method`, and leave it on the CPU with the selected weights.

    Args:
        method: The module to train.
        schedule: The steps and the optimiser.
        runtime: The device and precision.
        data_key: Identifies the data and the method. A run that has one writes checkpoints, and resumes from them.

    Raises:
        AfieldError: A loss is not finite.
    """
    with use_seed(schedule.seed), _limit_threads(method), _create_accelerator(runtime) as accelerator:
        key = compute_cache_key(data_key, schedule, runtime, accelerator.num_processes, CHECKPOINT_VERSION)
        return _Trainer(method, schedule, runtime, accelerator, f"{key}.pt" if data_key else None).run()


class _Trainer[Batch]:
    def __init__(
        self,
        method: Method[Batch],
        schedule: Schedule,
        runtime: RuntimeSettings,
        accelerator: Accelerator,
        checkpoint_name: str | None,
    ) -> None:
        self.method, self.schedule, self.accelerator = method, schedule, accelerator
        self.checkpoint_name, self.checkpoint_deadline = checkpoint_name, time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        method.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.state = TrainingState(method, _create_optimiser(method, schedule))
        self.parallel_method, self.optimiser = accelerator.prepare(method, self.state.optimiser)
        self.uses_bfloat16 = (
            accelerator.device.type == "cpu"
            and runtime.precision == "auto"
            and method.trains_backbone
            and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        )
        if checkpoint_name:
            self.state.load_checkpoint(checkpoint_name, accelerator)

    def run(self) -> TrainingResult:
        method, schedule, progress = self.method, self.schedule, self.state.progress
        if not progress.step:
            self._finish_round()
        step_count, training_seconds = schedule.steps - progress.step, 0.0
        method.train()
        for round_index, round_steps in track_progress(schedule.iterate_steps(progress.step), step_count, "Training"):
            if progress.step == round_steps.start:
                with self._use_evaluation_mode():
                    method.prepare_round(round_index, np.random.default_rng([schedule.seed, progress.step]))
            start_time = time.monotonic()
            self._run_step(len(round_steps))
            is_checkpoint_due = self.checkpoint_name is not None and time.monotonic() > self.checkpoint_deadline
            if is_checkpoint_due or progress.step == round_steps.stop:
                self.state.read_losses()
            training_seconds += time.monotonic() - start_time
            if progress.step == round_steps.stop:
                self._finish_round()
            if is_checkpoint_due:
                self._save_checkpoint()

        kept_step = self.state.load_selected_weights()
        with self._use_evaluation_mode():
            method.finalize(np.random.default_rng(schedule.seed))
        self.accelerator.wait_for_everyone()
        if self.checkpoint_name and self.accelerator.is_main_process:
            cache.delete_entry("training", self.checkpoint_name)
        self.accelerator.unwrap_model(self.parallel_method, keep_fp32_wrapper=False)
        method.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        images_per_second = step_count * schedule.batch_size / max(training_seconds, 1e-9)
        return TrainingResult(progress.history, kept_step, images_per_second)

    def _run_step(self, round_step_count: int) -> None:
        schedule, step, rank = self.schedule, self.state.progress.step, self.accelerator.process_index
        torch.manual_seed(zlib.crc32(f"{schedule.seed} {step} {rank}".encode()))
        learning_rate = schedule.learning_rate * DECAYS[schedule.decay](step / schedule.steps)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate * group["factor"]
        batch_size = max(2, schedule.batch_size // self.accelerator.num_processes)  # BatchNorm needs two rows
        batch = self.method.sample_batch(batch_size, np.random.default_rng([schedule.seed, step, rank]))
        with torch.autocast("cpu", torch.bfloat16, self.uses_bfloat16):  # accelerate handles other devices
            losses = self.parallel_method(batch)
        self.accelerator.backward(sum(losses.values()))
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.state.record_step(losses, round_step_count)
        if schedule.average:
            self.state.update_average(schedule.steps)

    def _finish_round(self) -> None:
        with self.state.use_averaged_weights(), self._use_evaluation_mode():
            figures = self.state.record_round(self.method.compute_metrics())
        if figures and self.method.trains_backbone:
            summary = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
            logger.info("step %d: %s", self.state.progress.step, summary)

    def _save_checkpoint(self) -> None:
        start_time = time.monotonic()
        if self.checkpoint_name and self.accelerator.is_main_process:
            self.state.save_checkpoint(self.checkpoint_name)
        interval = max(CHECKPOINT_INTERVAL_SECONDS, (time.monotonic() - start_time) / MAX_CHECKPOINT_OVERHEAD)
        self.checkpoint_deadline = time.monotonic() + interval

    @contextmanager
    def _use_evaluation_mode(self) -> Iterator[None]:
        self.method.eval()
        with torch.no_grad(), self.accelerator.autocast(), torch.autocast("cpu", torch.bfloat16, self.uses_bfloat16):
            yield
        self.method.train()


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch, and restore the caller's CPU random state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


@contextmanager
def _limit_threads[Batch](method: Method[Batch]) -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count if method.trains_backbone else 1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def _create_accelerator(runtime: RuntimeSettings) -> Iterator[Accelerator]:
    device, mixed_precision = runtime.resolve_device(), "no"
    if device.startswith("cuda"):
        torch.cuda.set_device(int(device.partition(":")[2] or 0))
        if runtime.precision == "auto":
            mixed_precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Broadcasting buffers would change the BatchNorm statistics between a source pass and its backward pass.
    options = DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True)
    try:
        yield Accelerator(cpu=device == "cpu", mixed_precision=mixed_precision, kwargs_handlers=[options])
    finally:
        # The state is global, the next run may use another device, and accelerate has no public way to reset it.
        AcceleratorState._reset_state(reset_partial_state=True)


def _create_optimiser[Batch](method: Method[Batch], schedule: Schedule) -> torch.optim.Optimizer:
    groups, assigned = [], set[Tensor]()
    for module, factor, weight_decay in [*method.get_parameter_groups(), ParameterGroup(method, 1.0)]:
        if parameters := [tensor for tensor in module.parameters() if tensor.requires_grad and tensor not in assigned]:
            weight_decay = schedule.weight_decay if weight_decay is None else weight_decay
            groups.append({"params": parameters, "factor": factor, "weight_decay": weight_decay})
            assigned.update(parameters)
    if schedule.optimiser == "sgd":
        return torch.optim.SGD(groups, schedule.learning_rate, momentum=0.9, nesterov=True, fused=True)
    optimiser_class = torch.optim.Adam if schedule.optimiser == "adam" else torch.optim.AdamW
    return optimiser_class(groups, schedule.learning_rate, fused=True)
