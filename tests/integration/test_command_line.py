import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest

import afield
from tests.support.backbones import BACKBONE, SMALL_BACKBONE_FLAGS
from tests.support.processes import AFIELD, run_afield

AUDITED_SCRIPT = """
import runpy, shlex, sys
def report_network_event(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("NETWORK", event, arguments, file=sys.__stderr__)
sys.addaudithook(report_network_event)
for line in sys.stdin.read().splitlines():
    sys.argv = ["afield", *shlex.split(line)]
    runpy.run_module("afield", run_name="__main__")
print("TORCH" * ("torch" in sys.modules), file=sys.stderr)
"""


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def run_audited(*command_lines, **options):
    """Run commands in one process, which reports network events and whether it imported torch."""
    process = subprocess.run(
        [sys.executable, "-c", AUDITED_SCRIPT],
        input="\n".join(command_lines),
        capture_output=True,
        text=True,
        **options,
    )
    assert process.returncode == 0, process.stderr
    return process


def test_no_command_opens_a_connection(tmp_path, index_file, vit_directory):
    """The demo's backbone is compiled under the audit. No variable that disables a library's telemetry is set."""
    disabling_variables = "CI", "NNCF_CI", "HF_HUB_OFFLINE", "ORT_DISABLE_TELEMETRY"
    environment = {name: value for name, value in os.environ.items() if name not in disabling_variables}
    flags = " ".join(SMALL_BACKBONE_FLAGS)
    process = run_audited(
        f"demo -o demo --backbone {shutil.copytree(vit_directory, tmp_path / 'backbone')}",
        "inspect demo/photos",
        f"fit demo/catalogue --target demo/photos --method osbp --steps 5 {flags} -o model --report fit.html",
        "predict model demo/photos --explain",
        "evaluate model demo/photos",
        "discover model demo/photos -o groups",
        f"tune demo/photos --steps 0 {flags} -o tuned",
        "index demo/photos --model tuned -o index",
        "search index demo/photos/cat/0.jpg --matches matches --expand -k 2",
        "evaluate index demo/photos --report search.html",
        "duplicates index",
        f"embed demo/catalogue {flags} -o output.parquet",
        "export demo/model -o export",
        cwd=tmp_path,
        env=environment,
    )
    assert "NETWORK" not in process.stderr
    assert "Compiling" in process.stderr and "does not compile" not in process.stderr
    assert "synthetic" in process.stdout and "afield fit catalogue/" in process.stdout
    assert (tmp_path / "matches/query-1-rank-2.jpg").exists()


def test_answering_does_not_import_torch(tmp_path, sample_directory, classifier_directory, index_file):
    image = tmp_path / "uncached.jpg"
    image.write_bytes((sample_directory / "photos/cat/0.jpg").read_bytes() + b"new content")
    process = run_audited(
        f"predict {classifier_directory} {image} --device cpu", f"search {index_file} {image} --verify --device cpu"
    )
    assert "TORCH" not in process.stderr
    assert f"{image},cat," in process.stdout


def test_fitting_on_a_compiled_backbone_does_not_import_torch(tmp_path, sample_directory, classifier_directory):
    options = " ".join(SMALL_BACKBONE_FLAGS)
    sources = f"{sample_directory}/catalogue --target {sample_directory}/photos"
    assert "TORCH" not in run_audited(f"fit {sources} {options} --seed 7 --device cpu -o {tmp_path}/model").stderr
    assert (tmp_path / "model/model.json").exists()


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "afield", "fit", "--help"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "--closed-set" in process.stdout
    assert " numpy\n" not in process.stderr


