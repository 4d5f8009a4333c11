"""DeepCoNN (Zheng, Noroozi and Yu, 2017): two convolutional towers and a factorisation machine."""

from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cier.layers.history import spans
from cier.layers.reviews import Reviews, TextConvolution, percentile
from cier.models.base import Dimensions, ModelConfig, Pairs, Shrinkage, Tensors
from cier.models.review_reader import SMALL_READER, SMOKE_READER, ReviewReader, ReviewReaderConfig


class DeepConnConfig(ReviewReaderConfig):
    factors: PositiveInt = 8
    length_percentile: Shrinkage = 0.85


class _Tower(nn.Module):
    """Reads all of a user's or item's texts as one document."""

    def __init__(self, config: DeepConnConfig, reviews: Reviews, side: str) -> None:
        super().__init__()
        self.reviews, self.history = reviews, reviews.histories[side]
        documents = reviews.owners[side].bincount(reviews.lengths.double())
        self.limit = percentile(documents, config.length_percentile)
        self.convolution = TextConvolution(reviews.vocabulary, config.word_width, config.filters)
        self.output = nn.Sequential(
            nn.Dropout(config.dropout), nn.Linear(config.filters, config.width)
        )

    def forward(self, owners: Tensor, own_rows: Tensor | None) -> Tensor:
        rows, counts = self.history.rows(owners, own_rows, self.limit)
        document, place = spans(counts)
        lengths = self.reviews.lengths[rows]
        before = lengths.cumsum(0) - lengths
        before = before - before[torch.arange(len(rows)) - place]  # tokens, within its document
        lengths = torch.minimum(lengths, self.limit - before).clamp(min=0)
        documents = torch.zeros_like(counts).index_add(0, document, lengths)
        read: Tensor = self.output(self.convolution(self.reviews.tokens(rows, lengths), documents))
        return read


class DeepConn(ReviewReader):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": DeepConnConfig(),
        "small": DeepConnConfig(**SMALL_READER),
        "smoke": DeepConnConfig(**SMOKE_READER),
    }
    config: DeepConnConfig

    def __init__(
        self, config: DeepConnConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        reviews = Reviews(facts)
        self.user, self.item = _Tower(config, reviews, "user"), _Tower(config, reviews, "item")
        self.linear = nn.Linear(2 * config.width, 1)
        self.factors = nn.Parameter(torch.empty(2 * config.width, config.factors))
        nn.init.uniform_(self.factors, -0.1, 0.1)

    def rate_without(self, pairs: Pairs, own_rows: Tensor | None) -> Tensor:
        towers = [self.user(pairs.user_idx, own_rows), self.item(pairs.item_idx, own_rows)]
        both = torch.cat(towers, dim=1)
        pairwise = ((both @ self.factors).square() - both.square() @ self.factors.square()).sum(1)
        ratings: Tensor = self.mean_rating + self.linear(both).squeeze(1) + pairwise / 2
        return ratings
