import numpy as np
import pytest
from PIL import Image

from afield.config.descriptor import DescriptorSettings
from afield.config.runtime import RuntimeSettings
from afield.data.sources import UnlabelledImages, read_images
from afield.inference import embedder
from afield.inference.embedder import Embedder
from afield.inference.encoder import EncoderOutput, create_encoder
from tests.support.backbones import save_timm_model


class MeanColourEncoder:
    """Its features are the mean colour and the input width."""

    def __init__(self, size, device="cpu"):
        self.size, self.device, self.fingerprint, self.batch_sizes = size, device, f"mean colour {size}", []

    def get_input_size(self, image_size):
        return self.size, self.size

    def encode_images(self, pixels, with_patches=False):
        self.batch_sizes.append(len(pixels))
        return EncoderOutput(np.c_[pixels.mean((1, 2)), [pixels.shape[2]] * len(pixels)].astype(np.float32))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFIELD_CACHE", str(tmp_path / ".cache"))


def test_an_ensemble_decodes_once_and_concatenates(tmp_path, monkeypatch):
    def count_decode(*arguments):
        calls.append(1)
        return decode_image(*arguments)

    calls, decode_image = [], embedder.decode_image
    monkeypatch.setattr(embedder, "decode_image", count_decode)
    Image.new("RGB", (90, 60), (10, 20, 30)).save(tmp_path / "a.png")
    batch = Embedder(MeanColourEncoder(8), MeanColourEncoder(16)).embed_images(read_images(tmp_path))
    assert batch.features.tolist() == [[10, 20, 30, 8, 10, 20, 30, 16]]
    assert (batch.encoder_widths, len(calls)) == ((4, 4), 1)


def test_each_encoder_is_cached_by_content(tmp_path):
    Image.new("RGB", (9, 9), (1, 2, 3)).save(tmp_path / "a.png")
    Embedder(MeanColourEncoder(8)).embed_images(read_images(tmp_path))
    (tmp_path / "a.png").rename(tmp_path / "b.png")
    new, cached = MeanColourEncoder(16), MeanColourEncoder(8)
    assert Embedder(new, cached).embed_images(read_images(tmp_path)).features.tolist() == [[1, 2, 3, 16, 1, 2, 3, 8]]
    assert (new.batch_sizes, cached.batch_sizes) == ([1], [])
    Image.new("RGB", (9, 9), (4, 5, 6)).save(tmp_path / "b.png")
    assert Embedder(cached).embed_images(read_images(tmp_path)).features.tolist() == [[4, 5, 6, 8]]


def test_a_box_has_its_own_cache_entry(tmp_path):
    image, ensemble = Image.new("RGB", (20, 10)), Embedder(MeanColourEncoder(8))
    image.paste((200, 200, 200), (10, 0, 20, 10))
    reds = [ensemble.embed_images(read_images(image), box=box).features[0, 0] for box in (None, (10, 0, 20, 10), None)]
    assert reds == pytest.approx([100, 200, 100], abs=1)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_rows_stay_aligned_around_unreadable_files(tmp_path, device):
    for value in range(150):
        Image.new("L", (4, 4), value).save(tmp_path / f"{value:03}.png")
    for value in 0, 77, 149:
        (tmp_path / f"{value:03}.png").write_bytes(b"not an image")
    encoder = MeanColourEncoder(4, device)
    batch = Embedder(encoder).embed_images(read_images(tmp_path))
    assert batch.rows.tolist() == batch.features[:, 0].tolist() == [value for value in range(1, 149) if value != 77]
    assert (max(encoder.batch_sizes) > 1) == (device == "cuda")


def test_small_inputs_share_a_batch_that_does_not_change_their_features(tmp_path, assert_compiled, monkeypatch):
    directory = save_timm_model(tmp_path / "cnn", "test_resnet")
    encoder = create_encoder(directory, RuntimeSettings(device="cpu", precision="float32"), DescriptorSettings(size=64))
    images = np.random.default_rng(0).integers(256, size=(6, 64, 64, 3), dtype=np.uint8)
    expected = np.vstack([encoder.encode_images(image[None]).features for image in images])
    batch_sizes, encode_images = [], encoder.encode_images
    monkeypatch.setattr(
        encoder, "encode_images", lambda pixels: batch_sizes.append(len(pixels)) or encode_images(pixels)
    )
    actual = Embedder(encoder).embed_images(UnlabelledImages(list(images))).features
    assert sorted(batch_sizes) == [2, 4]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert_compiled(encoder)
