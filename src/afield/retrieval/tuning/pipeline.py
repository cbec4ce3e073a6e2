"""`tune`: find pairs, then whiten and fine-tune, keeping each stage only if it helps on held-out clusters."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from afield.backbones.registry import DINOV2_SMALL
from afield.common import outputs
from afield.common.arrays import serialize_arrays
from afield.common.errors import AfieldError
from afield.common.formatting import format_count
from afield.common.progress import logger
from afield.config.descriptor import DescriptorSettings
from afield.config.tune import TuneSettings
from afield.data.sources import ImageSource, UnlabelledImages, read_images, read_labelled
from afield.inference.encoder import BackboneEncoder, BackboneSource, create_encoder
from afield.retrieval.backbone_selection import select_backbone
from afield.retrieval.search_model import Pair, SearchModel
from afield.retrieval.tuning import clustering, reconstruction
from afield.retrieval.tuning.collection import Collection
from afield.retrieval.tuning.given_pairs import PairSource, locate_pairs, pair_by_label, read_pair_list
from afield.retrieval.tuning.mining import Pairs, mine_pairs
from afield.retrieval.tuning.stages import Stage, StageSelector
from afield.retrieval.tuning.summary import summarize_stages
from afield.retrieval.tuning.validation import RetrievalValidator
from afield.storage.model_artifact import JsonObject, validate_model_output

PAPER_BACKBONE = "timm/resnet50.tv_in1k"
PAPER_TRAINING = DescriptorSettings(size=362, shape="long side", pooling="gem")
PAPER_INFERENCE = replace(PAPER_TRAINING, size=1024, scales=(1.0, 0.5**0.5, 0.5))
MIN_FINE_TUNING_PAIRS = 100  # with fewer, or with labels, fine-tuning runs only on request
# Labels can select a backbone. A self-supervised one keeps the details that tell individuals of one kind apart.
ALTERNATIVE_NAME, ALTERNATIVE_DEFAULTS = "DINOv2-small", DescriptorSettings(size=224)

type PairFinder = Callable[[Collection], Pairs]


def tune(
    images: ImageSource = None,
    *,
    labelled: ImageSource = None,
    labels: Iterable[object] | None = None,
    pairs: PairSource | None = None,
    backbone: BackboneSource | None = None,
    output: outputs.PathLike | None = None,
    **options: Any,
) -> SearchModel:
    """Tune search descriptors to a collection.

    Args:
        images: Unlabelled images, among which matching pairs are mined.
        labelled: In place of `images`: a directory for each instance, or a list with paths and labels.
        labels: The instance of each image, where `images` or `labelled` has no labels.
        pairs: Matches among `images`, in place of mining: a CSV, a COLMAP model's directory, or pairs of images.
        backbone: A name, a directory or a PyTorch module. By default, a built-in one that suits the images.
        output: A directory to save the model in.
        **options: The fields of `TuneSettings`.

    Raises:
        AfieldError: If the pairs or labels show fewer than four objects, or `output` holds files of the user's.
    """
    settings = TuneSettings(**options)
    is_labelled = labelled is not None or labels is not None
    if (images is None) == (labelled is None) or (is_labelled and pairs is not None):
        raise AfieldError("Give either images, with or without --pairs, or --labelled.")
    if output is not None:
        outputs.validate_unmodified(validate_model_output(output, "search") / "pairs.csv")
    if is_labelled:
        source = read_labelled(images if labelled is None else labelled, labels, settings, split="train")
        inputs, find_pairs = source.images, _create_label_finder(source.labels)
    else:
        inputs, find_pairs = read_images(images, settings), _create_pair_finder(pairs, settings)
    encoder = _create_encoder(backbone, inputs, settings)
    collection = Collection.embed(inputs, encoder, settings.strict)
    matches, clusters = clustering.assign_clusters(find_pairs(collection), len(collection), pairs is not None)
    cluster_count = int(clusters.max()) + 1
    logger.info("Found %s in %s.", format_count(len(matches), "pair"), format_count(cluster_count, "cluster"))

    is_mined = pairs is None and not is_labelled
    probable, groups = matches.rows, clustering.add_singleton_groups(clusters)
    if is_mined and not settings.paper:
        probable, groups = clustering.expand_pairs(matches.rows, clusters, collection.features)
    folds = RetrievalValidator.create_folds(clusters, groups, settings.seed)
    untuned = Stage("untuned", encoder, collection.features)
    if is_labelled:
        # The goal is to find the labelled instances again, without becoming worse at new ones.
        guard = StageSelector([fold.restrict_to_held_out() for fold in folds], settings)
        selector = StageSelector(folds[0].create_image_folds() or guard.validators, settings)
        alternatives = [] if backbone is not None or settings.paper else [_embed_alternative(collection, settings)]
        selected = selector.select_for_labels([untuned, *alternatives], matches.rows, guard)
    else:
        selector = StageSelector(folds[:1], settings)
        selected = selector.select_for_pairs(untuned, matches.rows, probable)
    record: JsonObject = {}
    if _should_fine_tune(settings, is_default=not is_labelled and len(matches) >= MIN_FINE_TUNING_PAIRS):
        tuned, record["history"] = _fine_tune_stage(selected, collection, matches, selector)
        selected = selector.select_fine_tuned(selected, tuned)

    paired_fraction = float((clusters != clustering.NO_CLUSTER).mean()) if is_mined else 1.0
    record |= summarize_stages(selector.get_scores(), selected.name, is_labelled, paired_fraction) | {
        "settings": asdict(settings),
        "match_score": folds[0].compute_match_score(selector.compute_descriptors(selected, folds[0])),
        "images": len(collection),
        "pairs": len(matches),
        "clusters": cluster_count,
    }
    whitening = selected.fit_whitening(settings)
    model = SearchModel(selected.encoder, serialize_arrays(whitening._asdict()) if whitening else None, record)
    model.pairs = _list_pairs(matches, collection, clusters)
    if output is not None:
        model.save(output)
    return model


def _create_pair_finder(source: PairSource | None, settings: TuneSettings) -> PairFinder:
    """A list is read here, so that an invalid one is refused before any image is embedded."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    is_colmap = reconstruction.is_colmap_model(path)
    image_pairs = None if source is None or is_colmap else read_pair_list(source)

    def find_pairs(collection: Collection) -> Pairs:
        if image_pairs is not None:
            pairs = locate_pairs(image_pairs, collection.digests)
        elif is_colmap:
            pairs = reconstruction.read_colmap_pairs(path, collection.images)
        elif settings.mining == "sfm":
            pairs = reconstruction.reconstruct_pairs(collection.images, collection.features, settings.candidates)
        else:
            pairs = mine_pairs(collection, settings.candidates)
        return _require_pairs(pairs, collection, "index without one, or give --pairs or --labelled")

    return find_pairs


