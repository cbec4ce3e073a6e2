"""`export`: one ONNX file, captured from the same modules that afield runs."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from afield.api.export_graphs import ClassifierGraph, SearchGraph, select_input_encoder
from afield.api.loading import load
from afield.classification.classifier import Classifier
from afield.classification.predictions import Prediction
from afield.common import outputs
from afield.common.errors import AfieldError
from afield.common.progress import logger
from afield.data import samples
from afield.data.files import is_file
from afield.data.sources import UNKNOWN, ImageInput, UnlabelledImages
from afield.inference.backends.base import CompilationError
from afield.inference.backends.capture import capture_module, wrap_conversion_errors
from afield.inference.encoder import BackboneEncoder
from afield.retrieval.search_model import SearchModel
from afield.storage.model_artifact import JsonObject

DIRECTORY_DESCRIPTION = "an export folder"  # stored in the marker of existing output directories
CHECKED_EXAMPLE_COUNT = 20
# The export is float32 and `predict` may be 8-bit, so only predictions with these margins must agree.
MIN_SCORE_MARGIN, MIN_CONFIDENCE = 0.2, 0.8
MAX_DISAGREEMENT = 0.05
MIN_DESCRIPTOR_COSINE = 0.95


def export(model: Classifier | SearchModel | outputs.PathLike, output: outputs.PathLike) -> Path:
    """Write `model.onnx`, after checking that it gives afield's outputs on sample images.

    Args:
        model: A classifier, a search model, or the directory of either.
        output: The directory for the file.

    Returns:
        The file's path.

    Raises:
        AfieldError: If `output` holds other files, or the backbone cannot be converted.
    """
    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(loaded, Classifier | SearchModel):
        raise AfieldError("Only a model can be exported, not an index.")
    path = outputs.prepare_output_directory(output, DIRECTORY_DESCRIPTION) / "model.onnx"
    encoder = select_input_encoder(loaded.encoders if isinstance(loaded, Classifier) else [loaded.encoder])
    if encoder.spec.pooling == "rmac" and encoder.spec.shape != "square":
        raise AfieldError("R-MAC can be exported for square images only: its regions depend on the shape.")
    logger.info("Exporting %s.", loaded.encoder.spec.name)
    graph = ClassifierGraph(loaded) if isinstance(loaded, Classifier) else SearchGraph(loaded)
    proto = _convert_to_onnx(graph, encoder)
    for name, value in _build_metadata(loaded, encoder).items():
        proto.metadata_props.add(key=name, value=json.dumps(value))
    content = proto.SerializeToString()
    _verify_export(loaded, encoder, content)
    outputs.write_atomically(path, content)
    return path


def _convert_to_onnx(graph: ClassifierGraph | SearchGraph, encoder: BackboneEncoder) -> Any:
    """Return the `onnx.ModelProto` of `graph`, whose input is that of `encoder`."""
    try:
        with wrap_conversion_errors():
            captured = capture_module(graph, [encoder.get_input_spec(is_batched=True)])
            program = torch.onnx.export(captured, input_names=["pixels"], output_names=graph.OUTPUT_NAMES)
    except CompilationError as error:
        raise AfieldError(f"{encoder.spec.name} cannot be exported to ONNX: {error}") from error
    assert program
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto


def _build_metadata(model: Classifier | SearchModel, encoder: BackboneEncoder) -> JsonObject:
    spec = encoder.spec
    size = spec.get_input_size((1, 1))[0] if spec.shape == "square" else spec.size
    metadata = {"resize": {"shape": spec.shape, "size": size, "multiple": spec.patch_size, "filter": "bicubic"}}
    if isinstance(model, SearchModel):
        return metadata
    return {"labels": [*model.classes, UNKNOWN], "threshold": model.threshold, **metadata}


def _verify_export(model: Classifier | SearchModel, encoder: BackboneEncoder, content: bytes) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    items: list[ImageInput] = [samples.load_photo(name) for name in samples.PHOTO_NAMES]
    if isinstance(model, Classifier):
        paths = model.examples.paths
        items += [path for path in paths[:: max(1, len(paths) // CHECKED_EXAMPLE_COUNT)] if is_file(path)]
    images = UnlabelledImages(items)
    embeddings = model.embedder.embed_images(images)
    pixels = (encoder.load_pixels(items[row])[None] for row in embeddings.rows)
    first_outputs = np.concatenate([session.run(None, {"pixels": batch})[0] for batch in pixels])
    if isinstance(model, Classifier):
        is_valid, summary = _compare_labels(model, model.predict_embeddings(images, embeddings), first_outputs)
    else:
        cosine = float((first_outputs * model.compute_descriptors(embeddings.features)).sum(1).mean())
        is_valid, summary = cosine > MIN_DESCRIPTOR_COSINE, f"descriptors with a mean cosine of {cosine:.4f}"
    if not is_valid:
        raise AfieldError(f"The export does not agree with afield ({summary}), so it was not written.")
    logger.info("Checked against afield: %s.", summary)


def _compare_labels(model: Classifier, expected: list[Prediction], label_indices: np.ndarray) -> tuple[bool, str]:
    def has_margin(prediction: Prediction) -> bool:
        is_confident = prediction.label == UNKNOWN or prediction.confidence > MIN_CONFIDENCE
        return is_confident and abs(prediction.unknown_score - model.threshold) > MIN_SCORE_MARGIN

    labels = [*model.class_names, UNKNOWN]
    mismatches = [prediction for prediction, index in zip(expected, label_indices) if prediction.label != labels[index]]
    is_valid = sum(map(has_margin, mismatches)) <= MAX_DISAGREEMENT * len(expected)
    return is_valid, f"the same label for {len(expected) - len(mismatches)} of {len(expected)} images"
