"""`afield demo`: the main workflow on a synthetic sample made from the bundled photos."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from afield.classification.fitting import fit
from afield.common import outputs
from afield.common.progress import suppress_info_messages
from afield.data import drawing, samples
from afield.data.table_writer import write_rows
from afield.retrieval.index import Index

KNOWN = ["astronaut", "cat", "coffee", "retina", "rocket"]
NEW = ["coins", "tissue"]
CATALOGUE_VIEW_COUNT, PHOTO_VIEW_COUNT = 3, 6
NEXT_STEPS = """
Now with your own images (catalogue/ holds one directory for each class):

  afield inspect catalogue/
  afield fit catalogue/ --target photos/ -o model
  afield predict model photos/
  afield index photos/ -o photos.index
  afield search photos.index query.jpg
  afield serve model photos.index"""


def write_demo_sample(directory: Path) -> None:
    """Write clean views to `catalogue/CLASS/`, and degraded ones, with the `NEW` classes, to `photos/CLASS/`."""
    generator = np.random.default_rng(0)
    for name in KNOWN + NEW:
        photo = samples.load_photo(name)
        for index in range(CATALOGUE_VIEW_COUNT if name in KNOWN else 0):
            view = samples.create_random_view(photo, generator, 0.3)
            drawing.save_image(view, directory / "catalogue" / name / f"{index}.jpg")
        for index in range(PHOTO_VIEW_COUNT):
            view = samples.create_random_view(photo, generator, 1.4)
            blurred = view.filter(ImageFilter.GaussianBlur(generator.uniform(0, 1.5)))
            tinted = Image.blend(blurred, Image.new("RGB", view.size, "orange"), 0.12)
            drawing.save_image(tinted, directory / "photos" / name / f"{index}.jpg")


def run_demo(output: Path, backbone: str | None) -> None:
    directory = outputs.prepare_output_directory(output, "a demo folder")  # the description is a stored marker
    catalogue, photos, model_path, index_path = (
        directory / name for name in ("catalogue", "photos", "model", "photos.index")
    )
    print("This sample is synthetic: augmented views of a few photos. It shows the steps, and proves no accuracy.")
    write_demo_sample(directory)

    print(f"\n1. Fit on a catalogue of {len(KNOWN)} classes, and adapt to unlabelled photos.", flush=True)
    model = fit(catalogue, target=photos, backbone=backbone, output=model_path)

    print(f"\n2. Predict. The catalogue has no {' and no '.join(NEW)}.\n", flush=True)
    predictions = model.predict([photos / name / "0.jpg" for name in KNOWN + NEW])
    rows = [(prediction.path, prediction.label, prediction.unknown_score) for prediction in predictions]
    write_rows(["path", "label", "unknown_score"], rows, "table")

    print("\n3. Index the photos, and search them for a catalogue picture.\n", flush=True)
    query = str(catalogue / "coffee" / "0.jpg")
    index_path.unlink(missing_ok=True)  # a previous demo may have used another backbone
    with Index(index_path, backbone=backbone or "objects") as index, suppress_info_messages():
        index.update(photos)
        hits = index.search(query, PHOTO_VIEW_COUNT)
    write_rows(
        ["rank", "path", "score", "match"], [(hit.rank, hit.path, hit.score, hit.match) for hit in hits], "table"
    )

    cells = [(str(prediction.label), [prediction.path]) for prediction in predictions]
    cells += [("query", [query]), *((f"hit {hit.rank}: {hit.score:.2f}", [hit.path]) for hit in hits)]
    drawing.save_image(drawing.draw_contact_sheet(cells, len(predictions)), directory / "results.jpg")
    print(f"\nSee {directory / 'results.jpg'}, or run: afield serve {model_path} {index_path}\n{NEXT_STEPS}")
