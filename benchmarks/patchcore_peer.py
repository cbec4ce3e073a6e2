"""anomalib's PatchCore with its defaults. It reads the paths as JSON from standard input, and prints scores and times.

It calls the PyTorch model directly, which spares the peer the time of Lightning, metrics and visualizations.
"""

import contextlib
import itertools
import json
import sys
import time

BATCH_SIZE = 8


def main() -> None:
    """Fit on the request's `train` images, and score its `test` images."""
    import torch
    from anomalib.data.utils import read_image
    from anomalib.models import Patchcore

    request, peer = json.load(sys.stdin), Patchcore()
    transform, model = peer.pre_processor.transform, peer.model

    def run_model(paths: list[str]) -> list:
        batches = itertools.batched(paths, BATCH_SIZE, strict=False)
        return [
            model(torch.stack([transform(read_image(path, as_tensor=True)) for path in batch])) for batch in batches
        ]

    with torch.no_grad(), contextlib.redirect_stdout(sys.stderr):
        start = time.perf_counter()
        model.train()
        run_model(request["train"])
        peer.fit()
        fitted = time.perf_counter()
        model.eval()
        scores = torch.cat([output.pred_score for output in run_model(request["test"])]).flatten().tolist()
    print(
        json.dumps({"scores": scores, "fit_seconds": fitted - start, "predict_seconds": time.perf_counter() - fitted})
    )


if __name__ == "__main__":
    main()
