"""cier-plus: choose the rating and the keywords first, then write the sentence from both.

docs/cier-plus.md has the method, and the ablation that kept each part.
"""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from cier.backbone.continuation import start_writing, teacher_force
from cier.backbone.prompt import NO_TOKEN, continuation, encode_targets, opening
from cier.decoding import DecodingState, Guided, Penalised
from cier.devices import send
from cier.layers.keywords import MOST_KEYWORDS, Keywords, keywords_of
from cier.layers.shared_biases import fit_shared_biases
from cier.models.adapted import SMALL, SMOKE, Adapted, AdaptedConfig
from cier.models.base import Dimensions, Examples, Loss, ModelConfig, Pairs, Tensors
from cier.models.baseline import text_loss
from cier.models.biases import Biases, BiasesConfig
from cier.models.cier import rating_distribution, soft_rating_embedding

# Saved models depend on these. A backbone knows what the words mean, while from the few low
# ratings in reviews it could hardly learn what a digit should do to a sentence.
_RATING_WORDS = (" terrible", " bad", " okay", " good", " great")
_OPENING, _FILLER, _BEFORE_TARGET = "Review", ",", ': "'
# The same in every row, so that a batch's rows start to write together.
_KEYWORD_TOKENS = 6


class CierPlusConfig(AdaptedConfig):
    inference_only: ClassVar[set[str]] = {
        "inference_batch_size",
        "keywords",
        "guidance",
        "repetition_penalty",
    }

    user_bias_penalty: PositiveFloat = 15.0
    item_bias_penalty: PositiveFloat = 10.0
    bias_sharing: NonNegativeFloat = 0.3
    keywords: int = Field(default=MOST_KEYWORDS, ge=1, le=MOST_KEYWORDS)
    guidance: NonNegativeFloat = 1.0
    repetition_penalty: NonNegativeFloat = 2.0


class CierPlus(Adapted):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": CierPlusConfig(epochs=2),
        "small": CierPlusConfig(**SMALL, epochs=1),
        "smoke": CierPlusConfig(**SMOKE),
    }
    config: CierPlusConfig
    rating_words: Tensor

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        settings = config.user_bias_penalty, config.item_bias_penalty, config.bias_sharing
        return fit_shared_biases(training, *settings) | Keywords.survey(training, dimensions.items)

    def __init__(
        self, config: CierPlusConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self.keywords = Keywords(facts)
        self.biases = Biases(BiasesConfig(), dimensions, facts, dtype)
        self._opening = opening(self.tokenizer, _OPENING)
        self._filler = continuation(self.tokenizer, _FILLER)[-1]
        self._before_target = continuation(self.tokenizer, _BEFORE_TARGET)
        words = [self._words(continuation(self.tokenizer, word)).mean(0) for word in _RATING_WORDS]
        self.register_buffer("rating_words", torch.stack(words), persistent=False)

    @property
    def takes_rating(self) -> bool:
        return True

    def encode(self, examples: Examples) -> Tensors:
        """A training row is given its own rating and keywords."""
        limit = self.dimensions.max_tokens
        return super().encode(examples) | {
            "keywords": self._spelt(keywords_of(examples, self.keywords.features)),
            "target": encode_targets(self.tokenizer, examples.explanations, limit),
        }

    def forward(self, batch: Tensors) -> dict[str, Loss]:
        lead = self._lead(batch["rating"], batch["keywords"])
        forced = teacher_force(self.language_model, lead, batch["target"])
        return {"text": text_loss(forced.logits.float(), forced.tokens)}

    def loss_sizes(self, batch: Tensors) -> dict[str, int]:
        return {"text": int((batch["target"] != NO_TOKEN).sum())}

    def rate(self, pairs: Pairs) -> Tensor:
        return self.biases.rate(pairs).float()

    @torch.inference_mode()
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        predicted, config = self.rate(pairs), self.config
        keywords = self._spelt(self._likeliest(pairs))

        def writing(given: Tensor) -> DecodingState:
            lead = self._lead(given, keywords)
            return start_writing(self.language_model, lead, self.dimensions.max_tokens)[1]

        state = writing(predicted.clamp(1, 5) if ratings is None else ratings)
        if config.guidance:
            # Against the mean rating, not the opposite one, so that a usual rating is left alone.
            usual = torch.full_like(predicted, float(self.facts["mean_rating"]))
            state = Guided(state, writing(usual), config.guidance)
        return predicted, Penalised(state, config.repetition_penalty)

    def details(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[None, list[str]]:
        return None, [", ".join(own) for own in self._likeliest(pairs)]

    def _likeliest(self, pairs: Pairs) -> list[list[str]]:
        return self.keywords.likeliest(pairs.item_idx, self.config.keywords)

    def _spelt(self, keywords: list[list[str]]) -> Tensor:
        """[rows, _KEYWORD_TOKENS], cut or filled up."""
        texts = [" ".join(own) for own in keywords]
        tokens = encode_targets(self.tokenizer, texts, _KEYWORD_TOKENS)
        return tokens.masked_fill((tokens == NO_TOKEN) | (tokens == self.eos), self._filler)

    def _lead(self, ratings: Tensor, keywords: Tensor) -> Tensor:
        """[rows, positions, width]: all that comes before the sentence."""
        distribution = rating_distribution(send(ratings, self.language_model.device))
        parts = [
            self._words(self._opening).expand(len(ratings), -1, -1),
            soft_rating_embedding(distribution, self.rating_words)[:, None],
            self._words(keywords),
            self._words(self._before_target).expand(len(ratings), -1, -1),
        ]
        return torch.cat(parts, dim=1)
