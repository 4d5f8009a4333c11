import copy

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from cier.backbone import matmul
from cier.backbone.matmul import with_fast_matmul


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch has no oneDNN here")
@pytest.mark.parametrize("trained", [True, False])
def test_onednn_gives_the_outputs_and_gradients_of_pytorchs_layers(monkeypatch, trained):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD", "avx512_f": True}
    )
    torch.manual_seed(0)
    usual = nn.Sequential(nn.Linear(512, 600), Conv1D(512, 600), nn.Linear(512, 513, bias=False))
    fast = with_fast_matmul(copy.deepcopy(usual.requires_grad_(trained)))
    inputs, results = torch.randn(5, 3, 512).transpose(0, 1), []
    for model in (usual, fast):
        own = inputs.clone().requires_grad_()
        outputs = model(own)
        outputs.sin().sum().backward()
        results.append([outputs, own.grad, *(weight.grad for weight in model.parameters())])
    assert type(outputs.grad_fn).__name__ == "_LinearBackward"
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)


def test_widened_bf16_gives_the_outputs_and_gradients_of_fp32_rounded_once(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(matmul, "_WIDENED_AT_ONCE", 1000)
    torch.manual_seed(0)
    narrow = nn.Linear(64, 100).bfloat16()
    inputs, results = torch.randn(5, 3, 64).bfloat16(), []
    for model in (copy.deepcopy(narrow).float(), with_fast_matmul(narrow)):
        own = inputs.to(model.weight.dtype).requires_grad_()
        outputs = model(own)
        outputs.sum().backward()
        results.append([each.bfloat16() for each in (outputs, own.grad, model.weight.grad)])
    assert type(outputs.grad_fn).__name__ == "_LinearBackward"
    torch.testing.assert_close(*results, atol=1e-6, rtol=2**-7)
