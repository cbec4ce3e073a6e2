import numpy as np
import pytest

from afield.common.vectors import l2_normalize
from afield.storage import vector_index
from afield.storage.collection_whitening import CollectionWhitening
from afield.storage.database import IndexDatabase
from afield.storage.vector_index import IMAGE_TABLE, REGION_TABLE, VectorIndex

BOXES = np.array([[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])


@pytest.mark.parametrize("min_rows_for_codes", [1000, 100_000])
def test_each_image_is_returned_once_with_the_box_of_its_best_vector(tmp_path, monkeypatch, min_rows_for_codes):
    """Three vectors an image do not divide a block of codes, so some images straddle two blocks."""
    monkeypatch.setattr(vector_index, "MIN_ROWS_FOR_CODES", min_rows_for_codes)
    database, generator = IndexDatabase(tmp_path / "index", create=True), np.random.default_rng(0)
    vectors = l2_normalize(2 + generator.normal(size=(3000, 3, 32))).astype(np.float32)
    images, regions = VectorIndex(database, IMAGE_TABLE), VectorIndex(database, REGION_TABLE, BOXES)
    for rows in np.split(np.arange(3000), [2000]):
        image_ids, digests = (rows + 1).tolist(), [generator.bytes(16) for _ in rows]
        images.add_vectors(image_ids, digests, vectors[rows, :1])
        regions.add_vectors(image_ids, digests, vectors[rows])
        regions.refit_statistics(is_final=True)
    assert bool(regions.get_snapshot().codes) == (min_rows_for_codes == 1000)

    targets = [(1, 0), (1365, 2), (2730, 1), (3000, 2)]
    queries = np.stack([vectors[image_id - 1, region] for image_id, region in targets])
    for (image_id, region), matches in zip(targets, regions.search_vectors(queries, 20), strict=True):
        assert (matches.image_ids[0], matches.boxes[0].tolist()) == (image_id, BOXES[region].tolist())
        assert (len(set(matches.image_ids)), matches.scores[0]) == (20, pytest.approx(1, abs=0.01))
    assert (regions.search_vectors(queries[1:2], 20, allowed_ids=np.arange(2, 3000, 2))[0].image_ids % 2 == 0).all()
    regions.delete_vectors([1365])
    assert 1365 not in regions.search_vectors(queries[1:2], 20)[0].image_ids


def test_whitening_attenuates_the_dominant_direction():
    sample = np.random.default_rng(0).normal(size=(5000, 200)) * np.r_[30, np.ones(199)] + 7
    whitening = CollectionWhitening.from_bytes(CollectionWhitening.fit(sample).to_bytes())
    whitened = whitening.transform(whitening.mean + np.eye(200)[0] + np.eye(200)[1])
    assert np.linalg.norm(whitened) == pytest.approx(1)
    assert whitened[0] < whitened[1] / 3
