"""A start for LoRA under which the rating's slot reads as a word of praise or blame.

A backbone's digits are nearly alike, and say nothing of sentiment. In a few hundred steps the
text learns its tone from the IDs instead, and ignores the rating.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from cier.backbone.attention import PackedRows
from cier.backbone.lora import LoraModel

_GAIN = 2.0  # ratings 1 and 5 start twice as far apart as the words of blame and praise
_RIDGE = 0.01
# Of the column of B. The size goes into A, where Adam's steps would otherwise swamp it.
_OUTPUT_LENGTH = 0.3


class _Reached(Exception):
    """Ends a forward pass once the first layer has run."""


@torch.no_grad()
def start_slot(
    model: LoraModel,
    prefix: Tensor,
    rows: Tensor,
    real: Tensor,
    slot: int,
    ratings: Tensor,
    opinions: Tensor,
) -> None:
    """Set one rank of the adapter on the first feed-forward block's output, if it has one.

    `rows` [rows, positions, width] follow `prefix`, and have `ratings` in the column `slot`.
    `opinions` [2, words, width] are the vectors of words of blame, and of praise.
    """
    if (layer := model.first_feed_forward_output()) is None:
        return

    def run(rows: Tensor, real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        layout = PackedRows(len(prefix), real, model.device)
        inputs = torch.cat([prefix, layout.pack(rows)])[None]
        return *_passing_through(layer, lambda: model(inputs, layout)), layout.index[:, slot]

    activations, _, at_slot = run(rows, real)
    stars = torch.zeros(len(activations)).index_put((at_slot,), ratings - 3)
    reader = _ridge(activations.double(), stars.double())

    words = opinions.flatten(0, 1)
    worded = torch.cat([rows[:1, :slot].expand(len(words), -1, -1), words[:, None]], dim=1)
    _, outputs, at_slot = run(worded, torch.ones(worded.shape[:2], dtype=torch.bool))
    blame, praise = (words + outputs[at_slot]).view_as(opinions).mean(dim=1)
    star = _GAIN * (praise - blame) / 4 / layer.scaling["default"]
    size = star.norm().clamp(min=1e-6) / _OUTPUT_LENGTH
    layer.lora_A["default"].weight[0] = reader * size
    layer.lora_B["default"].weight[:, 0] = star / size


def _passing_through(layer: Any, forward: Callable[[], object]) -> tuple[Tensor, Tensor]:
    """The layer's inputs and outputs, [tokens, width] each."""
    seen: list[Tensor] = []

    def keep(_: Any, inputs: tuple[Tensor], outputs: Tensor) -> None:
        seen.extend((inputs[0][0].float(), outputs[0].float()))
        raise _Reached

    with layer.register_forward_hook(keep), suppress(_Reached):
        forward()
    return seen[0], seen[1]


def _ridge(inputs: Tensor, targets: Tensor) -> Tensor:
    """In its dual form, whose cost hardly grows with the backbone's width."""
    penalty = _RIDGE * inputs.square().sum() / inputs.shape[1]
    gram = inputs @ inputs.T + penalty * torch.eye(len(inputs))
    weights: Tensor = inputs.T @ torch.linalg.solve(gram, targets)
    return weights