def test_columns_formats_and_paths(sample_directory, classifier_directory, index_file, invoke_cli, monkeypatch):
    monkeypatch.chdir(sample_directory)
    predict = "predict", classifier_directory, "photos/cat/0.jpg"
    [row] = parse_csv(invoke_cli(*predict))
    assert list(row) == ["path", "label", "confidence", "unknown_score", "nearest_class"]
    assert json.loads(invoke_cli(*predict, "--format", "jsonl"))["label"] == row["label"] == "cat"
    assert invoke_cli(*predict, "--format", "table").splitlines()[2].split()[1] == "cat"
    hits = parse_csv(invoke_cli("search", index_file, "photos/cat/0.jpg", "-k", 2, "--box", 0, 0, 9999, 9999))
    assert list(hits[0])[:6] == ["query", "rank", "path", "score", "inliers", "match"]
    assert (len(hits), hits[0]["path"]) == (2, "photos/cat/0.jpg")


def test_formulas_stay_text_and_round_trip(tmp_path, sample_directory, invoke_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, label in ("cat", "=1+1"), ("coffee", "<b>"):
        shutil.copytree(sample_directory / "catalogue" / name, f"source/{label}")
        shutil.copytree(sample_directory / "photos" / name, f"@photos/{label}")
    invoke_cli("fit", "source", "--closed-set", *SMALL_BACKBONE_FLAGS, "-o", "model")
    (tmp_path / "predictions.csv").write_text(text := invoke_cli("predict", "model", "@photos"))
    assert "'@photos/=1+1/0.jpg,'=1+1," in text
    assert afield.evaluate("model", "predictions.csv").recalls == {"<b>": 1, "=1+1": 1}
    invoke_cli("evaluate", "model", "@photos", "--report", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;" in page and "/<b>" not in page and page.count("<b>") == page.count("</b>")


@pytest.mark.parametrize("prefix", ["", "\ufeff", "[fit]\n", "[tune]\nsteps = 0\n[fit]\n"])
def test_flags_override_a_config_file(tmp_path, sample_directory, invoke_cli, prefix):
    config_file = tmp_path / "fit.toml"
    config_file.write_text(f'{prefix}backbone = "{BACKBONE}"\nsize = 96\nclosed-set = true\nseed = 3\n')
    invoke_cli("fit", sample_directory / "catalogue", "--config", config_file, "--seed", 4, "-o", tmp_path / "model")
    settings = afield.load(tmp_path / "model").record["settings"]
    assert (settings["size"], settings["closed_set"], settings["seed"]) == (96, True, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [("sede = 3", "sede"), ("[fit]\nsede = 3", "sede"), ("[fitt]\nseed = 3", "fitt"), ("seed = ", "line 1")],
)
def test_an_invalid_config_file_is_refused(tmp_path, sample_directory, text, message):
    (tmp_path / "fit.toml").write_text(text + "\n")
    arguments = "fit", sample_directory / "catalogue", *SMALL_BACKBONE_FLAGS, "--config", "fit.toml", "-o", "model"
    assert message in run_afield(*arguments, code=1, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("predict missing {sample}/photos", "missing is not an afield model"),
        ("predict {model} missing.jpg", "missing.jpg"),
        ("predict {index} {sample}/photos", "has no classes"),
        ("predict {model} {sample}/photos --device tpu", "device must be"),
        ("search {model} {sample}/photos", "is a model, not an index"),
        ("search missing {sample}/photos", "no index at missing"),
        ("search {index} {sample}/photos -k 0", "at least 1"),
        ("search {index} {sample}/photos/cat/0.jpg --box 9 9 1 1", "box"),
        ("index {sample}/photos -o {model}", "not overwritten"),
        ("tune {sample}/photos -o {model}", "not overwritten"),
        ("serve {model} --host 0.0.0.0", "--token"),
        ("fit {sample}/photos -o new --config missing.toml", "missing.toml"),
    ],
)
def test_errors_name_the_cause(tmp_path, sample_directory, classifier_directory, index_file, command_line, message):
    arguments = command_line.format(sample=sample_directory, model=classifier_directory, index=index_file).split()
    assert message in run_afield(*arguments, code=1, cwd=tmp_path).stderr


def test_a_closed_pipe_prints_no_error(sample_directory, index_file):
    command = [*AFIELD, "search", index_file, sample_directory / "photos", "-k", "42"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
