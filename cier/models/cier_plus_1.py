"""cier-plus as models of format 1 were trained: it writes from an item's commonest features.

It only answers, so that those models still do.
"""

import json
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cier.backbone.prompt import NO_TOKEN, continuation, encode_targets
from cier.decoding import DecodingState, Penalised
from cier.models.base import Dimensions, Facts, ModelConfig, Pairs
from cier.models.worded import WordedConfig, WritingFromRating

_KEYWORD_TOKENS = 6


class CierPlus1Config(WordedConfig):
    user_bias_penalty: PositiveFloat
    item_bias_penalty: PositiveFloat
    bias_sharing: NonNegativeFloat
    keywords: PositiveInt


class CierPlus1(WritingFromRating):
    presets: ClassVar[dict[str, ModelConfig]] = {"paper": CierPlus1Config.model_construct()}
    config: CierPlus1Config

    def __init__(
        self, config: CierPlus1Config, dimensions: Dimensions, facts: Facts, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        # For each item, and last for an unseen one.
        self._keywords: list[list[str]] = json.loads(facts["keywords"].numpy().tobytes())["items"]

    @torch.inference_mode()
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        texts = [" ".join(own) for own in self._likeliest(pairs)]
        tokens = encode_targets(self.tokenizer, texts, _KEYWORD_TOKENS)
        filler = continuation(self.tokenizer, ",")[-1]
        tokens = tokens.masked_fill((tokens == NO_TOKEN) | (tokens == self.eos), filler)
        predicted, fed = self._rated(pairs, ratings)
        state = self._writing(self.language_model, fed, self.config.guidance, tokens)
        return predicted, Penalised(state, self.config.repetition_penalty)

    def details(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[None, list[str]]:
        return None, [", ".join(own) for own in self._likeliest(pairs)]

    def _likeliest(self, pairs: Pairs) -> list[list[str]]:
        return [self._keywords[item][: self.config.keywords] for item in pairs.item_idx.tolist()]
