"""Text encoders, which map texts into the feature space of an image encoder."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from safetensors import safe_open

from afield.backbones.spec import SIGLIP
from afield.common.concurrency import parallel_map
from afield.common.hashing import compute_cache_key
from afield.common.progress import track_progress
from afield.common.vectors import l2_normalize
from afield.inference.backends.base import InputSpec, ModuleSource, Runner, ValidationSamples
from afield.inference.backends.selection import create_runner
from afield.inference.encoder import CACHE_VERSION, BackboneEncoder
from afield.storage.feature_cache import FeatureCache

if TYPE_CHECKING:
    from torch import nn

    from afield.inference.tokenization import Vocabulary

CLASS_PROMPT = "this is a photo of {}."
TOKEN_COUNT = 64  # SigLIP was trained on lower-case text padded to this length
EMBEDDING_TABLE_NAME = "text_model.embeddings.token_embedding.weight"
TYPICAL_TEXTS = [
    *map(CLASS_PROMPT.format, ["a cat", "oat milk", "leaf rust", "a scratch on steel", "a river from above"]),
    "two children play with a red ball on the beach",
]
ATYPICAL_TEXTS = ["ein rotes fahrrad vor einer mauer", "雪の中の犬", "x-200 b"]


class TextEncoder(Protocol):
    max_token_count: int

    def count_tokens(self, text: str) -> int:
        """Return the length of `text` before truncation to `max_token_count`."""

    def encode_texts(self, texts: Sequence[str], use_cache: bool = True) -> np.ndarray:
        """Return unit vectors (texts, D) in the space of the image encoder's features."""


class SiglipTextEncoder:
    max_token_count = TOKEN_COUNT

    def __init__(self, image_encoder: BackboneEncoder) -> None:
        self._spec, self._device = image_encoder.spec, image_encoder.device
        self._precision = image_encoder.runtime.precision
        self._fingerprint = compute_cache_key("text", self._spec.revision, self._device, self._precision, CACHE_VERSION)
        self._cache = FeatureCache(self._fingerprint)
        self._runner: Runner | None = None
        self._load_lock = threading.Lock()

    def count_tokens(self, text: str) -> int:
        return len(self._tokenize_texts([text])[0])

    def encode_texts(self, texts: Sequence[str], use_cache: bool = True) -> np.ndarray:
        vector_by_text = {}
        for text in texts if use_cache else ():
            if value := self._cache.get(text.encode(errors="replace")):
                vector_by_text[text] = np.frombuffer(value, np.float32)
        if new_texts := [text for text in dict.fromkeys(texts) if text not in vector_by_text]:
            runner = self._load_runner()
            vectors = parallel_map(lambda ids: runner(self._embed_tokens(ids))[0][0], self._tokenize_texts(new_texts))
            try:
                for vector, text in zip(track_progress(vectors, len(new_texts), "Encoding texts"), new_texts):
                    vector_by_text[text] = vector
                    if use_cache:
                        self._cache.put(text.encode(errors="replace"), vector.tobytes())
            finally:
                self._cache.flush()
        return l2_normalize(np.stack([vector_by_text[text] for text in texts]))

    @cached_property
    def _directory(self) -> Path:
        from afield.backbones.hub import fetch_backbone

        return fetch_backbone(self._spec.name, self._spec.revision, ["tokenizer.json"]).directory

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        from afield.inference.tokenization import load_vocabulary

        return load_vocabulary(self._directory / "tokenizer.json")

    def _tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        return self._vocabulary.tokenize_texts([text.encode(errors="replace").decode().lower() for text in texts])

    def _embed_tokens(self, token_ids: Sequence[int]) -> np.ndarray:
        """Return the embeddings (1, TOKEN_COUNT, D). Truncation keeps the end token, and the padding id is 0."""
        *token_ids, end_id = token_ids
        token_ids = [*token_ids[: TOKEN_COUNT - 1], end_id, *[0] * TOKEN_COUNT][:TOKEN_COUNT]
        with safe_open(self._directory / "model.safetensors", "numpy") as file:
            table = file.get_slice(EMBEDDING_TABLE_NAME)
            return np.stack([table[token_id : token_id + 1] for token_id in token_ids], axis=1)

    def _load_runner(self) -> Runner:
        with self._load_lock:
            if self._runner is None:
                name = f"the text encoder of {self._spec.name}"
                source = ModuleSource(name, self._fingerprint, self._build_module, self._load_samples)
                self._runner = create_runner(
                    source, [InputSpec(self._embed_tokens([0]))], self._device, self._precision
                )
            return self._runner

    def _build_module(self) -> nn.Module:
        from afield.backbones.siglip_text import SiglipTextTower

        return SiglipTextTower(self._directory)

    def _load_samples(self) -> ValidationSamples:
        typical, atypical = (
            list(map(self._embed_tokens, self._tokenize_texts(texts))) for texts in (TYPICAL_TEXTS, ATYPICAL_TEXTS)
        )
        return ValidationSamples(typical, atypical, calibration=[])


def create_text_encoder(image_encoder: BackboneEncoder) -> TextEncoder | None:
    """Return the text encoder that shares a feature space with `image_encoder`, or None if it has none."""
    spec = image_encoder.spec
    is_aligned = spec.name == SIGLIP and spec.pooling == "native" and not spec.weights_checksum
    return SiglipTextEncoder(image_encoder) if is_aligned else None
