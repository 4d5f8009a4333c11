"""User and item vectors that start from the training rows, in the backbone's own word space.

In a few hundred steps, a language model does not learn to read vectors that start as noise.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from cier.backbone.prompt import NO_TOKEN
from cier.layers.biases import fit_biases
from cier.layers.ids import IdStart
from cier.layers.ratings import rating_distribution
from cier.layers.vocabulary import MOST_IDF
from cier.models.base import Examples, Tensors

# Lengths, in word vectors: of what a typical user or item has written, and of one star of bias.
# A shorter star is not learnt in the few dozen steps that a thousand rows give.
_TEXT_LENGTH, _STAR_LENGTH = 0.7, 2.0
_KEYWORD_WEIGHT = 0.5  # beside its sentence
_OPENING_WEIGHT = 0.5  # a first word is common, so IDF hides it, yet it decides the wording
_PRIOR_ROWS = 2  # that say nothing, so that an owner of few rows stays near the average
_RIDGE = 1e-3  # for a rating that no row has
_ROWS_AT_ONCE = 2**14


def rating_facts(training: Examples) -> Tensors:
    """For each side, its biases; and how each row's two biases move without its own rating.

    A row that could read its rating in its biases would teach the model to overtrust them.
    """
    fitted = fit_biases(training)
    sides = {"user": fitted.user, "item": fitted.item}
    errors = training.ratings - fitted.mean - sum(s.biases[s.owners] for s in sides.values())
    shifts = [-errors / (s.owners.bincount()[s.owners] - 1 + s.penalty) for s in sides.values()]
    return {
        "training_rating": training.ratings,
        "training_bias_shifts": torch.stack(shifts, dim=1).float(),
        **{f"training_{name}_idx": side.owners for name, side in sides.items()},
        **{f"training_{name}_bias": side.biases.float() for name, side in sides.items()},
    }


class WordSpace:
    """Texts as IDF-weighted means of word vectors, less what rows of their rating share."""

    def __init__(
        self, words: Tensor, sentences: Tensor, keywords: Tensor, ratings: Tensor, praise: Tensor
    ) -> None:
        """`praise` is the direction from bad to great. Texts are filled up with NO_TOKEN."""
        # Words share much of their vectors, and a backbone reads a vector without that part badly.
        self._origin = words.mean(0)
        self._ratings = rating_distribution(ratings)
        self._words, self._sentences, self._keywords = words, sentences, keywords
        counts = sentences[sentences != NO_TOKEN].bincount(minlength=len(words))
        self._idf = (len(sentences) / counts.clamp(min=1)).log().clamp(0, MOST_IDF)
        self._centre = normalize(counts * self._idf, p=1, dim=0) @ words
        self._length = float(words.norm(dim=1).mean())
        self._praise = normalize(praise, dim=0)
        self._star = _STAR_LENGTH * self._length * self._praise

    def starts(self, owners: Sequence[Tensor], biases: Sequence[Tensor]) -> list[IdStart]:
        """For each side, from the owner of every row and the bias of every owner."""
        ratings = self._ratings
        sums = [torch.zeros(len(each), len(self._star)) for each in biases]
        by_rating = torch.zeros(5, len(self._star))
        for rows in torch.arange(len(ratings)).split(_ROWS_AT_ONCE):
            texts = self._rows(rows)
            by_rating += ratings[rows].T @ texts
            for total, own in zip(sums, owners, strict=True):
                total.index_add_(0, own[rows], texts)
        # Or a row's own sentence would give its rating away, and the text would not need the slot.
        usual = torch.linalg.solve(ratings.T @ ratings + _RIDGE * torch.eye(5), by_rating)
        for total, own in zip(sums, owners, strict=True):
            total -= torch.zeros(len(total), 5).index_add_(0, own, ratings) @ usual
        return [self._start(*side) for side in zip(sums, owners, biases, strict=True)]

    def _start(self, sums: Tensor, owners: Tensor, biases: Tensor) -> IdStart:
        counts = owners.bincount()[:, None]
        written = sums / (counts + _PRIOR_ROWS)
        # That direction is left to the bias, which a training row reads without its own rating.
        written -= torch.outer(written @ self._praise, self._praise)
        typical = ((counts * written.square()).sum() / len(owners)).sqrt().clamp(min=1e-3)
        written *= _TEXT_LENGTH * self._length / typical
        return IdStart(self._origin, written + torch.outer(biases, self._star), self._star)

    def _rows(self, rows: Tensor) -> Tensor:
        sentences = self._sentences[rows]
        return (
            self._means(sentences)
            + _KEYWORD_WEIGHT * self._means(self._keywords[rows])
            + _OPENING_WEIGHT * self._means(sentences[:, :1])
        )

    def _means(self, tokens: Tensor) -> Tensor:
        known = tokens.clamp(min=0).long()
        weights = self._idf[known] * (tokens != NO_TOKEN)
        sums = embedding_bag(known, self._words, per_sample_weights=weights, mode="sum")
        return normalize(sums - weights.sum(1, keepdim=True) * self._centre)
