import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import afield
from afield.backbones import registry
from afield.backbones.backbone import convert_pixels
from afield.backbones.spec import SIGLIP
from afield.common.vectors import l2_normalize
from afield.config.descriptor import DescriptorSettings
from afield.data import samples
from afield.inference.backends import conversion
from afield.inference.backends.quantization import get_weight_mode
from afield.inference.backends.torch_backend import TorchRunner
from afield.inference.encoder import create_encoder
from tests.support.backbones import save_timm_model

PHOTOS = [samples.load_photo(name) for name in ("cat", "handwriting")] + [
    samples.load_photo("rocket").resize((90, 300))
]


class ScaledConvolution(torch.nn.Module):
    """Its `offset` changes the result, but neither its weights nor its `repr`."""

    def __init__(self, offset):
        super().__init__()
        torch.manual_seed(0)
        self.convolution, self.offset = torch.nn.Conv2d(3, 4, 3), offset

    def forward(self, images):
        return self.convolution(images) + self.offset


def compute_agreement(encoder, images=PHOTOS):
    """Return the lowest cosine between the encoder's features and those of PyTorch in float32."""
    backbone, batches = encoder.build_backbone(), [encoder.load_pixels(image)[None] for image in images]
    actual = np.vstack([encoder.encode_images(pixels).features for pixels in batches])
    expected = torch.cat([backbone.extract_multiscale_features(convert_pixels(torch.tensor(p)))[0] for p in batches])
    return (l2_normalize(actual) * l2_normalize(expected.numpy())).sum(1).min()


@pytest.mark.parametrize("name", registry.BUILT_IN_BACKBONES)
def test_each_built_in_architecture_compiles(name, tmp_path, tiny_siglip, monkeypatch, assert_compiled):
    """The networks have the built-in backbones' architectures and settings, with few and random weights."""
    hub_name, settings = registry.BUILT_IN_BACKBONES[name]
    dinov2_arguments = {"embed_dim": 32, "depth": 3, "num_heads": 2, "init_values": 1.0}
    architecture = hub_name.removeprefix("timm/").partition(".")[0]
    directory = tiny_siglip if hub_name == SIGLIP else save_timm_model(tmp_path, architecture, **dinov2_arguments)
    monkeypatch.setitem(registry.BUILT_IN_BACKBONES, name, (str(directory), settings))
    encoder = create_encoder(name)
    assert compute_agreement(encoder) > 0.99
    assert_compiled(encoder)


def test_the_compiled_resnet_agrees_on_photos_and_line_drawings(search_model, assert_compiled):
    drawing = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(drawing).line(np.random.default_rng(0).integers(200, size=24).tolist(), "black", 4)
    assert compute_agreement(search_model.encoder, [*PHOTOS, drawing]) > 0.98
    assert_compiled(search_model.encoder)


def test_a_vit_keeps_the_aspect_ratio_at_several_scales(vit_directory, assert_compiled):
    encoder = create_encoder(
        vit_directory, None, DescriptorSettings(size=96, shape="area", pooling="gem", scales=(1, 0.5))
    )
    assert encoder.get_input_size((400, 100)) == (192, 48)
    assert compute_agreement(encoder, [*PHOTOS, Image.new("RGB", (8, 2000)), Image.new("RGB", (1, 1))]) > 0.995
    assert_compiled(encoder)


def test_a_module_that_does_not_compile_runs_in_pytorch(caplog):
    class DataDependent(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) if images.sum().item() > 0 else images.amax((2, 3))

    encoder = create_encoder(DataDependent(), None, DescriptorSettings(size=16))
    assert compute_agreement(encoder) > 0.9999
    assert isinstance(encoder.load_runner(), TorchRunner)
    assert "does not compile" in caplog.text


def test_an_inaccurate_quantization_is_rejected(vit_directory, monkeypatch, assert_compiled):
    def replace_graph(*_):
        calls.append(1)
        module = torch.nn.Sequential(torch.nn.Flatten(), ToFloat(), torch.nn.Linear(32 * 32 * 3, 64))
        return conversion.ov.convert_model(conversion.capture_module(module, [encoder.get_input_spec()]))

    class ToFloat(torch.nn.Module):
        def forward(self, pixels):
            return pixels.float()

    calls, encoder = [], create_encoder(vit_directory, None, DescriptorSettings(size=32))
    monkeypatch.setattr(conversion, "quantize_graph", replace_graph)
    assert compute_agreement(encoder) > 0.999
    assert calls
    assert_compiled(encoder)


def test_a_changed_forward_gives_current_features():
    results = [
        afield.embed(PHOTOS, backbone=ScaledConvolution(offset), size=16, precision="float32") for offset in (0, 100)
    ]
    assert results[0].vectors.min() < 0
    assert results[1].vectors == pytest.approx(0.5, abs=0.02)


def test_a_loaded_encoder_can_be_pickled(search_model):
    pixels = search_model.encoder.load_pixels(PHOTOS[0])[None]
    expected = search_model.encoder.encode_images(pixels).features
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search_model.encoder)).encode_images(pixels).features, expected
    )


def test_arm_gets_symmetric_weights():
    assert [get_weight_mode(name) for name in ("arm64", "aarch64", "AMD64")] == ["int8_sym", "int8_sym", "int8_asym"]
