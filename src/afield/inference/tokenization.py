"""Tokenization without loading a whole tokenizer, which for SigLIP 2's 256,000 tokens takes seconds.

Only the tokens that occur in a text, and the merges that produce them, can affect its tokenization. So a tokenizer
with only those gives the same ids.
"""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from afield.common.arrays import deserialize_arrays, serialize_arrays
from afield.common.hashing import compute_cache_key
from afield.data.files import FileSignature, read_file_signature
from afield.storage import cache

BYTE_TOKENS = [f"<0x{value:02X}>" for value in range(256)]  # they spell a character that has no token


class Vocabulary:
    """The content of a `tokenizer.json` whose tokens are substrings of the normalized text. It is thread-safe."""

    def __init__(self, content: bytes) -> None:
        arrays = deserialize_arrays(content)
        self._config, self._tokens = json.loads(arrays["json"].tobytes())
        self._merges = arrays["merges"]
        self._id_by_token = dict(zip(self._tokens, range(len(self._tokens))))
        self._max_token_length = max(map(len, self._tokens))
        added_tokens = [token["content"] for token in self._config["added_tokens"]]
        self._required_tokens = [*BYTE_TOKENS, *added_tokens, self._config["model"]["unk_token"]]
        self._normalizer = self._create_tokenizer([]).normalizer

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, with its special tokens and without padding or truncation."""
        tokenizer = self._create_tokenizer(texts)
        return [tokenizer.encode(text).ids for text in texts]

    def _create_tokenizer(self, texts: Sequence[str]) -> Tokenizer:
        tokens = self._id_by_token.keys() & self._required_tokens
        for text in texts:
            tokens.update(filter(self._id_by_token.__contains__, self._iterate_substrings(text)))
        vocabulary = {token: self._id_by_token[token] for token in tokens}
        is_used = np.zeros(len(self._tokens), bool)
        is_used[list(vocabulary.values())] = True
        candidates = self._merges[is_used[self._merges[:, 2]]]
        merges = [
            [self._tokens[left], self._tokens[right]] for left, right, _ in candidates[is_used[candidates].all(1)]
        ]
        model = self._config["model"] | {"vocab": vocabulary, "merges": merges}
        return Tokenizer.from_str(json.dumps(self._config | {"model": model}))

    def _iterate_substrings(self, text: str) -> Iterator[str]:
        text = self._normalizer.normalize_str(text) if self._normalizer else text
        for start in range(len(text)):
            for stop in range(start + 1, min(len(text), start + self._max_token_length) + 1):
                yield text[start:stop]


def load_vocabulary(path: Path) -> Vocabulary:
    """Return the vocabulary of a `tokenizer.json`. The last one is retained for later calls."""
    return _load_vocabulary(path, read_file_signature(str(path)))


@lru_cache(maxsize=1)
def _load_vocabulary(path: Path, signature: FileSignature) -> Vocabulary:
    name = f"{compute_cache_key('vocabulary', str(path), signature)}.entry"
    if (entry := cache.read_entry("backbones", name)) is not None:
        return Vocabulary(entry.tobytes())
    cache.write_entry("backbones", name, content := _convert_tokenizer_file(path))
    return Vocabulary(content)


def _convert_tokenizer_file(path: Path) -> bytes:
    """Return the configuration and the tokens by id as JSON, and each merge as the ids of its parts and its result."""
    config = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
    id_by_token, pairs = config["model"].pop("vocab"), config["model"].pop("merges", [])
    merges = [(id_by_token[left], id_by_token[right], id_by_token[left + right]) for left, right in pairs]
    text = json.dumps([config, sorted(id_by_token, key=id_by_token.__getitem__)], ensure_ascii=False)
    return serialize_arrays(
        {"json": np.frombuffer(text.encode(), np.uint8), "merges": np.array(merges, np.int32).reshape(-1, 3)}
    )
