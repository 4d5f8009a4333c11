"""The floor that knows nothing: one training sentence for every row."""

import random
from collections import Counter
from itertools import chain
from typing import Any

import numpy as np
import torch

from cier.metrics.features import FMR, FeatureMatches
from cier.metrics.text import BLEU_1, ROUGE_1, ROUGE_L, TextMatches
from cier.metrics.words import split_words
from cier.models.base import Dimensions, Examples, Pairs, Recommender, Tensors
from cier.pretrained import cut_texts, load_tokenizer

_CANDIDATES, _FINALISTS, _JUDGING_ROWS = 20_000, 40, 1_000


def best_sentence(sentences: list[str], features: list[str]) -> str:
    """The one whose FMR, BLEU-1, ROUGE-1 and ROUGE-L against the others have the highest product.

    Only those with the commonest words and features are scored.
    """
    words = split_words(sentences)
    word_rows, feature_rows = Counter(chain.from_iterable(map(set, words))), Counter(features)

    def promise(number: int) -> float:
        own = set(words[number])
        return sum(word_rows[w] for w in own) ** 3 * (1 + sum(feature_rows[w] for w in own))

    references, features = words[:_JUDGING_ROWS], features[:_JUDGING_ROWS]

    def merit(number: int) -> float:
        outputs = [words[number]] * len(references)
        metrics = TextMatches(references, outputs).metrics()
        metrics |= FeatureMatches(features, outputs).metrics()
        # Plus 1, so that the others decide where no feature is a word of any sentence.
        return float(np.prod([1 + metrics[each.key] for each in (FMR, BLEU_1, ROUGE_1, ROUGE_L)]))

    distinct = {sentence: number for number, sentence in enumerate(sentences)}.values()
    return sentences[max(sorted(distinct, key=promise)[-_FINALISTS:], key=merit)]


class Constant(Recommender):
    @classmethod
    def survey(
        cls, config: Any, dimensions: Dimensions, training: Examples, device: str
    ) -> Tensors:
        count = len(training.pairs)
        sample = random.Random(0).sample(range(count), min(count, _CANDIDATES))
        tokenizer = load_tokenizer(dimensions.tokenizer, dimensions.tokenizer_revision)
        sentences = [training.explanations[row] for row in sample]
        sentences = cut_texts(tokenizer, sentences, dimensions.max_tokens)
        chosen = best_sentence(sentences, [training.features[row] for row in sample])
        return {"utf8": torch.tensor(list(chosen.encode()), dtype=torch.uint8)}

    def explain(self, pairs: Pairs) -> list[str]:
        return [self.facts["utf8"].numpy().tobytes().decode()] * len(pairs)
