import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from cier.backbone.products import with_fast_products


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@pytest.mark.parametrize("trained", [True, False])
def test_onednn_gives_the_outputs_and_gradients_of_pytorchs_layers(monkeypatch, trained):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD", "avx512_f": True}
    )
    torch.manual_seed(0)
    usual = nn.Sequential(nn.Linear(512, 600), Conv1D(512, 600), nn.Linear(512, 513, bias=False))
    fast = with_fast_products(copy.deepcopy(usual.requires_grad_(trained)))
    inputs, results = torch.randn(5, 3, 512).transpose(0, 1), []
    for model in (usual, fast):
        own = inputs.clone().requires_grad_()
        outputs = model(own)
        outputs.sin().sum().backward()
        results.append([outputs, own.grad, *(weight.grad for weight in model.parameters())])
    assert type(outputs.grad_fn).__name__ == "_LinearBackward"
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)
