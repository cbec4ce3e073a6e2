import json

import pytest

import afield
from afield import AfieldError
from afield.common import outputs
from afield.storage import model_artifact


@pytest.mark.parametrize("writes", range(3))
def test_a_save_cut_short_leaves_the_earlier_model(tmp_path, classifier, monkeypatch, writes):
    classifier.save(tmp_path)
    newer, write, allowed = (
        model_artifact.ModelArtifact({"kind": "classifier", "backbones": []}, {"head": b"new", "examples": b"new"}),
        outputs.write_atomically,
        iter(range(writes)),
    )
    monkeypatch.setattr(outputs, "write_atomically", lambda *arguments: (next(allowed), write(*arguments)))
    with pytest.raises(StopIteration):
        model_artifact.save_artifact(newer, tmp_path)
    assert afield.load(tmp_path).weights == classifier.weights


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"afield_format": 99}, "Upgrade afield"),
        ({"weights": {"head": "../../secret"}}, "corrupt"),
        ({"backbones": 3}, "corrupt"),
    ],
)
def test_a_changed_manifest_is_named(tmp_path, classifier, change, message):
    manifest = classifier.save(tmp_path) / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(AfieldError, match=message):
        afield.load(tmp_path)


def test_damaged_weights_are_named(tmp_path, classifier):
    [head] = classifier.save(tmp_path).glob("head-*")
    head.write_bytes(head.read_bytes()[:-1] + b"x")
    with pytest.raises(AfieldError, match=head.name):
        afield.load(tmp_path)
