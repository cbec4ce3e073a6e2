"""Synthetic features with a known answer."""

from typing import NamedTuple

import numpy as np

WIDTH, KNOWN_COUNT = 96, 8


class Domains(NamedTuple):
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    target_classes: np.ndarray

    @property
    def expected(self):
        """The target's labels, with -1 for a class that the source lacks."""
        return np.where(self.target_classes <= self.labels.max(), self.target_classes, -1)


def create_domains(target_sizes, shot_count=20, known_count=KNOWN_COUNT, shift=0.8, noise=0.6, width=WIDTH):
    """A source of the first `known_count` classes, and a shifted, noisier target with `target_sizes` rows of each."""
    generator = np.random.default_rng(0)
    centres, offset = generator.normal(size=(len(target_sizes), width)), shift * generator.normal(size=width)
    labels, classes = np.arange(known_count).repeat(shot_count), np.arange(len(target_sizes)).repeat(target_sizes)
    source = 1 + centres[labels] + 0.4 * generator.normal(size=(len(labels), width))
    target = 1 + offset + 0.7 * centres[classes] + noise * generator.normal(size=(len(classes), width))
    return Domains(np.float32(source), labels, np.float32(target), classes)
