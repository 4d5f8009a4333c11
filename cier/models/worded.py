"""The part of cier-plus that is trained: a backbone that writes from a rating, given as a word."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cier.backbone.continuation import Network, start_writing, teacher_force
from cier.backbone.prompt import NO_TOKEN, continuation, encode_targets, opening
from cier.decoding import DecodingState, Guided
from cier.devices import send
from cier.layers.biases import rate_by_biases
from cier.layers.ratings import RATING_WORDS, rating_distribution, soft_rating_embedding
from cier.models.adapted import Adapted, AdaptedConfig
from cier.models.base import Dimensions, Examples, Facts, Loss, Pairs, Tensors
from cier.models.baseline import text_loss

# Saved models depend on these.
_OPENING, _BEFORE_TARGET = "Review", ': "'


class WordedConfig(AdaptedConfig):
    guidance: NonNegativeFloat = 1.0
    repetition_penalty: NonNegativeFloat = 2.0


class WritingFromRating(Adapted):
    rating_cost = "low"
    config: WordedConfig
    rating_words: Tensor

    def __init__(
        self, config: WordedConfig, dimensions: Dimensions, facts: Facts, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self._opening = opening(self.tokenizer, _OPENING)
        self._before_target = continuation(self.tokenizer, _BEFORE_TARGET)
        self.register_buffer("rating_words", self._word_vectors(RATING_WORDS), persistent=False)

    @property
    def takes_rating(self) -> bool:
        return True

    def encode(self, examples: Examples) -> Tensors:
        target = encode_targets(self.tokenizer, examples.explanations, self.dimensions.max_tokens)
        return super().encode(examples) | {"target": target}

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        forced = teacher_force(self.language_model, self._lead(batch["rating"]), batch["target"])
        return {"text": text_loss(forced.logits.float(), forced.tokens)}

    def loss_sizes(self, batch: Tensors) -> dict[str, int]:
        return {"text": int((batch["target"] != NO_TOKEN).sum())}

    def rate(self, pairs: Pairs) -> Tensor:
        return rate_by_biases(self.facts, pairs).float()

    def _rated(self, pairs: Pairs, given: Tensor | None) -> tuple[Tensor, Tensor]:
        """The predicted ratings, and those to write from."""
        predicted = self.rate(pairs)
        return predicted, predicted.clamp(1, 5) if given is None else given

    def _writing(
        self, network: Network, ratings: Tensor, guidance: float, tokens: Tensor | None = None
    ) -> DecodingState:
        def at(given: Tensor) -> DecodingState:
            lead = self._lead(given, tokens)
            return start_writing(network, lead, self.dimensions.max_tokens)[1]

        if not guidance:
            return at(ratings)
        # Against the mean rating, not the opposite one, so that a usual rating is left alone.
        usual = torch.full_like(ratings, float(self.facts["mean_rating"]))
        return Guided(at(ratings), at(usual), guidance)

    def _lead(self, ratings: Tensor, tokens: Tensor | None = None) -> Tensor:
        """[rows, positions, width]: all that comes before the sentence, with any such `tokens`."""
        distribution = rating_distribution(send(ratings, self.language_model.device))
        parts = [
            self._words(self._opening).expand(len(ratings), -1, -1),
            soft_rating_embedding(distribution, self.rating_words)[:, None],
            *([] if tokens is None else [self._words(tokens)]),
            self._words(self._before_target).expand(len(ratings), -1, -1),
        ]
        return torch.cat(parts, dim=1)
