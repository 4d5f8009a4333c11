"""ERRA (Cheng et al., 2023): PETER with the user's aspects and retrieved sentences.

A training row's aspects and sentences come from its user's and item's other rows.
"""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import pad

from cier.backbone.continuation import Forced
from cier.devices import send
from cier.layers.copies import originals
from cier.layers.retrieval import SentenceEncoder, retrieve
from cier.layers.vocabulary import Vocabulary
from cier.models.base import SIDES, Dimensions, Examples, Loss, ModelConfig, Tensors
from cier.models.peter import SMALL_TRANSFORMER, SMOKE_TRANSFORMER, Peter, PeterConfig
from cier.pretrained import PretrainedName
from cier.progress import survey_listener

_NO_ASPECT = Vocabulary.EOS


class ErraConfig(PeterConfig):
    width: PositiveInt = 384
    layers: PositiveInt = 6
    rating_weight: NonNegativeFloat = 0.2
    aspect_weight: NonNegativeFloat = 0.05
    batch_size: PositiveInt = 256
    retriever: PretrainedName = "sentence-transformers/all-MiniLM-L6-v2"
    retriever_layers: PositiveInt | None = None  # keep only the first layers


def frequent_aspects(users: Sequence[int], aspects: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Two aspects for each user, with a last row for anyone; and two for each training row."""
    counts: list[Counter[int]] = [Counter() for _ in range(max(users) + 2)]
    for user, aspect in zip(users, aspects, strict=True):
        counts[user][aspect] += 1
        counts[-1][aspect] += 1
    # Taking one row out can change the first two only among the first three.
    leaders = [nsmallest(3, ((-n, aspect) for aspect, n in own.items())) for own in counts]

    def first_two(ranked: list[tuple[int, int]], without: int = _NO_ASPECT) -> list[int]:
        ranked = sorted((minus + (aspect == without), aspect) for minus, aspect in ranked)
        return [*(aspect for minus, aspect in ranked if minus), _NO_ASPECT, _NO_ASPECT][:2]

    of_row = [first_two(leaders[user], aspect) for user, aspect in zip(users, aspects, strict=True)]
    return torch.tensor([first_two(ranked) for ranked in leaders]), torch.tensor(of_row)


class Erra(Peter):
    presets: ClassVar[dict[str, ModelConfig]] = {
        "paper": ErraConfig(),
        "small": ErraConfig(**SMALL_TRANSFORMER),
        "smoke": ErraConfig(retriever_layers=1, **SMOKE_TRANSFORMER),
    }
    mutual = 4  # the user, the item and the two aspects
    rating_inputs = 3
    config: ErraConfig

    def __init__(
        self, config: ErraConfig, dimensions: Dimensions, facts: Tensors, dtype: torch.dtype
    ) -> None:
        super().__init__(config, dimensions, facts, dtype)
        retrieved = facts["user_retrieved"].shape[1]
        # The published width is the retriever's.
        self.from_retrieved = (
            nn.Identity() if retrieved == config.width else nn.Linear(retrieved, config.width)
        )

    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        """Tables by user or item have a last row for the unseen, which UNSEEN indexes."""
        facts = super().survey(config, dimensions, training, device)
        vocabulary = Vocabulary(cls.tokenizer(config, dimensions), facts["vocabulary"])
        # Features are counted whole, and numbered so that a tie goes to the first in the alphabet.
        numbers = {name: n for n, name in enumerate(sorted(set(training.features)), start=1)}
        first_tokens = pad(
            vocabulary.encode(list(numbers), 1)[:, 0], (1, 0), value=_NO_ASPECT
        ).long()
        users, items = training.pairs.user_idx, training.pairs.item_idx
        reviews = [own.unique(return_inverse=True) for own in originals(training)]
        kept, places = reviews[0]
        aspects = [numbers[training.features[row]] for row in kept.tolist()]
        of_user, of_review = frequent_aspects(users[kept].tolist(), aspects)
        facts["aspects"] = first_tokens[of_user]
        facts["training_aspects"] = first_tokens[of_review[places]]

        encoder = SentenceEncoder(config.retriever, config.retriever_layers, device)
        vectors = encoder(training.explanations, "encode sentences", survey_listener.get())
        sides = zip(SIDES, (users, items), reviews, strict=True)
        for side, owners, (kept, places) in sides:
            texts = [training.explanations[row] for row in kept.tolist()]
            of_owner, of_row = retrieve(texts, vectors[kept], owners[kept])
            slots = {text: slot for slot, text in enumerate(dict.fromkeys(of_owner + of_row))}
            embedded = encoder(list(slots), f"encode what {side}s retrieve", survey_listener.get())
            known = embedded[[slots[text] for text in of_owner]]
            facts[f"{side}_retrieved"] = torch.cat([known, known.mean(0, keepdim=True)])
            facts[f"training_{side}_retrieved"] = embedded
            facts[f"training_{side}_slot"] = torch.tensor([slots[text] for text in of_row])[places]
        return facts

    def _lead(self, rows: Tensors) -> Tensor:
        """The user, the item, two aspects, the user's and the item's sentences, and BOS."""
        ids, bos = super()._lead(rows).split(2, dim=1)
        aspects = self.transformer.embed(send(self._aspects(rows), ids.device))
        retrieved = torch.stack([self._retrieved(rows, side) for side in SIDES], dim=1)
        return torch.cat(
            [ids, aspects, self.from_retrieved(send(retrieved, ids.device)), bos], dim=1
        )

    def _aspects(self, rows: Tensors) -> Tensor:
        facts: Tensors = self.facts
        if "row" in rows:
            return facts["training_aspects"][rows["row"]]
        return facts["aspects"][rows["user_idx"]]

    def _retrieved(self, rows: Tensors, side: str) -> Tensor:
        facts: Tensors = self.facts
        if "row" in rows:
            slots = facts[f"training_{side}_slot"][rows["row"]]
            return facts[f"training_{side}_retrieved"][slots]
        return facts[f"{side}_retrieved"][rows[f"{side}_idx"]]

    def _rate(self, lead: Tensor, states: Tensor) -> Tensor:
        ratings: Tensor = self.rating(torch.cat([states[:, 1], lead[:, 0], lead[:, 1]], dim=1))
        return ratings

    def _further_losses(self, batch: Tensors, forced: Forced, predicted: Tensor) -> dict[str, Loss]:
        """Minus the log of each aspect's mean probability over the sentence's positions."""
        device, aspects = predicted.device, self._aspects(batch)
        chosen = forced.logits.gather(1, send(aspects[forced.rows], device))
        probabilities = (chosen - forced.logits.logsumexp(dim=1, keepdim=True)).exp()
        sums = predicted.new_zeros(aspects.shape).index_add(
            0, send(forced.rows, device), probabilities
        )
        means = sums / send(forced.rows.bincount()[:, None], device)
        real = aspects != _NO_ASPECT
        total = -(means.clamp(min=1e-30).log() * send(real, device)).sum()
        return {"aspect": Loss(total, int(real.sum()), self.config.aspect_weight)}
