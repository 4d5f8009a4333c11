"""Matrix products on the CPUs where PyTorch's own are slow. Elsewhere nothing changes.

On AMD with AVX-512 it gives fp32 to MKL, which runs at half of oneDNN's speed there. Without
instructions for bf16, it takes ten times as long as widening each weight for its product.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from cier.devices import has_fast_bf16

# Below this, preparing a kernel for each new number of rows costs more than it saves.
_FEWEST_WEIGHTS = 2**18
_WIDENED_AT_ONCE = 2**22

_Kernel = Callable[..., Tensor]  # takes what `linear` does


def with_fast_matmul[Model: nn.Module](model: Model) -> Model:
    from transformers.pytorch_utils import Conv1D

    for layer in model.modules():
        if type(layer) in (nn.Linear, Conv1D) and (
            kernel := _faster_kernel(layer.get_parameter("weight"))
        ):
            layer.forward = partial(_forward, layer, kernel)
    return model


def _faster_kernel(weight: Tensor) -> _Kernel | None:
    if weight.dtype == torch.bfloat16:
        return None if has_fast_bf16("cpu") else _widened
    cpu = torch.cpu.get_capabilities()
    mkl_is_slow = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_f")
    is_worth_it = torch.backends.mkldnn.is_available() and weight.numel() >= _FEWEST_WEIGHTS
    return _onednn if mkl_is_slow and is_worth_it else None


def _forward(layer: Any, kernel: _Kernel, inputs: Tensor) -> Tensor:
    weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
    if not inputs.is_cpu or inputs.numel() == 0:
        return linear(inputs, weight, layer.bias)
    outputs: Tensor = _Linear.apply(kernel, inputs, weight, layer.bias)
    return outputs


def _widened(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Summed in fp32 and rounded once, as bf16 instructions do it."""
    wide, parts = inputs.float(), weight.split(max(1, _WIDENED_AT_ONCE // weight.shape[1]))
    outputs = torch.cat([linear(wide, part.float()) for part in parts], dim=-1)
    return (outputs if bias is None else outputs + bias).to(inputs.dtype)


def _onednn(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operation that `torch.compile` uses. Unlike `to_mkldnn`, it copies nothing."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, kernel: _Kernel, inputs: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        context.kernel = kernel
        context.save_for_backward(inputs if context.needs_input_grad[2] else None, weight)
        return kernel(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [gradient], (inputs, weight) = gradients, context.saved_tensors
        _, of_inputs, of_weight, of_bias = context.needs_input_grad
        rows = gradient.reshape(-1, len(weight))
        return (
            None,
            context.kernel(gradient, weight.T) if of_inputs else None,
            context.kernel(rows.T, inputs.reshape(len(rows), -1).T) if of_weight else None,
            rows.sum(0) if of_bias else None,
        )
