"""Parallel work in threads, which needs no `__main__` guard and no shared memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager


def get_thread_count() -> int:
    """Return `AFIELD_THREADS` if it is a positive integer, else the number of usable cores."""
    configured = os.environ.get("AFIELD_THREADS", "")
    return (int(configured) if configured.isdecimal() else 0) or os.process_cpu_count() or 1


def parallel_map[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int = 0, buffer_size: int = 0
) -> Iterator[R]:
    """Apply `function` in order, with at most `buffer_size` pending results, so that memory is bounded."""
    if isinstance(items, Sized) and len(items) < 2:
        yield from map(function, items)
        return
    worker_count = worker_count or get_thread_count()
    pool = ThreadPoolExecutor(worker_count)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= (buffer_size or 4 * worker_count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, which avoids oversubscription inside `parallel_map`."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")
