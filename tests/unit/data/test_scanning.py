import zipfile

import pytest

from afield import AfieldError
from afield.common.errors import UnreadableImageError
from afield.config.reading import ReadOptions
from afield.data.decoding import compute_digest, decode_image, get_file_signature
from afield.data.scanning import scan_directory
from afield.data.sources import read_images
from tests.support.pixels import PHOTO, compute_mean_difference, encode_image
from tests.support.trees import get_labels_by_path, write_files


def write_zip(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def test_system_files_are_ignored_and_unsupported_media_is_named(tmp_path, caplog):
    expected = ["a/1.JPG", "a/x, y z.jpeg", "b/犬.png", "recycled/1.jpg", "trash/1.jpg"]
    write_files(tmp_path, *expected, "a/._1.jpg", ".DS_Store", "a/Thumbs.db", "notes.txt")
    for name in "__MACOSX", "a/.ipynb_checkpoints", "a/@eaDir", "#recycle", "@Recycle", "$Recycle.Bin", ".Trash-1000":
        write_files(tmp_path, f"{name}/1.jpg")
    write_files(tmp_path, "a/scan.pdf", "b/raw.CR2", "b/clip.mov")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert read_images(tmp_path).items == [str(tmp_path / name) for name in expected]
    assert all(word in caplog.text for word in ("3 files", "scan.pdf", "raw.CR2", "clip.mov"))


def test_empty_directories_are_recorded(tmp_path):
    (write_files(tmp_path, "a/1.jpg") / "a/drive").mkdir()
    assert scan_directory(str(tmp_path)).empty_directories == ["a/drive"]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        *((glob, "134") for glob in ["thumbs", "thumbs/", "a/thumbs", "*/thumbs/*", "**/thumbs/**", "./photos/a/th*"]),
        ("*.png", "124"),
        ("a", "34"),
        ("4", "1234"),
        ("photos", "1234"),  # only what is below the root can match
    ],
)
@pytest.mark.parametrize("source", ["photos", "photos/list.txt", "photos.zip"])
def test_exclude(tmp_path, source, glob, expected):
    files = ["a/1.jpg", "a/thumbs/2.jpg", "b/3.png", "b/4.jpg"]
    write_files(tmp_path / "photos", *files, contents={"list.txt": "\n".join(files)})
    write_zip(tmp_path / "photos.zip", dict.fromkeys(files, ""))
    glob = glob.replace("photos", "photos.zip") if source == "photos.zip" else glob
    for exclude in glob, ["absent", glob]:
        paths = read_images(tmp_path / source, ReadOptions(exclude=exclude)).items
        assert "".join(path[-5] for path in paths) == expected


def test_a_zip_is_a_directory(tmp_path):
    content = encode_image(PHOTO, "PNG")
    members = {"set/cat/1.png": content, "set\\犬\\2.png": content, "__MACOSX/set/cat/._1.png": ""}
    archive = write_zip(tmp_path / "a.zip", members)
    assert get_labels_by_path(archive) == {"set/cat/1.png": "cat", "set/犬/2.png": "犬"}
    [path] = read_images(archive / "set/cat").items
    assert compute_mean_difference(decode_image(path), PHOTO) == 0
    assert compute_digest(path) == compute_digest(content)
    signature = get_file_signature(path)
    write_zip(archive, {"set/cat/1.png": content[:-1] + b"!", "padding": ""})
    assert get_file_signature(path) != signature


def test_a_table_inside_a_zip(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"1.jpg": "", "metadata.csv": "file_name,label\n1.jpg,cat\n"})
    assert get_labels_by_path(archive) == get_labels_by_path(archive / "metadata.csv") == {"1.jpg": "cat"}


def test_corrupt_zips_name_the_cause(tmp_path):
    archive = write_zip(tmp_path / "a.zip", {"1.png": "original"})
    archive.write_bytes(archive.read_bytes().replace(b"original", b"modified"))
    with pytest.raises(UnreadableImageError, match="CRC"):
        decode_image(read_images(archive).items[0])
    archive.write_bytes(archive.read_bytes()[:40])
    with pytest.raises(AfieldError, match="not a readable zip"):
        read_images(archive)
