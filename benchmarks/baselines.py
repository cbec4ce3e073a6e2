"""The plain loop: Pillow, the model's own preprocessing, eager float32 PyTorch, batch 16."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from PIL import Image

SIGLIP = "google/siglip2-base-patch16-224"
DINOV2_SMALL = "timm/vit_small_patch14_dinov2.lvd142m"
TINY = "timm/resnet18.a1_in1k"
BATCH_SIZE = 16
EmbedFunction = Callable[[Iterable[Any]], np.ndarray]


def load_image(file: Any) -> Image.Image:
    """Return a file, or an image that is already decoded, as RGB."""
    return file if isinstance(file, Image.Image) else Image.open(file).convert("RGB")


def _create_loop(preprocess: Callable[[list[Image.Image]], Any], network: Callable[[Any], Any]) -> EmbedFunction:
    import torch

    def embed_files(files: Iterable[Any]) -> np.ndarray:
        with torch.inference_mode():
            batches = itertools.batched(map(load_image, files), BATCH_SIZE, strict=False)
            features = [network(preprocess(list(batch))) for batch in batches]
            return torch.nn.functional.normalize(torch.cat(features)).numpy()

    return embed_files


def create_siglip_loop() -> EmbedFunction:
    import transformers

    transformers.logging.set_verbosity_error()
    processor = transformers.AutoImageProcessor.from_pretrained(SIGLIP, local_files_only=True)
    model = transformers.SiglipVisionModel.from_pretrained(SIGLIP, local_files_only=True)
    return _create_loop(
        lambda images: processor(images, return_tensors="pt"), lambda inputs: model(**inputs).pooler_output
    )


def create_siglip_text_loop() -> EmbedFunction:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(SIGLIP, local_files_only=True)
    model = transformers.SiglipTextModel.from_pretrained(SIGLIP, local_files_only=True)

    @torch.inference_mode()
    def embed_texts(texts: Iterable[str]) -> np.ndarray:
        tokens = tokenizer(list(texts), padding="max_length", max_length=64, return_tensors="pt").input_ids
        features = [model(batch).pooler_output for batch in tokens.split(BATCH_SIZE)]
        return torch.nn.functional.normalize(torch.cat(features)).numpy()

    return embed_texts


def create_patch_network(resnet_size: int) -> Callable[[list[Image.Image]], np.ndarray]:
    """Return patch features (images, patches, C): of ResNet-18's third stage, or with size 0 of DINOv2-small."""
    import timm
    import torch
    from torchvision.transforms.functional import to_tensor

    size = resnet_size or 294
    name, options = (
        (TINY, {"out_indices": [3]}) if resnet_size else (DINOV2_SMALL, {"out_indices": 1, "img_size": size})
    )
    network = timm.create_model(f"hf-hub:{name}", pretrained=True, features_only=True, **options).eval()

    @torch.inference_mode()
    def extract_patches(images: list[Image.Image]) -> np.ndarray:
        [maps] = network(torch.stack([to_tensor(image.resize((size, size))) for image in images]))
        return maps.flatten(2).mT.contiguous().numpy()

    return extract_patches


def create_timm_loop(name: str, size: int, gem: bool = False, **options: Any) -> EmbedFunction:
    import timm
    import torch
    from torchvision import transforms

    model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **options).eval()
    normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    preprocess = transforms.Compose(
        [transforms.Resize((size, size), Image.Resampling.BICUBIC), transforms.ToTensor(), normalize]
    )

    def pool_features(images: Any) -> Any:
        if not gem:
            return model(images)
        features = model.forward_features(images)
        locations = features.flatten(2).mT if features.dim() == 4 else features[:, model.num_prefix_tokens :]
        return locations.clamp(min=1e-6).pow(3).mean(1).pow(1 / 3)

    return _create_loop(lambda images: torch.stack([preprocess(image) for image in images]), pool_features)
