"""PETER's Transformer, on packed or cached rows."""

import math

import torch
from torch import Tensor, nn

from cier.backbone.attention import Pattern
from cier.layers.initial import uniform_embedding, uniform_linear


def sinusoids(positions: Tensor, width: int) -> Tensor:
    frequencies = 10_000 ** -(torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[..., None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :width]


class Layer(nn.TransformerEncoderLayer):
    """PyTorch's post-norm layer, with the attention left to a pattern."""

    def attend(self, states: Tensor, pattern: Pattern, number: int, mutual: int) -> Tensor:
        attention = self.self_attn
        projected = nn.functional.linear(states, attention.in_proj_weight, attention.in_proj_bias)
        heads = torch.unflatten(projected, -1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        dropout = attention.dropout if self.training else 0.0
        attended = pattern.attend(number, *heads, mutual=mutual, dropout_p=dropout).flatten(2)
        states = self.norm1(states + self.dropout1(attention.out_proj(attended)))
        output: Tensor = self.norm2(states + self._ff_block(states))
        return output


class Transformer(nn.Module):
    """Causal, except that the first `mutual` positions all see each other."""

    length_step = 1

    def __init__(
        self,
        vocabulary: int,
        width: int,
        layers: int,
        heads: int,
        feed_forward_width: int,
        dropout: float,
        mutual: int,
    ) -> None:
        super().__init__()
        self.mutual = mutual
        self.words = uniform_embedding(vocabulary, width)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            Layer(width, heads, feed_forward_width, dropout) for _ in range(layers)
        )
        self.output = uniform_linear(width, vocabulary)

    def embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self.words(tokens)
        return embeddings

    def forward(self, inputs: Tensor, pattern: Pattern) -> Tensor:
        width = inputs.shape[-1]
        states: Tensor = self.dropout(
            inputs * math.sqrt(width) + sinusoids(pattern.positions, width)
        )
        for number, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            states = layer.attend(states, pattern, number, self.mutual)
        return states

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.output(hidden)
        return logits
