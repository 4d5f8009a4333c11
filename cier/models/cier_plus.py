"""Our model: it writes from the rating, in the words of this user and of this item's reviewers.

docs/cier-plus.md has the method, and the ablation that kept each part.
"""

from copy import copy
from typing import Any, ClassVar, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize, pad

from cier.decoding import DecodingState
from cier.devices import send
from cier.layers import habits
from cier.layers.biases import biases_with_newcomers, fit_biases
from cier.layers.phrases import Sentences, phrases_with_newcomers, survey_phrases
from cier.layers.shared_biases import fit_shared_biases
from cier.layers.steering import Steered
from cier.models.adapted import MEDIUM, SMALL, SMOKE
from cier.models.base import Dimensions, Examples, Facts, ModelConfig, Pairs
from cier.models.worded import WordedConfig, WritingFromRating
from cier.pretrained import load_tokenizer

# Sharing explains some of each bias, so what is left is held closer to zero than the floor's.
_PENALTY_FACTOR = 1.5
_LEAST_RATIO = 0.3  # to its usual chance, of a token that the history lacks
# Added to the logit of EOS at first, and then for each token past half of the longest sentence.
_EARLY_END, _LATE_END = -1.0, 0.7


class CierPlusConfig(WordedConfig):
    inference_only: ClassVar[set[str]] = {
        "inference_batch_size",
        "guidance",
        "repetition_penalty",
        "habit_weight",
        "rarity_weight",
        "item_emphasis",
        "phrase_weight",
        "plausible_within",
        "invention_penalty",
    }

    # Estimated from the training rows, if none.
    user_bias_penalty: PositiveFloat | None = None
    item_bias_penalty: PositiveFloat | None = None
    bias_sharing: NonNegativeFloat = 0.3
    guidance: NonNegativeFloat = 2.0
    habit_weight: NonNegativeFloat = 22.0
    rarity_weight: NonNegativeFloat = 0.5
    item_emphasis: NonNegativeFloat = 1.75
    phrase_weight: NonNegativeFloat = 1.0
    plausible_within: PositiveFloat = 5.0
    invention_penalty: NonNegativeFloat = 4.0


class CierPlus(WritingFromRating):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": CierPlusConfig(epochs=2),
        "medium": CierPlusConfig(**SMALL | MEDIUM, epochs=1),
        "small": CierPlusConfig(**SMALL, epochs=1),
        "smoke": CierPlusConfig(**SMOKE),
    }
    reads_tables = True
    config: CierPlusConfig

    @classmethod
    def survey(cls, config: Any, dimensions: Dimensions, training: Examples, device: str) -> Facts:
        tokenizer = load_tokenizer(config.backbone, config.backbone_revision)
        floor = fit_biases(training)
        biases = fit_shared_biases(
            training,
            config.user_bias_penalty or _PENALTY_FACTOR * floor.user.penalty,
            config.item_bias_penalty or _PENALTY_FACTOR * floor.item.penalty,
            config.bias_sharing,
        )
        return biases | habits.fit_habits(tokenizer, training) | survey_phrases(tokenizer, training)

    def __init__(
        self, config: CierPlusConfig, dimensions: Dimensions, facts: Facts, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self._sentences = [Sentences(facts, side) for side in habits.SIDES]

    def with_newcomers(self, rows: Examples) -> Self:
        extended = copy(self)
        extended.facts = (
            self.facts
            | biases_with_newcomers(self.facts, rows)
            | habits.habits_with_newcomers(self.facts, self.tokenizer, rows)
            | phrases_with_newcomers(self.facts, self.tokenizer, rows)
        )
        extended._sentences = [Sentences(extended.facts, side) for side in habits.SIDES]
        return extended

    @torch.inference_mode()
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        predicted, config, device = self.rate(pairs), self.config, self.language_model.device
        state = self._writing(predicted.clamp(1, 5) if ratings is None else ratings)
        of_user, of_item = (
            self._sentences[0].of(pairs.user_idx),
            self._sentences[1].of(pairs.item_idx),
        )
        raised = self._gains(pairs) - config.invention_penalty * self._unnamed(of_item, pairs)
        weights = self.facts["habit_weights"].sum(1).tolist()
        late = (
            torch.arange(self.dimensions.max_tokens + 1) - self.dimensions.max_tokens // 2
        ).clamp(min=0)
        return predicted, Steered(
            state,
            # A backbone may have more logits than its tokenizer has tokens.
            send(pad(raised, (0, state.logits.shape[1] - raised.shape[1])), device),
            list(zip((send(of_user, device), send(of_item, device)), weights, strict=True)),
            config.phrase_weight,
            config.plausible_within,
            config.repetition_penalty,
            self.eos,
            send(_EARLY_END + _LATE_END * late, device),
        )

    def details(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[None, list[str]]:
        """The keyword is the feature that the history raises most, of those that the item has."""
        features = self.facts["feature_tokens"]
        named = ~self._unnamed(self._sentences[1].of(pairs.item_idx), pairs)
        gains = pad((self._gains(pairs) * named)[:, features], (0, 1))
        best, places = gains.max(dim=1)
        tokens = pad(features, (0, 1))[places].tolist()
        chosen = zip(tokens, best.tolist(), strict=True)
        return None, self.texts([[token] if gain > 0 else [] for token, gain in chosen])

    def _gains(self, pairs: Pairs) -> Tensor:
        """[pairs, vocabulary]. A row with a thin history gets gains as large as any other's."""
        config, rates = self.config, self.facts["token_rates"][0]
        excess = habits.excess(self.facts, "user", pairs.user_idx)
        excess += config.item_emphasis * habits.excess(self.facts, "item", pairs.item_idx)
        gains = config.habit_weight * normalize(excess * habits.idf(rates))
        ratios = (1 + excess / rates.clamp(min=1e-9)).clamp(min=_LEAST_RATIO)
        gains += config.rarity_weight * ratios.log()
        return gains

    def _unnamed(self, of_item: Tensor, pairs: Pairs) -> Tensor:
        """[pairs, vocabulary]: the features that none of the item's sentences name."""
        unnamed = torch.zeros(len(pairs), 1 + self.facts["token_rates"].shape[1], dtype=torch.bool)
        unnamed[:, 1 + self.facts["feature_tokens"]] = (
            (of_item >= 0).flatten(1).any(1, keepdim=True)
        )
        return unnamed.scatter_(1, 1 + of_item.flatten(1), False)[:, 1:]
