"""The docs' `bash` and `python` examples run, and their links resolve. `sh` blocks are not run."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from afield.backbones.registry import BUILT_IN_BACKBONES
from afield.config.descriptor import DescriptorSettings
from tests.support.backbones import BACKBONE
from tests.support.parts import write_parts

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_examples(page):
    return re.findall(r"^```(bash|python)\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture
def small_default_backbones(monkeypatch):
    """Replace every default backbone, so that the examples download nothing."""
    monkeypatch.setitem(BUILT_IN_BACKBONES, "objects", (BACKBONE, DescriptorSettings(size=96)))
    monkeypatch.setattr("afield.classification.one_class.DINOV2_SMALL", BACKBONE)
    monkeypatch.setattr("afield.classification.one_class.DEFAULT_SIZE", 160)
    monkeypatch.setattr("afield.retrieval.tuning.pipeline.DINOV2_SMALL", BACKBONE)
    monkeypatch.setattr("afield.retrieval.tuning.pipeline.ALTERNATIVE_DEFAULTS", DescriptorSettings(size=96))


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, sample_directory, small_default_backbones, invoke_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "catalogue", "photos":
        shutil.copytree(sample_directory / name, name)
    shutil.copy(sample_directory / "catalogue/cat/0.jpg", "query.jpg")
    if page.name == "defects.md":
        write_parts(Path("good"), range(20))
        write_parts(Path("parts/good"), range(100, 110))
        write_parts(Path("parts/stain"), range(200, 205), "stain")
    input_names = set(os.listdir())
    for language, code in list_examples(page):
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            if line.startswith("afield "):
                invoke_cli(*shlex.split(line.partition(" > ")[0], comments=True)[1:])
            else:
                subprocess.run(line, shell=True, check=True)
    assert set(os.listdir()) > input_names  # every page's examples write an output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            assert heading in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]
