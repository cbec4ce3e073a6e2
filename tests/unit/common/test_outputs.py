import pytest

from afield import AfieldError
from afield.common import outputs


def test_a_failed_write_leaves_the_previous_file(tmp_path):
    outputs.write_atomically(tmp_path / "file", b"previous")
    with pytest.raises(KeyboardInterrupt), outputs.replace_atomically(tmp_path / "file") as temporary_path:
        temporary_path.write_bytes(b"partial")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize("edited", [b"a,b\n", b"a,b,notes\n1,2,\n"], ids=["deleted row", "added column"])
def test_an_editable_file_is_replaced_only_while_unmodified(tmp_path, edited):
    path = tmp_path / "list.csv"
    for content in b"first\n", b"a,b\n1,2\n":
        outputs.write_editable_file(path, content)
    path.write_bytes(edited)
    with pytest.raises(AfieldError, match="not overwritten"):
        outputs.write_editable_file(path, b"third\n")
    assert path.read_bytes() == edited


def test_a_directory_of_another_kind_is_refused(tmp_path):
    (outputs.prepare_output_directory(tmp_path, "an export directory") / "model.onnx").touch()
    outputs.prepare_output_directory(tmp_path, "an export directory")
    with pytest.raises(AfieldError, match="not overwritten"):
        outputs.prepare_output_directory(tmp_path, "a demo directory")
