import os

import pytest

import afield
from afield.api.demo import write_demo_sample
from afield.inference.backends.openvino_runtime import OpenVinoRunner
from tests.support.backbones import SMALL_BACKBONE, save_timm_model, save_tiny_siglip
from tests.support.scenes import write_scenes

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests import onnxruntime themselves
if "PYTEST_XDIST_WORKER" in os.environ:  # idle OpenMP threads would spin on the other worker's core
    os.environ["OMP_WAIT_POLICY"] = "passive"


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """An empty cache. Set AFIELD_TEST_CACHE to a directory to reuse compiled networks between runs."""
    directory = tmp_path_factory.mktemp("cache")
    shared_by_workers = directory.parents[1 if "PYTEST_XDIST_WORKER" in os.environ else 0] / "compiled"
    compiled_directory = os.environ.get("AFIELD_TEST_CACHE", shared_by_workers)
    os.makedirs(compiled_directory, exist_ok=True)
    (directory / "afield-compiled").symlink_to(compiled_directory)
    os.environ["AFIELD_CACHE"] = str(directory)


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """The demo's `catalogue/` of five classes, and its `photos/` of those and two more."""
    directory = tmp_path_factory.mktemp("sample")
    write_demo_sample(directory)
    return directory


@pytest.fixture(scope="session")
def classifier_directory(sample_directory):
    directory = sample_directory / "model"
    afield.fit(sample_directory / "catalogue", target=sample_directory / "photos", output=directory, **SMALL_BACKBONE)
    return directory


@pytest.fixture(scope="session")
def classifier(classifier_directory):
    return afield.load(classifier_directory)


@pytest.fixture(scope="session")
def search_model():
    return afield.SearchModel.of(**SMALL_BACKBONE)


@pytest.fixture(scope="session")
def index_file(sample_directory, search_model):
    with afield.Index(sample_directory / "photos.index", search_model) as index:
        index.update(sample_directory / "photos")
    return index.path


@pytest.fixture(scope="session")
def vit_directory(tmp_path_factory):
    return save_timm_model(tmp_path_factory.mktemp("vit"), "vit_tiny_patch16_224", embed_dim=64, depth=3, num_heads=2)


@pytest.fixture(scope="session")
def siglip_directory(tmp_path_factory):
    return save_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def tiny_siglip(siglip_directory, monkeypatch):
    """A backbone name with random weights that afield treats as SigLIP, so that it has a text encoder."""
    for module_name in "afield.backbones.spec", "afield.inference.text_encoder":
        monkeypatch.setattr(f"{module_name}.SIGLIP", str(siglip_directory))
    return str(siglip_directory)


@pytest.fixture
def assert_compiled():
    """Assert that an encoder runs in OpenVINO, and has not fallen back to PyTorch."""

    def check(encoder):
        assert isinstance(encoder.load_runner(), OpenVinoRunner)

    return check


@pytest.fixture
def invoke_cli(capsys):
    """Run the command line in this process, which is faster than `run_afield`, and return its standard output."""
    from afield.cli import app

    def invoke(*arguments):
        capsys.readouterr()
        app.meta([str(argument) for argument in arguments], exit_on_error=False)
        return capsys.readouterr().out

    return invoke


@pytest.fixture(scope="session")
def scene_directory(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"))
