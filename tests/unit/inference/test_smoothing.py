import numpy as np
import torch

from afield.inference.backends.smoothing import smooth_activations


def test_smoothing_keeps_the_function_and_narrows_the_input_range():
    torch.manual_seed(0)
    module, inputs = torch.nn.Sequential(torch.nn.Linear(16, 8)), torch.randn(1, 50, 16)
    inputs[..., 3] *= 1000
    smoothed = smooth_activations(module, [inputs.numpy()])
    torch.testing.assert_close(smoothed(inputs), module(inputs), atol=1e-3, rtol=1e-4)
    magnitudes = (inputs * smoothed[0].inverse_scales).abs().amax((0, 1)).numpy()
    assert magnitudes.max() / np.median(magnitudes) < 30
