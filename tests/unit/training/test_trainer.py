import pytest
import torch

from afield import AfieldError
from afield.config.runtime import RuntimeSettings
from afield.training import trainer
from afield.training.method import Method

CPU = RuntimeSettings(device="cpu")


class ScalarRegression(Method):
    """Training moves the weight from 0 toward 3, and validation prefers 2."""

    trains_backbone = False

    def __init__(self, interrupted_step=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.interrupted_step, self.step_count, self.round_indices = interrupted_step, 0, []

    def prepare_round(self, round_index, rng):
        self.round_indices.append(round_index)

    def sample_batch(self, batch_size, rng):
        if self.step_count == self.interrupted_step:
            raise KeyboardInterrupt
        self.step_count += 1
        return torch.tensor(rng.normal(3))

    def forward(self, batch):
        return {"loss": (self.weight - batch).square().sum()}

    def compute_metrics(self):
        return {"held_out": -abs(self.weight.item() - 2)}


def test_averaging_and_selection_survive_an_interruption(monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(trainer, "MAX_CHECKPOINT_OVERHEAD", -1)
    schedule = trainer.Schedule(steps=60, batch_size=2, learning_rate=0.1, optimiser="adam", rounds=6, average=True)
    uninterrupted, resumed = ScalarRegression(), ScalarRegression()
    expected = trainer.train_method(uninterrupted, schedule, CPU, "key")
    with pytest.raises(KeyboardInterrupt):
        trainer.train_method(ScalarRegression(interrupted_step=35), schedule, CPU, "key")
    assert trainer.train_method(resumed, schedule, CPU, "key").history == expected.history
    assert (resumed.step_count, resumed.round_indices) == (25, [4, 5])
    assert resumed.weight.item() == uninterrupted.weight.item() == pytest.approx(2, abs=0.4)
    assert 0 < expected.kept_step < 60


def test_divergence_is_an_error():
    with pytest.raises(AfieldError, match="diverged by step 10"):
        trainer.train_method(
            ScalarRegression(), trainer.Schedule(steps=40, batch_size=2, learning_rate=1e9, rounds=4), CPU
        )
