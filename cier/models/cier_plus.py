"""Our model: it writes from the rating, in the words of this user and of this item's reviewers.

docs/cier-plus.md has the method, and the ablation that kept each part.
"""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize, pad

from cier.backbone.continuation import Narrowed
from cier.backbone.prompt import NO_TOKEN
from cier.decoding import DecodingState, beam_decode
from cier.devices import send
from cier.layers import habits, phrases
from cier.layers.biases import biases_with_newcomers, fit_biases
from cier.layers.shared_biases import fit_shared_biases
from cier.layers.steering import Steered
from cier.layers.vocabulary import Vocabulary
from cier.models.adapted import MEDIUM, SMALL, SMOKE
from cier.models.base import Dimensions, Examples, Facts, ModelConfig, Pairs
from cier.models.worded import WordedConfig, WritingFromRating
from cier.pretrained import load_tokenizer

# Sharing explains some of each bias, so what is left is held closer to zero than the floor's.
_PENALTY_FACTOR = 1.5
# The least and the most, of a token's chance to its usual one. Unbounded, the gain of a word that
# was written once would grow with the data.
_RATIOS = 0.3, 150.0
_LACKING_SHARE = 0.3  # of its loss, for a token that the history has less often than usual
_COMMON_IDF = 3.0  # below it, a token such as "the" may be repeated more cheaply
# So that a sentence is neither a fragment nor padded out. Fewer, if most reviewers write fewer.
_REWARDED_TOKENS = 12
_HOPELESS = 2.0  # a draft this far behind a finished sentence is dropped
# Guidance doubles the work, and changes little within this many stars of the mean rating.
_USUAL_WITHIN = 0.5
# At a good rating the backbone has no complaint to follow these with, and writes more praise.
_HEDGES = {"but", "though", "although", "however"}


class CierPlusConfig(WordedConfig):
    inference_only: ClassVar[set[str]] = {
        "inference_batch_size",
        "guidance",
        "repetition_penalty",
        "habit_weight",
        "rarity_weight",
        "item_emphasis",
        "gain_decay",
        "phrase_weight",
        "invention_penalty",
        "hedging_penalty",
        "beam_width",
        "length_reward",
    }

    # Estimated from the training rows, if none.
    user_bias_penalty: PositiveFloat | None = None
    item_bias_penalty: PositiveFloat | None = None
    bias_sharing: NonNegativeFloat = 0.3
    guidance: NonNegativeFloat = 2.0
    repetition_penalty: NonNegativeFloat = 3.0
    habit_weight: NonNegativeFloat = 23.0
    rarity_weight: NonNegativeFloat = 0.5
    item_emphasis: NonNegativeFloat = 1.75
    gain_decay: NonNegativeFloat = 0.03
    phrase_weight: NonNegativeFloat = 1.8
    invention_penalty: NonNegativeFloat = 3.5
    hedging_penalty: NonNegativeFloat = 4.0
    beam_width: PositiveInt = 4
    length_reward: NonNegativeFloat = 1.2


# A row is decoded as several drafts, so a batch has fewer rows than CIER's.
_SMALL: dict[str, Any] = SMALL | {"epochs": 1, "inference_batch_size": 128}
_MEDIUM: dict[str, Any] = _SMALL | MEDIUM | {"inference_batch_size": 64}


