"""What the sources of an update contain now, named as the index names them."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from afield.common.errors import AfieldError
from afield.common.paths import make_relative_path
from afield.config.reading import ReadOptions
from afield.data.decoding import compute_digest
from afield.data.files import is_directory, is_file
from afield.data.list_files import is_list_file
from afield.data.scanning import DirectoryScan, is_excluded, scan_directory
from afield.data.sources import ImageInput, ImageSource, iterate_parts, list_images
from afield.storage.catalog import IndexCatalog, Root, RootKind


@dataclass(frozen=True)
class Listing:
    """The images of one source.

    Attributes:
        path: The source's absolute path.
        kind: The kind of root that holds it.
        images: The images by their path relative to the source.
        is_complete: Whether indexed files that are not among `images` have been deleted.
        options: How the source was read.
        scan: The scan of a directory.
    """

    path: str
    kind: RootKind
    images: dict[str, ImageInput]
    is_complete: bool
    options: ReadOptions = field(default_factory=ReadOptions)
    scan: DirectoryScan = field(default_factory=DirectoryScan)


def resolve_indexed_path(path: str | os.PathLike[str], roots: Sequence[Root]) -> str:
    """Return `path` as an index with `roots` names it.

    Links that lead to a root are resolved. Links inside a root and links to files are not, because they are indexed
    under their own paths.
    """
    resolved, *components = Path(path).absolute().parts
    for component in components:
        is_inside_root = any(root.get_prefix(resolved) is not None for root in roots)
        resolved = os.path.join(resolved, component)
        if component == os.pardir or not (is_inside_root or os.path.isfile(resolved)):
            target = os.path.realpath(resolved)
            if os.path.isdir(target) or any(root.path == target for root in roots):
                resolved = target
    return resolved


def list_sources(source: ImageSource, options: ReadOptions, roots: Sequence[Root]) -> list[Listing]:
    """List the directories, list files, single files and images in memory of `source`."""
    listings: list[Listing] = []
    in_memory: dict[str, ImageInput] = {}
    files_by_directory: dict[str, dict[str, ImageInput]] = defaultdict(dict)
    for part in iterate_parts(source):
        if isinstance(part, str) and is_directory(part):
            listings.append(_list_directory(part, options, roots))
        elif isinstance(part, str) and is_list_file(part):
            listings.append(_list_entries(part, options, roots))
        else:
            for image in list_images(part, options):
                if isinstance(image, str):
                    directory, name = os.path.split(resolve_indexed_path(image, roots))
                    files_by_directory[directory][name] = image
                else:
                    in_memory[_name_image_in_memory(image)] = image
    listings += [Listing(directory, "files", images, False) for directory, images in files_by_directory.items()]
    return listings + ([Listing("", "names", in_memory, False)] if in_memory else [])


def list_roots(catalog: IndexCatalog, options: ReadOptions) -> list[Listing]:
    """List the index's own roots. Where single files were given, the other files of their directory stay out."""
    listings, roots = [], catalog.list_roots()
    for root in roots:
        if root.kind == "files" and is_directory(root.path):
            paths = {name: path for name in catalog.list_files(root) if is_file(path := root.get_file_path(name))}
            images: dict[str, ImageInput] = {
                name: path for name, path in paths.items() if not is_excluded(name, options.exclude, root.path)
            }
            listings.append(Listing(root.path, "files", images, is_complete=bool(paths)))
        elif root.kind != "names":
            path_column = options.path_column or catalog.get_path_column(root)
            listings += list_sources(root.path, replace(options, path_column=path_column), roots)
    return listings


def _list_directory(directory: str, options: ReadOptions, roots: Sequence[Root]) -> Listing:
    scan = scan_directory(directory, options.exclude)
    if not scan.images:
        raise AfieldError(
            f"There are no images in {directory}, so the index was not changed. Is the drive plugged in? "
            "To remove a directory from an index, use --remove."
        )
    prefix = os.path.join(directory, "")
    images: dict[str, ImageInput] = {name: prefix + name for name in scan.images}
    return Listing(resolve_indexed_path(directory, roots), "folder", images, True, options, scan)


def _list_entries(list_file: str, options: ReadOptions, roots: Sequence[Root]) -> Listing:
    list_path = resolve_indexed_path(list_file, roots)
    relative_directories: dict[str, str] = {}  # resolving a directory takes a system call for each component
    images: dict[str, ImageInput] = {}
    for image in list_images(list_file, options):
        if not isinstance(image, str):
            images[_name_image_in_memory(image)] = image
            continue
        directory, name = os.path.split(image)
        if directory not in relative_directories:
            resolved = resolve_indexed_path(directory, roots)
            relative_directories[directory] = make_relative_path(resolved, os.path.dirname(list_path))
        images[f"{relative_directories[directory]}/{name}".removeprefix("./")] = image
    return Listing(list_path, "list", images, True, options)


def _name_image_in_memory(image: ImageInput) -> str:
    return f"<image {compute_digest(image).hex()[:12]}>"
