"""Parameter types that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.data import table_writer

Model = Annotated[Path | None, Parameter(help="A model that `tune` or `fit` wrote.")]

FLATTEN = Parameter(name="*", consume_multiple=True)
Flag = Annotated[bool, Parameter(negative=())]
ImagePaths = Annotated[str, Parameter(help="Image files, directories or lists.", required=True)]
Output = Annotated[Path, Parameter(alias="-o")]
OptionalOutput = Annotated[Path | None, Parameter(alias="-o")]
Backbone = Annotated[str | None, Parameter(help="objects, places, fast, a timm or Hugging Face name, or a directory.")]
Format = Annotated[table_writer.Format | None, Parameter(help="By default a table on a terminal, and CSV in a pipe.")]
Strict = Annotated[Flag, Parameter(help="Fail on an unreadable image instead of skipping it.")]
Report = Annotated[Path | None, Parameter(help="Write a self-contained HTML report to this file.")]
Ray = Annotated[str | None, Parameter(help="Embed on the Ray cluster at this address; local starts one.")]
Expand = Annotated[Flag, Parameter(help="Search again with the query moved toward its best hits.")]
Verify = Annotated[Flag, Parameter(help="Re-rank the first 12 hits by matching local features.")]
Runtime = Annotated[RuntimeSettings, FLATTEN]
Descriptor = Annotated[DescriptorSettings, FLATTEN]
DEFAULT_RUNTIME = RuntimeSettings()
DEFAULT_DESCRIPTOR = DescriptorSettings()
