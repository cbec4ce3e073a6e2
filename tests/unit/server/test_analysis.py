import os
from types import SimpleNamespace

import pytest

from afield import AfieldError
from afield.server import analysis
from tests.support.images import write_random_image


@pytest.fixture
def paths(tmp_path):
    return [str(write_random_image(tmp_path / f"{index}.png")) for index in range(9)]


def test_only_changed_files_are_predicted_in_doubling_chunks(paths, classifier, monkeypatch, tmp_path):
    calls = []  # the chunk's size, and the number of predictions that had been published before it

    def embed_images(images):
        calls.append((len(images), len(subject.table.predictions)))
        return classifier.embedder.embed_images(images)

    monkeypatch.setattr(analysis, "FIRST_CHUNK_SIZE", 2)
    embedder = SimpleNamespace(embed_images=embed_images)
    subject = analysis.Analysis(SimpleNamespace(embedder=embedder, predict_embeddings=classifier.predict_embeddings))
    assert list(subject.update_predictions(paths)) == paths
    assert calls == [(2, 0), (2, 2), (4, 4), (1, 8)]

    calls.clear()
    (tmp_path / "3.png").write_text("no longer an image")
    os.remove(paths[5])
    for _ in range(2):
        assert list(subject.update_predictions(paths)) == [*paths[:3], paths[4], *paths[6:]]
    assert calls == [(1, 9)]


def test_a_failing_model_is_not_mistaken_for_unreadable_files(paths):
    def embed_images(_):
        raise AfieldError("The backbone is missing.")

    subject = analysis.Analysis(SimpleNamespace(embedder=SimpleNamespace(embed_images=embed_images)))
    for _ in range(2):
        with pytest.raises(AfieldError, match="backbone"):
            subject.update_predictions(paths)
