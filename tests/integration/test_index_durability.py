"""Real kills, a really full disk, really concurrent processes, and a real Ray cluster on loopback."""

import signal
import subprocess
import threading
import time

import numpy as np
import psutil
import pytest

import afield
from tests.support.backbones import SMALL_BACKBONE_FLAGS
from tests.support.images import write_image_tree
from tests.support.indexes import count_wrong_rows, mount_small_disk, write_tiny_images
from tests.support.processes import AFIELD, run_afield


@pytest.fixture(scope="module")
def files(tmp_path_factory, search_model):
    write_tiny_images(directory := tmp_path_factory.mktemp("files"), 2000)
    afield.embed(directory / "0/0.png", search_model)
    return directory


def start_writer(files, index):
    return subprocess.Popen(
        [*AFIELD, "index", files, "-o", index, *SMALL_BACKBONE_FLAGS], stderr=subprocess.PIPE, text=True
    )


def test_kills_leave_an_intact_index_and_the_same_command_continues(tmp_path, files):
    index, previous_count = tmp_path / "index", 0
    for delay, signal_number in zip(
        np.random.default_rng(0).uniform(0.5, 3.5, 4), [signal.SIGINT] + [signal.SIGKILL] * 3
    ):
        with start_writer(files, index) as writer:
            time.sleep(delay)
            writer.send_signal(signal_number)
            assert "Traceback" not in writer.communicate()[1]
        file_count, wrong_count = count_wrong_rows(index, files) if index.exists() else (0, 0)
        assert file_count >= previous_count and not wrong_count
        previous_count = file_count
    assert f"{2000 - previous_count:,} added" in run_afield("index", files, "-o", index, *SMALL_BACKBONE_FLAGS).stderr
    assert count_wrong_rows(index, files) == (2000, 0)


def test_two_writers_and_a_reader(tmp_path, files, search_model):
    (index := afield.Index(tmp_path / "index", search_model)).update(files / "0/5.png")
    writers = [start_writer(files, index.path) for _ in range(2)]
    while any(writer.poll() is None for writer in writers):
        assert index.search(files / "0/5.png", 3)[0].path == str(files / "0/5.png")
        time.sleep(0.05)
    messages = "".join(writer.communicate()[1] for writer in writers)
    assert "1,999 added" in messages and "2,000 unchanged" in messages
    assert count_wrong_rows(index.path, files) == (2000, 0)


@pytest.fixture
def small_disk(tmp_path):
    with mount_small_disk(tmp_path):
        yield tmp_path


def test_full_disk(small_disk, files, sample_directory, classifier):
    index, saved = small_disk / "index", classifier.save(small_disk / "model")
    run_afield("index", files / "0/0.png", "-o", index, *SMALL_BACKBONE_FLAGS)
    (small_disk / "filler").write_bytes(bytes(psutil.disk_usage(str(small_disk)).free - 200_000))
    assert "full" in run_afield("index", files, "-o", index, code=1).stderr
    assert (
        "No space left"
        in run_afield("fit", sample_directory / "photos", "-o", saved, *SMALL_BACKBONE_FLAGS, code=1).stderr
    )
    assert afield.load(saved).weights == classifier.weights
    assert count_wrong_rows(index, files)[1] == 0
    (small_disk / "filler").unlink()
    run_afield("index", files, "-o", index)
    assert count_wrong_rows(index, files) == (2000, 0)


def test_unmounted_drive_keeps_its_rows_although_its_mount_point_is_gone(tmp_path, search_model):
    (drive := write_image_tree(tmp_path / "photos", "1.png") / "drive").mkdir()
    with mount_small_disk(drive):
        write_image_tree(drive, "2.png")
        (index := afield.Index(tmp_path / "index", search_model)).update(tmp_path / "photos")
    drive.rmdir()
    assert (index.update().deleted, len(index)) == (0, 2)


def test_ray_gives_the_same_index_although_a_worker_dies(tmp_path, files, search_model):
    killed, commands, addresses = [], set(), set()

    def kill_worker():
        while not killed and writer.poll() is None:
            for child in psutil.Process(writer.pid).children(recursive=True):
                try:
                    commands.add(" ".join(child.cmdline()))
                    addresses.update(c.raddr.ip.removeprefix("::ffff:") for c in child.net_connections() if c.raddr)
                    if "MapWorker" in " ".join(child.cmdline()) and "submit" in " ".join(child.cmdline()):
                        child.kill()
                        return killed.append(child)
                except psutil.Error:
                    continue
            time.sleep(0.02)

    with subprocess.Popen(
        [*AFIELD, "index", files / "0", "-o", tmp_path / "index", "--ray", "local", *SMALL_BACKBONE_FLAGS]
    ) as writer:
        (killer := threading.Thread(target=kill_worker)).start()
        assert writer.wait(300) == 0
    killer.join()
    assert killed
    assert addresses <= {"127.0.0.1", "::1"}
    assert not any("dashboard.py" in command for command in commands)  # it would ask cloud metadata services
    assert count_wrong_rows(tmp_path / "index", files / "0") == (1000, 0)
    hits = afield.Index(tmp_path / "index").search(files / "0", 1)
    assert all(hit.score > 0.9995 for hit in hits)
