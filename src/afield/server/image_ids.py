"""Ids for image files. Requests name images by id, so no path from a request is ever opened."""

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable

from starlette.exceptions import HTTPException

from afield.server.schemas import ImageReference

MAX_CACHED_IDS = 500_000


def compute_image_id(path: str) -> str:
    """Hash an absolute path. The id is the same after a restart, so open pages and bookmarks keep working."""
    return hashlib.blake2b(os.fsencode(path), digest_size=10).hexdigest()


class ImageRegistry:
    """Resolves the ids of the files that `list_paths` yields. Recently issued ids need no listing."""

    def __init__(self, list_paths: Callable[[], Iterable[str]]) -> None:
        self._list_paths = list_paths
        self._paths: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    def register_path(self, absolute_path: str) -> str:
        """Return the id of a file that a response names."""
        image_id = compute_image_id(absolute_path)
        with self._lock:
            self._paths[image_id] = absolute_path
            self._paths.move_to_end(image_id)
            if len(self._paths) > MAX_CACHED_IDS:
                self._paths.popitem(last=False)
        return image_id

    def create_reference(self, path: str) -> ImageReference:
        """Return the id and name of a file that a response names."""
        return ImageReference(image=self.register_path(os.path.abspath(path)), name=os.path.basename(path))

    def resolve_ids(self, image_ids: Collection[str]) -> dict[str, str]:
        """Return the absolute path of each id, or raise a 404 error."""
        with self._lock:
            paths = {image_id: self._paths[image_id] for image_id in image_ids if image_id in self._paths}
        if not (missing_ids := set(image_ids) - paths.keys()):
            return paths
        for path in self._list_paths():
            if (image_id := compute_image_id(path)) in missing_ids:
                paths[self.register_path(path)] = path
                missing_ids.remove(image_id)
                if not missing_ids:
                    return paths
        raise HTTPException(404, "There is no such image.")

    def resolve_id(self, image_id: str) -> str:
        """Return the absolute path of one id, or raise a 404 error."""
        return self.resolve_ids([image_id])[image_id]
