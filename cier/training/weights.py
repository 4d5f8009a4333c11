"""Reading and writing whole weights, of which under ZeRO 3 each rank holds only a slice."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    return {**trained, **dict(model.named_buffers())}


def copies_of(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the CPU."""
    with _whole(weights.values()):
        return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def overwrite(weights: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    with _whole(weights.values(), modifier_rank=0):
        for name, weight in weights.items():
            weight.copy_(values[name])


def unpartition(model: nn.Module) -> None:
    """Make it an ordinary model again, which can be saved, merged and run without the others."""
    ordinary = {}
    for weight in model.parameters():
        with _whole([weight]):
            ordinary[weight] = nn.Parameter(weight.detach().clone(), weight.requires_grad)
        weight.ds_tensor = None  # type: ignore[attr-defined]
    for module in model.modules():
        # ZeRO's own kind of dictionary gathers a weight whenever it is read.
        module._parameters = dict(module._parameters.items())
        # These outlast their engine, and the next stage's would use them.
        for leftover in ("_external_params", "pre_bwd_fn", "post_bwd_fn"):
            vars(module).pop(leftover, None)
        for name, weight in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, ordinary[weight])


def _whole(weights: Iterable[Tensor], **options: Any) -> AbstractContextManager[object]:
    if not (partitioned := [weight for weight in weights if hasattr(weight, "ds_id")]):
        return nullcontext()
    from deepspeed import zero

    gathering: AbstractContextManager[object] = zero.GatheredParameters(partitioned, **options)
    return gathering