class CierPlus(WritingFromRating):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": CierPlusConfig(epochs=2, inference_batch_size=16),
        "medium": CierPlusConfig(**_MEDIUM),
        "small": CierPlusConfig(**_SMALL),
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
        words = habits.fit_habits(tokenizer, training)
        return biases | words | phrases.survey_phrases(tokenizer, training)

    def __init__(
        self, config: CierPlusConfig, dimensions: Dimensions, facts: Facts, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        self._sentences = phrases.Sentences(facts)
        self.vocabulary = Vocabulary(self.tokenizer, facts["tokens"])
        self._stems, self._begins_word = self.vocabulary.stems(), self.vocabulary.begins_word()
        words = self.texts([[number] for number in range(len(self.vocabulary))])
        self._hedges = torch.tensor([word.lower() in _HEDGES for word in words])
        lengths = (facts["sentences"] != NO_TOKEN).sum(1)
        rewarded = min(_REWARDED_TOKENS, float(lengths.float().quantile(0.75)))
        self._is_rewarded = torch.arange(dimensions.max_tokens + 1) < rewarded
        spelt = facts["feature_endings"]
        endings = self.vocabulary.numbers(spelt).long()
        self._feature_endings = endings[((endings == NO_TOKEN) == (spelt == NO_TOKEN)).all(dim=1)]

    def with_newcomers(self, rows: Examples) -> Self:
        if self.facts["is_lower_case"]:
            rows = replace(rows, explanations=[each.lower() for each in rows.explanations])
        extended = copy(self)
        extended.facts = (
            self.facts
            | biases_with_newcomers(self.facts, rows)
            | habits.habits_with_newcomers(self.facts, self.tokenizer, rows)
            | phrases.phrases_with_newcomers(self.facts, self.tokenizer, rows)
        )
        extended._sentences = phrases.Sentences(extended.facts)
        return extended

    def predict(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, list[str]]:
        predicted, fed = self._rated(pairs, ratings)
        limit, width = self.dimensions.max_tokens, self.config.beam_width
        texts: dict[int, str] = {}
        is_usual = self._usual(fed)
        for rows in (is_usual.nonzero()[:, 0], (~is_usual).nonzero()[:, 0]):
            if len(rows):
                _, state = self.start(pairs[rows], fed[rows])
                sentences = beam_decode(state, Vocabulary.EOS, limit, width, _HOPELESS)
                texts |= dict(zip(rows.tolist(), self.texts(sentences), strict=True))
        return predicted, [texts[row] for row in range(len(pairs))]

    @torch.inference_mode()
    def start(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[Tensor, DecodingState]:
        """The state numbers the tokens as `vocabulary` does."""
        predicted, fed = self._rated(pairs, ratings)
        config, device = self.config, self.language_model.device
        network = Narrowed(self.language_model, self.vocabulary.tokens)
        state = self._writing(network, fed, 0 if self._usual(fed).all() else config.guidance)

        histories, is_commonplace = self._sentences.of(pairs)
        of_user, of_item = map(self._renumbered, histories)
        personal = torch.cat([of_user, of_item], 1).masked_fill(is_commonplace[..., None], NO_TOKEN)
        side_weights = self.facts["habit_weights"].sum(1).tolist()
        invention = config.invention_penalty * self._unnamed(of_item)
        endings, is_whole = self._feature_endings, self._feature_endings[:, 0] == NO_TOKEN
        raised = self._gains(pairs).index_add_(1, endings[is_whole, 1], -invention[:, is_whole])
        raised[:, self._hedges] -= config.hedging_penalty * (fed[:, None] - 3).clamp(0, 1)
        rarity = (habits.idf(self.facts["token_rates"][0]) / _COMMON_IDF).clamp(max=1).square()
        return predicted, Steered(
            state,
            send(raised, device),
            list(zip((send(of_user, device), send(of_item, device)), side_weights, strict=True)),
            personal=send(personal, device),
            feature_endings=send(endings[~is_whole], device),
            ending_penalties=send(invention[:, ~is_whole], device),
            stems=send(self._stems, device),
            repetition_penalties=send(config.repetition_penalty * pad(rarity, (1, 0)), device),
            length_rewards=send(config.length_reward * self._is_rewarded, device),
            phrase_weight=config.phrase_weight,
            gain_decay=config.gain_decay,
        )

    def texts(self, sentences: list[list[int]]) -> list[str]:
        return self.vocabulary.texts(sentences)

    def details(self, pairs: Pairs, ratings: Tensor | None = None) -> tuple[None, list[str]]:
        """The keyword is the feature that the history raises most, of those that the item has."""
        before, tokens = self._feature_endings.T
        (_, of_item), _ = self._sentences.of(pairs)
        is_named = ~self._unnamed(self._renumbered(of_item)) & (before == NO_TOKEN)
        best, places = pad(self._gains(pairs)[:, tokens] * is_named, (0, 1)).max(dim=1)
        chosen = zip(pad(tokens, (0, 1))[places].tolist(), best.tolist(), strict=True)
        return None, self.texts([[token] if gain > 0 else [] for token, gain in chosen])

    def _usual(self, ratings: Tensor) -> Tensor:
        return (ratings - float(self.facts["mean_rating"])).abs() < _USUAL_WITHIN

    def _renumbered(self, tokens: Tensor) -> Tensor:
        """A newcomer's token that the vocabulary lacks becomes EOS, which no draft holds."""
        numbers = self.vocabulary.numbers(tokens).long().clamp(min=Vocabulary.EOS)
        return numbers.where(tokens != NO_TOKEN, NO_TOKEN)

    def _gains(self, pairs: Pairs) -> Tensor:
        """[pairs, vocabulary]. A row with a thin history gets gains as large as any other's."""
        config, rates = self.config, self.facts["token_rates"][0]
        excess = habits.excess(self.facts, "user", pairs.user_idx)
        excess += config.item_emphasis * habits.excess(self.facts, "item", pairs.item_idx)
        # A gain for a word's later pieces would attach them to other words.
        stress = habits.idf(rates).sqrt() * self._begins_word[1:]
        gains = config.habit_weight * normalize(excess * stress)
        gains = gains.maximum(_LACKING_SHARE * gains)
        gains += config.rarity_weight * (1 + excess / rates).clamp(*_RATIOS).log()
        return pad(gains, (1, 0))

    def _unnamed(self, of_item: Tensor) -> Tensor:
        """[pairs, features]: those that none of the item's sentences name, if it has any."""
        has_sentences = (of_item != NO_TOKEN).flatten(1).any(dim=1, keepdim=True)
        return has_sentences & ~phrases.hold(of_item, self._feature_endings)
