import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import afield
from afield import AfieldError
from afield.data.decoding import compute_digest
from afield.retrieval.search import RankedImages
from tests.support.images import write_image_tree, write_random_image


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"verify": True}])
def test_evaluation_scores_what_search_returns(tmp_path, scene_directory, search_model, options):
    for instance in "012":
        shutil.copytree(scene_directory / instance, tmp_path / "subset" / instance)
    shutil.copy(scene_directory / "0/0.jpg", tmp_path / "subset/1/misfiled-copy.jpg")
    (index := afield.Index(tmp_path / "index", search_model)).update(tmp_path / "subset")
    for result in afield.evaluate(index, tmp_path / "subset", **options).queries:
        paths = [hit.path for hit in index.search(result.query, 19, **options) if hit.path != result.query]
        is_relevant = np.array([Path(path).parent == Path(result.query).parent for path in paths])
        assert result.top == list(zip(paths[:5], is_relevant))
        assert result.average_precision == pytest.approx((is_relevant.cumsum() / np.arange(1, 19))[is_relevant].mean())


@pytest.fixture
def fixed_ranking_index(tmp_path, search_model, monkeypatch):
    """An index whose ranking is q, a, b, c, d for every query. Its `boxes` records the queries' boxes."""
    files = [write_random_image(tmp_path / "set/jpg" / f"{name}.jpg") for name in "qabcd"]
    (index := afield.Index(tmp_path / "index", search_model)).update(tmp_path / "set/jpg")
    index.boxes = []
    image_ids = np.array([index.store.find_image_id(compute_digest(str(file))) for file in files])

    def rank_images(queries, box, *_, **__):
        index.boxes.append(box)
        return enumerate([RankedImages(image_ids, np.linspace(1, 0, 5), np.ones(5, bool))] * len(queries))

    monkeypatch.setattr(index.searcher, "rank_images", rank_images)
    return index


def test_oxford_protocol(tmp_path, fixed_ranking_index):
    for kind, text in {"query": "oxc1_q 1.0 2.0 20.5 12", "good": "q", "ok": "c", "junk": "a"}.items():
        (tmp_path / f"tower_1_{kind}.txt").write_text(text + "\n")
    assert afield.evaluate(fixed_ranking_index, tmp_path).map == pytest.approx(0.791667)  # ranks 0 and 2
    assert fixed_ranking_index.boxes == [(1, 2, 20.5, 12)]


def test_revisited_protocols(tmp_path, fixed_ranking_index):
    truth = {"bbx": np.array([0, 0, 9.0, 9]), "easy": [1], "hard": np.array([3]), "junk": [2]}
    (file := tmp_path / "gnd.pkl").write_bytes(pickle.dumps({"imlist": list("abcd"), "qimlist": ["q"], "gnd": [truth]}))
    maps = [
        afield.evaluate(fixed_ranking_index, file, protocol=protocol).map for protocol in ("easy", "medium", "hard")
    ]
    assert maps == pytest.approx([0.25, (0.25 + (1 / 2 + 2 / 3) / 2) / 2, 0.25])


def test_pickle_runs_no_code(tmp_path, fixed_ranking_index):
    class MaliciousObject:
        def __reduce__(self):
            return shutil.rmtree, (str(tmp_path / "set"),)

    (tmp_path / "gnd.pkl").write_bytes(pickle.dumps(MaliciousObject()))
    with pytest.raises(AfieldError, match="asks to run shutil"):
        afield.evaluate(fixed_ranking_index, tmp_path / "gnd.pkl")
    assert (tmp_path / "set").exists()


def test_relevant_files_from_a_csv(tmp_path, fixed_ranking_index):
    (tmp_path / "set/truth.csv").write_text("query,path\njpg/q.jpg,jpg/b.jpg\njpg/q.jpg,jpg/d.jpg\n")
    result = afield.evaluate(fixed_ranking_index, tmp_path / "set/truth.csv")
    assert (result.map, result.precision[5], result.recall) == (0.5, 0.4, {1: 0, 5: 1, 10: 1})


def test_labels_are_applied(tmp_path, fixed_ranking_index):
    queries = [tmp_path / f"set/jpg/{name}.jpg" for name in "qb"]
    assert afield.evaluate(fixed_ranking_index, queries, labels=["x", "x"]).map == (1 / 2 + 1) / 2


def test_layout_is_applied(tmp_path, search_model):
    photos = write_image_tree(tmp_path / "photos", *(f"{a}/{b}/1.png" for a in "ab" for b in "xyz"))
    (index := afield.Index(tmp_path / "index", search_model)).update(photos)
    precisions = [afield.evaluate(index, photos, layout=layout).precision[10] for layout in ("class", "domain/class")]
    assert precisions == pytest.approx([0.2, 0.1])
