"""Real servers on free ports: as a process, or in a thread of this one, which starts much faster."""

import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import psutil

from tests.support.processes import AFIELD


@contextmanager
def start_server(*arguments: object, program: list[str] | None = None) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    """Run `afield serve`, or another `program` that prints its address in the same way."""
    program = program or [*AFIELD, "serve", "--port", "0"]
    with subprocess.Popen([*program, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line for line in process.stderr if line.startswith("Serving at")).split()[2]
            threading.Thread(target=process.stderr.read, daemon=True).start()  # a full pipe would block the server
            with httpx.Client(base_url=address, timeout=600, trust_env=False) as client:
                yield client, psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def serve_in_thread(*paths, images=None, token=None, upload_limits=None, exclude=()) -> Iterator[httpx.Client]:
    """Serve `paths` on loopback. The client's `state` attribute is the `ServerState`."""
    import uvicorn

    from afield.config.reading import ReadOptions
    from afield.config.runtime import RuntimeSettings
    from afield.server.app import create_app
    from afield.server.state import ServerState

    state = ServerState(paths, images, RuntimeSettings(), ReadOptions(exclude=exclude))
    config = uvicorn.Config(create_app(state, token, upload_limits), log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=600, trust_env=False) as client:
                client.state = state
                yield client
        finally:
            server.should_exit = True
            thread.join()
