from dataclasses import replace

import numpy as np
import pytest

from afield.algorithms.local_features import NO_MATCHES
from afield.data import samples
from afield.retrieval.hits import Hit
from afield.retrieval.reranking import Evidence, Verifier


def test_hit_is_verified_inside_its_box_and_rises(tmp_path, search_model):
    scene, query = samples.load_photo("bricks").resize((900, 600)), samples.load_photo("astronaut").resize((200, 200))
    scene.save(tmp_path / "empty.png")
    scene.paste(query, (580, 130))
    scene.save(tmp_path / "scene.png")
    hits = [
        Hit("query", rank, str(tmp_path / name), score, x1=590, y1=120, x2=770, y2=340)
        for rank, name, score in [(1, "empty.png", 0.5), (2, "missing.png", 0.49), (3, "scene.png", 0.48)]
    ]
    first, second, third = Verifier(search_model.encoder).rerank(query, None, hits)
    assert (first.path, first.rank, first.match) == (hits[2].path, 1, "verified")
    [unlikely] = Verifier(search_model.encoder).rerank(query, None, [replace(hits[2], match="no match")])
    assert unlikely.match == "likely"
    assert (second.match, third.inliers) == ("likely", None)
    query_points, hit_points = np.hsplit(np.array(first.points), 2)
    assert np.median(hit_points * scene.size - query_points * query.size, axis=0) == pytest.approx((580, 130), abs=2)


@pytest.mark.parametrize(
    ("patch_fraction", "median_fraction", "expected"),
    [(0.1, 0.02, "likely"), (0.3, 0.2, "no match"), (0.02, 0.0, "no match")],
    ids=["few patches, but far more than the other hits", "many patches for every hit", "chance level"],
)
def test_patch_evidence_is_relative_to_the_shortlist(patch_fraction, median_fraction, expected):
    evidence = Evidence(NO_MATCHES, bonus=0.0, patch_fraction=patch_fraction, colours_agree=False)
    assert evidence.promote_match("no match", median_fraction) == expected
