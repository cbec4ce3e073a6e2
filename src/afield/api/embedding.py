"""`embed`: unit descriptors, in memory or as a Parquet file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from afield.classification.classifier import Classifier
from afield.common import outputs
from afield.config.reading import ReadOptions
from afield.config.runtime import Precision, RuntimeSettings
from afield.data.sources import ImageSource, read_images
from afield.inference.embeddings import collect_embeddings
from afield.inference.encoder import BackboneSource
from afield.retrieval.search_model import Embeddings, SearchModel, resolve_search_model

BACKBONE_METADATA_KEY = "afield"
COLUMN_NAMES = ["path", "embedding"]
ROW_GROUP_SIZE = 16384


def embed(
    images: ImageSource,
    model: SearchModel | Classifier | outputs.PathLike | None = None,
    backbone: BackboneSource | None = None,
    *,
    output: outputs.PathLike | None = None,
    ray: str | None = None,
    strict: bool = False,
    path_column: str | None = None,
    exclude: Sequence[str] = (),
    device: str = "auto",
    precision: Precision = "auto",
    **descriptor: Any,
) -> Embeddings:
    """Compute a unit descriptor for each readable image.

    Args:
        images: Files, directories, lists or images in memory.
        model: A model or its directory. It excludes `backbone` and `descriptor`.
        backbone: A backbone name, directory or PyTorch module. The default is `objects`.
        output: A Parquet file to write, with the columns `path` and `embedding`.
        ray: The address of a Ray cluster, or "local".
        strict: Raise on an unreadable image instead of skipping it.
        path_column: The column of a list that holds the paths.
        exclude: Glob patterns of files and directories to skip.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto or float32.
        **descriptor: Fields of `DescriptorSettings`.

    Raises:
        AfieldError: If no image is readable, or if `output` is a file that `embed` did not write.
    """
    if output is not None:
        outputs.validate_output_file(output, "a descriptor file that afield wrote", _is_descriptor_file)
    inputs = read_images(images, ReadOptions(path_column=path_column, exclude=exclude))
    runtime = RuntimeSettings(device=device, precision=precision)
    search_model = resolve_search_model(model, backbone, runtime, **descriptor)
    batch = collect_embeddings(inputs, search_model.stream_embeddings(inputs.items, ray), strict)
    paths = [inputs.get_name(row) for row in batch.rows]
    result = Embeddings(paths, search_model.compute_descriptors(batch.features), batch.skipped)
    if output is not None:
        _write_parquet(result, Path(output), os.path.basename(search_model.encoder.spec.name))
    return result


def _write_parquet(result: Embeddings, path: Path, backbone_name: str) -> None:
    from arro3.core import Array, DataType, Table, fixed_size_list_array
    from arro3.io import write_parquet

    names = Array([os.fsencode(name).decode(errors="backslashreplace") for name in result.paths], DataType.string())
    vectors = fixed_size_list_array(Array.from_numpy(result.vectors.ravel()), result.vectors.shape[1])
    table = Table.from_arrays([names, vectors], names=COLUMN_NAMES, metadata={BACKBONE_METADATA_KEY: backbone_name})
    with outputs.replace_atomically(path) as temporary_path:
        write_parquet(table, temporary_path, dictionary_enabled=False, max_row_group_size=ROW_GROUP_SIZE)


def _is_descriptor_file(path: Path) -> bool:
    from arro3.io import read_parquet

    try:
        schema = read_parquet(path).schema
    except Exception:  # arro3 has no exception type of its own for a truncated or foreign file
        return False
    return BACKBONE_METADATA_KEY in schema.metadata_str and schema.names == COLUMN_NAMES
