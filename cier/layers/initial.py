"""Layers as the baselines' code initialises them: uniform within 0.1 of zero, with no bias."""

from torch import nn

_SPREAD = 0.1


def uniform_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.uniform_(layer.weight, -_SPREAD, _SPREAD)
    nn.init.zeros_(layer.bias)
    return layer


def uniform_embedding(count: int, width: int) -> nn.Embedding:
    table = nn.Embedding(count, width)
    nn.init.uniform_(table.weight, -_SPREAD, _SPREAD)
    return table
