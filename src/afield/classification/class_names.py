"""Text embeddings of class names."""

import re
from collections.abc import Sequence

import numpy as np

from afield.inference.encoder import BackboneEncoder
from afield.inference.text_encoder import CLASS_PROMPT, create_text_encoder

_NUMERIC_PREFIX = re.compile(r"^\d+[\s._-]+(?=[^\W\d])")


def convert_to_words(class_names: Sequence[str]) -> list[str]:
    """Convert `back_pack`, `Golden-Delicious` and `RedApple` to lower-case words.

    A numeric prefix, as in `003.apple`, is an index only if every class has one. Otherwise it is kept: `7-up`.
    """
    if all(map(_NUMERIC_PREFIX.match, class_names)):
        class_names = [_NUMERIC_PREFIX.sub("", name) for name in class_names]
    separator = r"(?<=[a-z])(?=[A-Z])|[\s_-]+|(?<!\d)\.|\.(?!\d)"  # a decimal point is not a separator
    return [" ".join(re.sub(separator, " ", name).lower().split()) for name in class_names]


def embed_class_names(encoder: BackboneEncoder, class_names: Sequence[str]) -> np.ndarray | None:
    """Return unit vectors in the space of `encoder`, or None if it has no text encoder or the names are not words."""
    texts = convert_to_words(class_names)
    if len({re.sub(r"[\W\d]", "", text) for text in texts}) <= len(texts) / 2:  # 0, 1, 2 or class_01, class_02
        return None
    text_encoder = create_text_encoder(encoder)
    return text_encoder.encode_texts([CLASS_PROMPT.format(text) for text in texts]) if text_encoder else None
