import numpy as np
from PIL import Image

from afield.data import samples
from afield.data.sources import UnlabelledImages
from afield.retrieval.tuning import reconstruction


def test_pairs_from_a_colmap_model(tmp_path):
    import pycolmap

    pycolmap.set_random_seed(0)
    model = pycolmap.synthesize_dataset(
        pycolmap.SyntheticDatasetOptions(num_rigs=1, num_frames_per_rig=5, num_points3D=60)
    )
    model.write(tmp_path)
    names = sorted(image.name for image in model.images.values())
    pairs = reconstruction.read_colmap_pairs(
        str(tmp_path), UnlabelledImages([f"photos/{name}" for name in [*names[:4], "other.jpg"]])
    )
    assert pairs.rows.tolist() and sorted(pairs.rows.tolist()) == np.column_stack(np.triu_indices(4, 1)).tolist()
    assert pairs.clusters == dict.fromkeys(range(4), 0)


def test_pairs_from_structure_from_motion():
    """A camera moves past three photos that stand at different depths."""
    views = []
    for step in range(6):
        view = Image.new("RGB", (640, 480))
        for name, size, (x, y), speed in (
            ("tissue", 900, (-250, -200), 25),
            ("astronaut", 260, (-20, 30), 50),
            ("coins", 240, (-30, 200), 85),
        ):
            view.paste(samples.load_photo(name).resize((size, size)), (x + speed * step, y + speed * (step % 2) // 2))
        views.append(view)
    pairs = reconstruction.reconstruct_pairs(
        UnlabelledImages([*views, samples.load_photo("rocket")]), np.random.default_rng(0).random((7, 4)), 6
    )
    assert len(pairs) >= 5 and 6 not in pairs.rows
