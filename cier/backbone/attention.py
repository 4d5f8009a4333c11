"""Attention patterns that let the backbone compute a shared prefix once and no padding.

transformers hands unknown keyword arguments down to the attention function, so the backbone's
own layers run unchanged and `pattern=` decides which keys each query sees.
"""

from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from cier.devices import send

IMPLEMENTATION = "cier"


class Pattern(Protocol):
    positions: Tensor  # [rows or 1, tokens]: each input's place in its own sequence

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """From [rows, heads, tokens, width] each, to [rows, tokens, heads, width]."""


def attend_by_pattern(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pattern: Pattern,
    scaling: float | None = None,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    layer: Any = module.layer_idx
    return pattern.attend(layer, query, key, value, scale=scaling, dropout_p=dropout), None


def attention_kernel(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """PyTorch's fused attention. On a CPU its backward pass takes three times as long in bf16."""
    if query.is_cpu and query.requires_grad:
        widened = query.float(), key.float(), value.float()
        return scaled_dot_product_attention(*widened, **options).to(query.dtype)
    return scaled_dot_product_attention(query, key, value, **options)


def _attend_causally(
    query: Tensor, key: Tensor, value: Tensor, mutual: int = 0, **options: Any
) -> Tensor:
    """For queries that stand at the end of their keys. All may see the first `mutual` keys."""
    rows, heads, queries, width = query.shape
    key_heads, keys = key.shape[1:3]
    # Heads that share a key head are laid end to end, so that keys are never repeated.
    group = heads // key_heads
    query = query.reshape(rows, key_heads, group * queries, width)
    mask = None
    if queries > 1:
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device)
        mask = mask.tril(keys - queries).repeat(group, 1)
        mask[:, :mutual] = True
    output = attention_kernel(query, key, value, attn_mask=mask, **options)
    return output.reshape(rows, heads, queries, -1).transpose(1, 2)


class PackedRows:
    """One sequence that holds the prefix and then every row's real tokens.

    A row sees the prefix and its own past. Only inside attention are rows laid side by side.
    """

    def __init__(
        self, prefix_length: int, real: Tensor, device: torch.device, length_step: int = 1
    ) -> None:
        """`real` [rows, longest] marks the tokens of each row, which start at its column 0.

        Spare tokens, which nothing reads, fill the sequence up to a multiple of `length_step`.
        """
        rows, longest = real.shape
        prefix = torch.arange(prefix_length)
        # A gap points at the token before it; no real query sees it, and its output is dropped.
        packed = prefix_length - 1 + real.flatten().cumsum(0)
        side_by_side = real.flatten().nonzero().squeeze(1)
        side_by_side = pad(side_by_side, (0, -(prefix_length + len(side_by_side)) % length_step))
        self.rows = rows
        self.prefix_length = prefix_length
        self.positions = send(
            torch.cat([prefix, prefix_length + side_by_side % longest])[None], device
        )
        self.index = packed.view(rows, longest)  # where each row's tokens are in the sequence
        self._queries = send(packed, device)
        self._keys = send(torch.cat([prefix.expand(rows, -1), self.index], dim=1).flatten(), device)
        self._real = send(side_by_side, device)

    def pack(self, rows: Tensor) -> Tensor:
        """The real tokens of [rows, longest, ...], end to end."""
        return rows.flatten(0, 1).index_select(0, self._real)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        rows = _attend_causally(
            self._spread(query, self._queries),
            self._spread(key, self._keys),
            self._spread(value, self._keys),
            **options,
        )
        if self.prefix_length == 0:
            return self.pack(rows)[None]
        query, key, value = (states[:, :, : self.prefix_length] for states in (query, key, value))
        prefix = _attend_causally(query, key, value, **options)
        return torch.cat([prefix[0], self.pack(rows)])[None]

    def _spread(self, states: Tensor, index: Tensor) -> Tensor:
        by_token = states[0].transpose(0, 1)
        return torch.unflatten(by_token.index_select(0, index), 0, (self.rows, -1)).transpose(1, 2)


class CachedRows:
    """Rows of equal length that grow together, with their keys and values kept."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity = capacity
        self._device = device
        self._length = 0
        self._skipped = 0
        self._layers: dict[int, Tensor] = {}  # [2, rows, key heads, capacity, width]
        self.positions = torch.empty(1, 0)

    def grow(self, tokens: int) -> None:
        """Make room for the inputs of the next forward pass."""
        first = self._length + self._skipped
        self.positions = torch.arange(first, first + tokens, device=self._device)[None]
        self._length += tokens

    def skip(self) -> None:
        """Pass over a position, as if its input were there but masked."""
        self._skipped += 1

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        rows, heads, tokens, width = key.shape
        if layer not in self._layers:
            self._layers[layer] = key.new_empty(2, rows, heads, self._capacity, width)
        keys, values = self._layers[layer][:, :, :, : self._length]
        keys[:, :, -tokens:] = key
        values[:, :, -tokens:] = value
        return _attend_causally(query, keys, values, **options)

    def fork(self, rows: int, more_tokens: int) -> CachedRows:
        """`rows` rows that each continue from this cache's one row."""
        forked = CachedRows(self._length + more_tokens, self._device)
        forked._length, forked._skipped = self._length, self._skipped
        for layer, states in self._layers.items():
            _, _, heads, _, width = states.shape
            copy = states.new_empty(2, rows, heads, forked._capacity, width)
            copy[:, :, :, : self._length] = states[:, :, :, : self._length]
            forked._layers[layer] = copy
        return forked

    def keep(self, rows: Tensor) -> None:
        """Keep these rows in this order, copying only those that change place."""
        gaps = (rows != torch.arange(len(rows), device=rows.device)).nonzero().squeeze(1)
        movers = rows[gaps]
        for layer, states in self._layers.items():
            states.index_copy_(1, gaps, states.index_select(1, movers))
            self._layers[layer] = states[:, : len(rows)]
