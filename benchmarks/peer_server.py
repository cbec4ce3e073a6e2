"""afield's routes as plain FastAPI routes on the peers' jobs, on a free port of loopback.

`python -m benchmarks.peer_server DIRECTORY RESNET_SIZE ROUTE...` prepares what the routes need, and serves.
"""

import csv
import io
import itertools
import socket
import sys
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from PIL import Image

from benchmarks import peers


def create_app(peer: peers.Peer, routes: list[str]) -> FastAPI:
    app, photos, labels, review = FastAPI(), itertools.cycle(peer.photos), {}, {}
    # Untimed, so the model's quality does not matter: each class is fitted on one image.
    files = list({file.parent: file for file in peer.source}.values())
    model = peers.fit_classifier(peer.embed_files(files), peers.parse_labels(files))
    index = peers.build_flat_index(peer.embed_files(peer.photos[:10]))
    if "search_text" in routes:
        peer.embed_texts(peers.QUERY_TEXTS[-1:])
    if "review" in routes:
        import skada  # noqa: F401
        import sklearn.cluster  # noqa: F401

    def encode_thumbnail(file: Any, side: int) -> Response:
        (image := Image.open(file).convert("RGB")).thumbnail((side, side))
        image.save(content := io.BytesIO(), "JPEG", quality=85)
        return Response(content.getvalue())

    @app.get("/api/contents")
    def get_contents() -> dict[str, int]:
        return {"images": index.ntotal}

    @app.get("/api/images/{id}")
    def get_image(id: str) -> Response:
        return encode_thumbnail(next(photos), 256)

    @app.post("/api/preview")
    async def create_preview(request: Request) -> Response:
        return encode_thumbnail(io.BytesIO(await request.body()), 1024)

    @app.get("/api/models/0/review")
    def analyse_images() -> dict[str, Any]:
        vectors = peer.embed_files(peer.photos)
        probabilities = model.predict_proba(vectors)
        review.update(
            vectors=vectors,
            groups=peers.cluster_uncertain(vectors, probabilities).tolist(),
            suggestions=peers.select_representatives(vectors).tolist(),
            classes=probabilities.argmax(1).tolist(),
            confidences=probabilities.max(1).tolist(),
        )
        return {"analysis": {"state": "done"}}

    @app.get("/api/models/0/review/images")
    def list_review_images() -> dict[str, list[Any]]:
        columns = {name: values for name, values in review.items() if name != "vectors"}
        return columns | {"names": [file.name for file in peer.photos]}

    @app.get("/api/models/0/groups")
    def get_groups() -> list[int]:
        return review["groups"]

    @app.patch("/api/models/0/labels")
    def edit_labels(edit: dict[str, dict[str, str]]) -> None:
        labels.update(edit["labels"])
        with open(peer.directory / "peer-labels.csv", "w", newline="") as file:
            csv.writer(file).writerows(labels.items())

    @app.post("/api/models/0/refit")
    def refit_model() -> None:
        peer.adapt_classifier(np.vstack([peer.embed_files(peer.source), review["vectors"]]))

    @app.post("/api/{route:path}")
    async def find_nearest(request: Request, text: str | None = None) -> list[int]:
        query = peer.embed_texts([text]) if text else peer.embed_files([io.BytesIO(await request.body())])
        return index.search(query, 10)[1][0].tolist()

    return app


def main() -> None:
    directory, resnet_size, *routes = sys.argv[1:]
    app = create_app(peers.Peer(directory, int(resnet_size)), routes)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Serving at http://127.0.0.1:{listener.getsockname()[1]}/", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
