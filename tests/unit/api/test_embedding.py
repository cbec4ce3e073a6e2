import numpy as np
import pyarrow.parquet as pq
import pytest

import afield
from afield import AfieldError


def test_pyarrow_reads_the_parquet_file(tmp_path, sample_directory, search_model):
    for name in "cat", "coffee":  # afield's own file is replaced
        result = afield.embed(sample_directory / "catalogue" / name, search_model, output=tmp_path / "output.parquet")
    table = pq.read_table(tmp_path / "output.parquet")
    assert table["path"].to_pylist() == result.paths
    np.testing.assert_allclose(table["embedding"].to_pylist(), result.vectors)


@pytest.mark.parametrize("change", ["other writer", "truncated", "added column"])
def test_any_other_parquet_file_is_not_overwritten(tmp_path, sample_directory, search_model, change):
    path, images = tmp_path / "output.parquet", sample_directory / "catalogue/cat"
    afield.embed(images, search_model, output=path)
    table = pq.read_table(path)
    if change == "truncated":
        path.write_bytes(path.read_bytes()[:-100])
    else:
        is_extended = change == "added column"
        pq.write_table(
            table.append_column("note", table["path"]) if is_extended else table.replace_schema_metadata(), path
        )
    with pytest.raises(AfieldError, match="not overwritten"):
        afield.embed(images, search_model, output=path)
