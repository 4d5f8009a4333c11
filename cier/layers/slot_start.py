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
from cier.layers.ratings import rating_distribution

_GAIN = 2.0  # the five ratings stand twice as far apart as their words
_RIDGE = 0.01


class _Reached(Exception):
    """Ends a forward pass once the first layer has run."""


@torch.no_grad()
def start_slot(
    model: LoraModel,
    prefix: Tensor,
    rows: Tensor,
    real: Tensor,
    slot: int,
    slots: Tensor,
    words: Tensor,
) -> None:
    """Set the adapter on the first feed-forward block's output, if it has one.

    `rows` [rows, positions, width] follow `prefix`; their column `slot` is overwritten.
    `slots` [5, width] are what whole ratings put there, and `words` what they should read as.
    """
    if (layer := model.first_feed_forward_output()) is None:
        return

    def run(rows: Tensor, real: Tensor, fed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, layout = rows.clone(), PackedRows(len(prefix), real, model.device)
        rows[:, slot] = fed
        inputs = torch.cat([prefix, layout.pack(rows)])[None]
        return *_passing_through(layer, lambda: model(inputs, layout)), layout.index[:, slot]

    ratings = rating_distribution(torch.linspace(1, 5, len(rows)))
    activations, _, at_slot = run(rows, real, ratings @ slots)
    wanted = torch.zeros(len(activations), 5).index_put((at_slot,), ratings)
    reader = _ridge(activations.double(), wanted.double()).float()

    fed = torch.cat([slots, words])
    alike = rows[:1, : slot + 1].expand(len(fed), -1, -1)
    _, outputs, at_slot = run(alike, torch.ones(alike.shape[:2], dtype=torch.bool), fed)
    as_digits, as_words = (fed + outputs[at_slot]).chunk(2)
    change = torch.lerp(as_words.mean(0), as_words, _GAIN) - as_digits

    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    basis = torch.linalg.svd(change, full_matrices=False).Vh[: len(down)]
    down[: len(basis)] = basis @ change.T @ reader.T / layer.scaling["default"]
    up[:, : len(basis)] = basis.T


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
