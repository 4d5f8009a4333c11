"""Full-speed fp32 matrix products on AMD CPUs with AVX-512.

PyTorch gives them to MKL, which runs at half of oneDNN's speed there. Elsewhere nothing changes.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

# Below this, preparing a kernel for each new number of rows costs more than it saves.
_FEWEST_WEIGHTS = 2**18


def with_fast_products[Model: nn.Module](model: Model) -> Model:
    from transformers.pytorch_utils import Conv1D

    cpu = torch.cpu.get_capabilities()
    if (
        "AMD" in cpu.get("cpu_name", "")
        and cpu.get("avx512_f")
        and torch.backends.mkldnn.is_available()
    ):
        for layer in model.modules():
            if type(layer) in (nn.Linear, Conv1D):
                weight = layer.get_parameter("weight")
                if weight.dtype == torch.float32 and weight.numel() >= _FEWEST_WEIGHTS:
                    layer.forward = partial(_product, layer)
    return model


def _product(layer: Any, inputs: Tensor) -> Tensor:
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    if not inputs.is_cpu or inputs.dtype != torch.float32 or inputs.numel() == 0:
        return linear(inputs, weight, layer.bias)
    outputs: Tensor = _Linear.apply(inputs, weight, layer.bias)
    return outputs


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operation that `torch.compile` uses. Unlike `to_mkldnn`, it copies nothing."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [gradient], (inputs, weight) = gradients, context.saved_tensors
        of_inputs, of_weight, of_bias = context.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            _onednn(gradient, weight.T) if of_inputs else None,
            _onednn(rows.T, inputs.reshape(len(rows), -1).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