def _create_label_finder(labels: Sequence[str]) -> PairFinder:
    def find_pairs(collection: Collection) -> Pairs:
        pairs = pair_by_label([labels[row] for row in collection.input_rows])
        return _require_pairs(pairs, collection, "label at least two photos of each instance")

    return find_pairs


def _require_pairs(pairs: Pairs, collection: Collection, advice: str) -> Pairs:
    if not len(pairs):
        raise AfieldError(
            f"There are no usable pairs among {format_count(len(collection), 'distinct image')}: tuning takes "
            f"different photos of the same things, and copies do not count. No model was written; {advice}."
        )
    return pairs


def _create_encoder(
    backbone: BackboneSource | None, images: UnlabelledImages, settings: TuneSettings
) -> BackboneEncoder:
    if backbone is None:
        backbone = PAPER_BACKBONE if settings.paper else select_backbone(images, settings.runtime)
    defaults = PAPER_INFERENCE if settings.paper else DescriptorSettings()
    return create_encoder(backbone, settings.runtime, settings.fill_defaults(vars(defaults)))


def _embed_alternative(collection: Collection, settings: TuneSettings) -> Stage:
    encoder = create_encoder(DINOV2_SMALL, settings.runtime, settings.fill_defaults(vars(ALTERNATIVE_DEFAULTS)))
    return Stage(ALTERNATIVE_NAME, encoder, collection.compute_features(encoder))


def _should_fine_tune(settings: TuneSettings, is_default: bool) -> bool:
    is_requested = bool(settings.steps or settings.blocks or settings.paper)
    return settings.steps != 0 and settings.blocks != 0 and (is_requested or is_default)


def _fine_tune_stage(
    stage: Stage, collection: Collection, matches: Pairs, selector: StageSelector
) -> tuple[Stage, list[dict[str, float]]]:
    """Return `stage` with an encoder that was trained without the first fold, and the training history."""
    from afield.retrieval.tuning.fine_tuning import fine_tune

    settings, validator, spec = selector.settings, selector.validators[0], stage.encoder.spec
    pairs = validator.select_training_pairs(stage.pairs if len(stage.pairs) else matches.rows)
    training_spec = spec
    if settings.paper:  # it trains at a lower resolution, and at one scale
        training_spec = spec.apply_settings(settings.fill_defaults(vars(replace(PAPER_TRAINING, scales=(1.0,)))))
    trained, result = fine_tune(
        BackboneEncoder(training_spec, settings.runtime, module=stage.encoder.module),
        collection.images,
        validator.groups,
        pairs,
        stage.fit_whitening(settings, validator),
        settings,
        hashlib.sha256(b"".join(collection.digests) + pairs.tobytes()).hexdigest(),
    )
    spec = replace(spec, weights_checksum=trained.spec.weights_checksum)
    encoder = BackboneEncoder(spec, settings.runtime, trained.weights, trained.module)
    name = "fine-tuning" if stage.name == "untuned" else f"fine-tuning, then {stage.name}"
    return replace(stage, name=name, encoder=encoder, features=collection.compute_features(encoder)), result.history


def _list_pairs(matches: Pairs, collection: Collection, clusters: np.ndarray) -> list[Pair]:
    images = collection.images.items
    pairs = (
        Pair(images[first], images[second], inlier_count, int(clusters[first]))
        for (first, second), inlier_count in zip(matches.rows, matches.inlier_counts.tolist())
    )
    return sorted(pairs, key=lambda pair: -pair.inliers)
