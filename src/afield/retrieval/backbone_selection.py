"""Selection between the built-in backbones from a sample of the images, without labels."""

import numpy as np

from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.config.runtime import RuntimeSettings
from afield.data.sources import UnlabelledImages
from afield.inference.embedder import Embedder
from afield.inference.embeddings import Embedding
from afield.inference.encoder import create_encoder
from afield.inference.text_encoder import CLASS_PROMPT, create_text_encoder
from afield.storage.cache import get_or_compute

SAMPLE_SIZE = 32
MIN_PLACE_FRACTION = 2 / 3  # `objects` serves a mixed collection better
PLACE_NAMES = [
    "a street", "a building", "a landscape", "a corridor", "a room", "a park", "a footpath", "a town from above",
]  # fmt: skip
OBJECT_NAMES = [
    "a product", "food", "fruit", "an animal", "a person", "a plant", "a vehicle", "a device", "a tool", "furniture",
    "clothing", "a document", "a drawing", "a painting", "a pattern", "an object close up",
]  # fmt: skip


def select_backbone(images: UnlabelledImages, runtime: RuntimeSettings) -> str:
    """Return "places" or "objects", by zero-shot classification of the sample with the text encoder of `objects`."""
    encoder = create_encoder("objects", runtime)
    sample = images.select(np.random.default_rng(0).permutation(len(images))[:SAMPLE_SIZE].tolist())
    results = Embedder(encoder).stream_embeddings(sample.items)
    features = [result.vector for result in results if isinstance(result, Embedding)]
    if not features or (text_encoder := create_text_encoder(encoder)) is None:
        return "objects"
    texts = [CLASS_PROMPT.format(name) for name in PLACE_NAMES + OBJECT_NAMES]
    prompts = get_or_compute((texts, encoder.fingerprint), lambda: text_encoder.encode_texts(texts).tolist())
    place_count = int(((np.stack(features) @ np.transpose(prompts)).argmax(1) < len(PLACE_NAMES)).sum())
    selected, other = (
        ("places", "objects") if place_count >= MIN_PLACE_FRACTION * len(features) else ("objects", "places")
    )
    reason = f"{place_count} of {format_count(len(features), 'sampled image')} show a place and not an object"
    logger.info("Chose the backbone %s: %s. `--backbone %s` overrides this.", selected, reason, other)
    return selected
