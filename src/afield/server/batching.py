"""Requests that arrive while the backbone is busy go through it together, off the event loop."""

import asyncio
from collections.abc import Sequence

from afield.data.sources import ImageInput
from afield.inference.embedder import Embedder
from afield.inference.embeddings import Embedding, EmbeddingBatch

MAX_BATCH_SIZE = 32

type _Request = tuple[ImageInput, asyncio.Future[Embedding | Exception]]


class Batcher:
    """Embeds the images of concurrent requests. Their features never enter the cache."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._queue: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    async def embed_image(self, image: ImageInput) -> EmbeddingBatch:
        """Return a batch of one row, or raise `UnreadableImageError`."""
        future: asyncio.Future[Embedding | Exception] = asyncio.get_running_loop().create_future()
        self._queue.append((image, future))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._drain_queue())
        if isinstance(result := await future, Exception):
            raise result
        return EmbeddingBatch.from_embedding(result)

    async def _drain_queue(self) -> None:
        while self._queue:
            requests, self._queue = self._queue[:MAX_BATCH_SIZE], self._queue[MAX_BATCH_SIZE:]
            await asyncio.to_thread(self._embed_batch, requests)

    def _embed_batch(self, requests: Sequence[_Request]) -> None:
        """Resolve each future as soon as its own image is done."""
        images, futures = zip(*requests)
        try:
            for result, future in zip(self._embedder.stream_embeddings(images, use_cache=False), futures):
                _resolve_future(future, result)
        except Exception as error:  # the requests report it; nothing awaits this task
            for future in futures:
                _resolve_future(future, error)


def _resolve_future(future: asyncio.Future[Embedding | Exception], result: Embedding | Exception) -> None:
    def set_result() -> None:
        if not future.done():
            future.set_result(result)

    future.get_loop().call_soon_threadsafe(set_result)
