"""A contact sheet of JiGen's training images, from the transforms and settings that training uses."""

from dataclasses import replace

import numpy as np
import torch

from afield.classification.encoders import create_fit_encoder
from afield.classification.recipes import resolve_jigen_recipe
from afield.common.outputs import PathLike
from afield.config.fit import FitSettings
from afield.data import drawing
from afield.data.sources import ImageSource, read_images
from afield.inference.embeddings import find_decodable
from afield.inference.encoder import BackboneSource
from afield.training.loading import ImageLoader, sample_rows

MAX_IMAGE_COUNT = 8
SHUFFLED_VIEW_COUNT = 5


def draw_puzzles(images: ImageSource, output: PathLike, backbone: BackboneSource | None, settings: FitSettings) -> None:
    """Write a row for each sampled image: one ordered view, then shuffled views."""
    drawing.validate_image_output(output)
    spec = create_fit_encoder(backbone, replace(settings, method="jigen")).spec
    inputs, rng = read_images(images, settings), np.random.default_rng(settings.seed)
    sample = inputs.select(sample_rows(len(inputs), min(MAX_IMAGE_COUNT, len(inputs)), rng))
    loader = ImageLoader(sample.select(find_decodable(sample, settings.strict).rows), spec)
    recipe = resolve_jigen_recipe(settings, spec, len(inputs), has_target=False)
    augment, puzzle = recipe.create_augmentation(), recipe.create_puzzle(settings, spec)
    strips = []
    for row in range(len(loader)):
        views = augment(loader.load_batch(np.full(1 + SHUFFLED_VIEW_COUNT, row), torch.device("cpu")), rng)
        ordered, _ = replace(puzzle, shuffled_share=0)(views[:1], rng)
        shuffled, indices = replace(puzzle, shuffled_share=1)(views[1:], rng)
        cells = (torch.cat([ordered, shuffled]).permute(0, 2, 3, 1) * 255).byte().numpy()
        strips.append((f"ordered, then permutations {', '.join(map(str, indices.tolist()))}", list(cells)))
    drawing.save_image(drawing.draw_contact_sheet(strips), output)
