"""The floor for text: the most typical training sentence about the item's most frequent feature."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from cier.metrics.words import normalise
from cier.models.base import Dimensions, Examples, Pairs, Recommender, Tensors
from cier.pretrained import cut_texts, load_tokenizer


def most_typical(sentences: Sequence[str]) -> str:
    """The first of those nearest, by cosine, to the mean of the sentences' sets of words."""
    words = [set(normalise(sentence)) for sentence in sentences]
    counts = Counter(chain.from_iterable(words))
    shared = [sum(counts[word] for word in own) / max(len(own), 1) ** 0.5 for own in words]
    return sentences[shared.index(max(shared))]


class ItemSentence(Recommender):
    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        """A sentence for each item, and a last one from all rows, which UNSEEN indexes."""
        overall = Counter(training.features)
        by_item: list[dict[str, list[str]]] = [{} for _ in range(dimensions.items + 1)]
        rows = zip(
            training.pairs.item_idx.tolist(), training.features, training.explanations, strict=True
        )
        for item, feature, sentence in rows:
            for by_feature in (by_item[item], by_item[-1]):
                by_feature.setdefault(feature, []).append(sentence)
        # A tie between an item's features goes to the one that is more common everywhere.
        chosen = [
            most_typical(max(own.items(), key=lambda each: (len(each[1]), overall[each[0]]))[1])
            for own in by_item
        ]
        tokenizer = load_tokenizer(dimensions.tokenizer, dimensions.tokenizer_revision)
        encoded = [text.encode() for text in cut_texts(tokenizer, chosen, dimensions.max_tokens)]
        ends = torch.tensor([len(text) for text in encoded]).cumsum(0)
        return {
            "utf8": torch.frombuffer(bytearray().join(encoded), dtype=torch.uint8),
            "spans": torch.stack([torch.cat([ends.new_zeros(1), ends[:-1]]), ends], dim=1),
        }

    def explain(self, pairs: Pairs) -> list[str]:
        utf8, spans = self.facts["utf8"].numpy(), self.facts["spans"][pairs.item_idx].tolist()
        return [utf8[start:end].tobytes().decode() for start, end in spans]
