import numpy as np
import torch

from afield import nn
from afield.backbones.backbone import ALL_BLOCKS, Backbone
from afield.backbones.spec import BackboneSpec
from afield.config.runtime import RuntimeSettings
from afield.data.sources import read_images
from afield.training.loading import ImageLoader, TrainingData
from afield.training.osbp import FeatureBatch, OSBPOnImages, compute_osbp_losses
from afield.training.trainer import Schedule, train_method
from afield.training.transforms import Augmentation


def test_the_classifier_minimizes_the_boundary_loss_and_the_generator_maximizes_it():
    torch.manual_seed(0)
    head, features = nn.BoundaryHead(3, 2, hidden=4, layers=1, dropout=0), torch.randn(4, 3)
    weights = [head.generator[0].weight, head.classifier.weight]
    plain = torch.autograd.grad(nn.boundary_loss(head.classifier(head.generator(features))).sum(), weights)
    _, adversarial = compute_osbp_losses(head, FeatureBatch(features, torch.zeros(4).long(), features), 0.5)
    torch.testing.assert_close(torch.autograd.grad(adversarial.sum(), weights), (-plain[0], plain[1]))


def test_training_on_images_ends_with_the_batch_norm_statistics_of_the_target():
    spec = BackboneSpec("module", "module", "", 8, (0, 0, 0), (1, 1, 1))
    backbone = Backbone(spec, module=torch.nn.BatchNorm2d(3)).unfreeze(ALL_BLOCKS)
    source, target = (ImageLoader(read_images(np.full((4, 8, 8, 3), value, np.uint8)), spec) for value in (0, 204))
    data = TrainingData(
        source=source,
        labels=np.arange(4) % 2,
        training_rows=np.arange(4),
        validation_rows=np.arange(0),
        target=target,
        augmentation=Augmentation(jitter=0.4),
        puzzle=nn.Puzzle(shuffled_share=0),
    )
    method = OSBPOnImages(backbone, nn.BoundaryHead(3, 2, hidden=4, layers=1), data, 0.5, alpha=0, head_rate=1)
    schedule = Schedule(steps=3, batch_size=4, learning_rate=0.001)
    train_method(method, schedule, RuntimeSettings(device="cpu", precision="float32"))
    torch.testing.assert_close(backbone.network.model.running_mean, torch.full((3,), 0.8))
