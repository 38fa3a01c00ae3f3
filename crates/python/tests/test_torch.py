"""These run only where PyTorch is installed."""

import gc

import numpy as np
import pytest
import unladen
from support import assert_same

torch = pytest.importorskip("torch")


def test_a_model_is_exported_run_and_refitted(exported):
    x = torch.randn(2, 4)
    model, retrained = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)
    unladen.export(torch.export.export(model, (x,)), "model.pte", weights="model.ptd", swappable=True)
    module = unladen.Module("model.pte", "model.ptd")
    np.testing.assert_allclose(module.run(x)[0], model(x).detach(), atol=1e-6)
    for source in [retrained.state_dict(), dict(retrained.named_parameters()), torch.export.export(retrained, (x,))]:
        unladen.refit("model.pte", source, weights="v2.ptd")
        np.testing.assert_allclose(module.with_overlay("v2.ptd").run(x)[0], retrained(x).detach(), atol=1e-6)


def test_views_and_tensors_with_gradients_are_taken(digits):
    images = torch.rand(4, 1, 8, 8)
    negated = torch.complex(images, images).conj().imag
    for tensor in [images.mT, images[::2], images[:1].expand(3, 1, 8, 8), negated, images.clone().requires_grad_()]:
        assert_same(digits.run(tensor), digits.run(tensor.tolist()))
    for tensor in [images.to("meta"), images.to_sparse()]:
        with pytest.raises(unladen.InvalidInputError, match="input 0"):
            digits.run(tensor)


def test_bfloat16_goes_both_ways_without_a_copy(exported):
    x = torch.randn(2, 4).bfloat16()
    (output,) = exported(torch.export.export(torch.nn.ReLU(), (x,))).run(x)
    first, second, copy = torch.from_dlpack(output), torch.from_dlpack(output), torch.from_dlpack(output, copy=True)
    assert first.data_ptr() == second.data_ptr() != copy.data_ptr()
    del output, second
    gc.collect()
    assert torch.equal(first, x.relu()) and torch.equal(copy, first)
