"""Directory trees for tests that list images without decoding them."""

import os

from afield.config.reading import LabelledReadOptions
from afield.data.sources import read_labelled


def write_files(root, *empty_files, contents=None):
    """Create `empty_files`, and the files in `contents` with their text or bytes."""
    for name, content in (dict.fromkeys(empty_files, b"") | (contents or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(content))
    return root


def get_labels_by_path(source, split="all", **options):
    """Read `source`, and return its labels by path relative to it or, for a table, to its directory."""
    labelled = read_labelled(source, None, LabelledReadOptions(**options), split=split)
    root = source if source.is_dir() or source.suffix == ".zip" else source.parent
    return {os.path.relpath(path, root): label for path, label in zip(labelled.images.items, labelled.labels)}
