"""The features that a sentence names, and those that an item's next review is likely to."""

import json
from collections import Counter
from collections.abc import Container
from heapq import nlargest
from itertools import chain

import torch
from torch import Tensor

from cier.metrics.words import normalise
from cier.models.base import Examples, Tensors

MOST_KEYWORDS = 3
# All items' features count for as much as this many rows of the item's own.
_PRIOR_ROWS = 6


def keywords_of(examples: Examples, known: Container[str]) -> list[list[str]]:
    """Each row's own feature and the first others that its sentence names, in its order."""
    found = []
    for own, sentence in zip(examples.features, examples.explanations, strict=True):
        words = dict.fromkeys([*normalise(sentence), own])
        others = [word for word in words if word != own and word in known][: MOST_KEYWORDS - 1]
        found.append([word for word in words if word == own or word in others])
    return found


class Keywords:
    @staticmethod
    def survey(training: Examples, items: int) -> Tensors:
        """The likeliest of each item's features; last, those of all items, which UNSEEN indexes."""
        overall = Counter(training.features)
        named = keywords_of(training, overall)
        mentions = Counter(chain.from_iterable(named))
        by_item: list[Counter[str]] = [Counter() for _ in range(items + 1)]
        for item, own in zip(training.pairs.item_idx.tolist(), named, strict=True):
            by_item[item].update(own)
        # A model that was seldom given several keywords in training should not get them now.
        count = sorted(map(len, named))[len(named) * 19 // 20]
        commonest = [name for name, _ in overall.most_common(count)]

        def likeliest(own: Counter[str]) -> list[str]:
            def expected_rows(name: str) -> float:
                # A mention counts as often as a mention of that word is its row's feature.
                return overall[name] * (own[name] / mentions[name] + _PRIOR_ROWS / len(named))

            return nlargest(count, own or commonest, key=expected_rows)

        text = json.dumps({"features": list(overall), "items": list(map(likeliest, by_item))})
        return {"keywords": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}

    def __init__(self, facts: Tensors) -> None:
        stored = json.loads(facts["keywords"].numpy().tobytes())
        self.features: set[str] = set(stored["features"])
        self._by_item: list[list[str]] = stored["items"]

    def likeliest(self, item_idx: Tensor, count: int) -> list[list[str]]:
        return [self._by_item[item][:count] for item in item_idx.tolist()]
