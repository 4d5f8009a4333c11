"""Attention patterns that let the backbone compute a shared prefix once and no padding.

transformers hands unknown keyword arguments down to the attention function, so the backbone's
own layers run unchanged and `pattern=` decides which keys each query sees.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from cier.devices import send

IMPLEMENTATION = "cier"
_BAND_COST = 2_500  # in pairs of a query and a key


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


def _working_dtype(query: Tensor) -> torch.dtype:
    """On a CPU, attention's backward pass takes three times as long in bf16."""
    return torch.float32 if query.is_cpu and query.requires_grad else query.dtype


def attention_kernel(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """PyTorch's fused attention."""
    dtype, wide = query.dtype, _working_dtype(query)
    output = scaled_dot_product_attention(query.to(wide), key.to(wide), value.to(wide), **options)
    return output.to(dtype)


def _attend_causally(
    query: Tensor, key: Tensor, value: Tensor, mutual: int = 0, **options: Any
) -> Tensor:
    """For queries that stand at the end of their keys. All may see the first `mutual` keys."""
    rows, heads, queries, width = query.shape
    key_heads, keys = key.shape[1:3]
    if queries == 1:
        # Heads that share a key head go as its queries, so that each key is read once.
        output = attention_kernel(query.reshape(rows, key_heads, -1, width), key, value, **options)
        return output.reshape(rows, 1, heads, -1)
    mask: Tensor
    if query.is_cuda and query.dtype == torch.bfloat16 and not mutual:
        from torch.nn.attention.bias import causal_lower_right

        mask = causal_lower_right(queries, keys)  # an explicit one would rule out FlashAttention
    else:
        mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries)
        mask[:, :mutual] = True
    options |= {"attn_mask": mask, "enable_gqa": heads != key_heads}
    return attention_kernel(query, key, value, **options).transpose(1, 2)


def _bands(lengths: Tensor, prefix_length: int) -> list[Tensor]:
    """The rows' numbers in one or two groups, whose padded attention costs the least."""
    lengths, order = lengths.sort(stable=True)
    areas, short = lengths * (prefix_length + lengths), torch.arange(1, len(lengths) + 1)
    saving, last_short = (short * (areas[-1] - areas)).max(dim=0)
    return list(order.tensor_split([int(last_short) + 1])) if saving > _BAND_COST else [order]


class _Blocks:
    """Tables [rows, positions] of places in a packed sequence."""

    def __init__(self, tables: Sequence[Tensor], device: torch.device) -> None:
        self._shapes = [table.shape for table in tables]
        self._places = send(torch.cat([table.flatten() for table in tables]), device)

    def of(self, states: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """From [1, heads, tokens, width] to [rows, heads, positions, width] for each table."""
        chosen = states[0].transpose(0, 1).to(dtype).index_select(0, self._places)
        parts = chosen.split([shape.numel() for shape in self._shapes])
        return [
            torch.unflatten(part, 0, shape).transpose(1, 2)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]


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
        prefix, lengths = torch.arange(prefix_length), real.sum(1)
        side_by_side = real.flatten().nonzero().squeeze(1)
        side_by_side = pad(side_by_side, (0, -(prefix_length + len(side_by_side)) % length_step))
        self.positions = send(
            torch.cat([prefix, prefix_length + side_by_side % longest])[None], device
        )
        # Where each row's tokens are in the sequence. A gap points at the token before it; no real
        # query sees it, and its output is dropped.
        self.index = prefix_length - 1 + real.flatten().cumsum(0).view(rows, longest)
        self._real = send(side_by_side, device)

        # On a GPU, padding costs less than a second round of kernels.
        bands = _bands(lengths, prefix_length) if device.type == "cpu" else [torch.arange(rows)]
        blocks = [(prefix[None], prefix[None])] if prefix_length else []
        outputs, first = pad(prefix, (0, len(side_by_side))), prefix_length
        for band in bands:
            queries = self.index[band, : lengths[band].max()]
            keys = torch.cat([prefix.expand(len(band), -1), queries], dim=1)
            blocks.append((queries, keys))
            is_real = real[band, : queries.shape[1]]
            outputs[queries[is_real]] = first + is_real.flatten().nonzero().squeeze(1)
            first += queries.numel()
        self._queries, self._keys = (_Blocks(own, device) for own in zip(*blocks, strict=True))
        self._outputs = send(outputs, device)  # each token's place among those of the blocks

    def pack(self, rows: Tensor) -> Tensor:
        """The real tokens of [rows, longest, ...], end to end."""
        return rows.flatten(0, 1).index_select(0, self._real)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        wide = _working_dtype(query)
        spread = self._queries.of(query, wide), self._keys.of(key, wide), self._keys.of(value, wide)
        blocks = [
            _attend_causally(*block, **options).flatten(0, 1) for block in zip(*spread, strict=True)
        ]
        return torch.cat(blocks).index_select(0, self._outputs).to(query.dtype)[None]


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
        """Keep these rows in this order, copying only those that change place. One may recur."""
        gaps = (rows != torch.arange(len(rows), device=rows.device)).nonzero().squeeze(1)
        movers = rows[gaps]
        for layer, states in self._layers.items():
            if len(rows) > states.shape[1]:
                self._layers[layer] = states.index_select(1, rows)
            else:
                written = states[:, :, :, : self._length]
                written.index_copy_(1, gaps, written.index_select(1, movers))
                self._layers[layer] = states[:, : len(rows)]
