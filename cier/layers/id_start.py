"""User and item vectors that start from the training rows, in the backbone's own word space.

In a few hundred steps, a language model does not learn to read vectors that start as noise.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from cier.backbone.prompt import NO_TOKEN
from cier.layers.biases import fit_biases
from cier.layers.ids import IdStart
from cier.layers.ratings import rating_distribution
from cier.layers.vocabulary import MOST_IDF
from cier.models.base import SIDES, Examples, Tensors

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


def id_starts(rows: Tensors, words: Tensor, praise: Tensor) -> dict[str, IdStart]:
    """Each side's start: what its owners wrote, and their biases along `praise` (bad to great).

    `rows` are the `rating_facts` without their prefix, and each row's `explanation` and `keyword`.
    """
    length, praise = float(words.norm(dim=1).mean()), normalize(praise, dim=0)
    star = _STAR_LENGTH * length * praise
    # Words share much of their vectors, and a backbone reads a vector without that part badly.
    origin = words.mean(0)
    starts = {}
    for side, sums in _sums_apart_from_ratings(rows, words).items():
        counts = rows[f"{side}_idx"].bincount()[:, None]
        written = sums / (counts + _PRIOR_ROWS)
        # That direction is left to the bias, which a training row reads without its own rating.
        written -= torch.outer(written @ praise, praise)
        typical = ((counts * written.square()).sum() / counts.sum()).sqrt().clamp(min=1e-3)
        written *= _TEXT_LENGTH * length / typical
        starts[side] = IdStart(origin, written + torch.outer(rows[f"{side}_bias"], star), star)
    return starts


def _sums_apart_from_ratings(rows: Tensors, words: Tensor) -> Tensors:
    """For each side, the sum of every owner's texts, less what rows of their ratings share.

    Otherwise a row's own sentence would give its rating away, and the text would not need the slot.
    """
    ratings, width = rating_distribution(rows["rating"]), words.shape[1]
    sums = {side: torch.zeros(len(rows[f"{side}_bias"]), width) for side in SIDES}
    by_rating = torch.zeros(5, width)
    for chunk, texts in _text_vectors(rows["explanation"], rows["keyword"], words):
        by_rating += ratings[chunk].T @ texts
        for side, total in sums.items():
            total.index_add_(0, rows[f"{side}_idx"][chunk], texts)
    usual = torch.linalg.solve(ratings.T @ ratings + _RIDGE * torch.eye(5), by_rating)
    for side, total in sums.items():
        total -= torch.zeros(len(total), 5).index_add_(0, rows[f"{side}_idx"], ratings) @ usual
    return sums


def _text_vectors(
    sentences: Tensor, keywords: Tensor, words: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Chunks of row numbers, with each row's centred, IDF-weighted mean of word vectors."""
    counts = sentences[sentences != NO_TOKEN].bincount(minlength=len(words))
    idf = (len(sentences) / counts.clamp(min=1)).log().clamp(0, MOST_IDF)
    centre = normalize(counts * idf, p=1, dim=0) @ words

    def means(tokens: Tensor) -> Tensor:
        known = tokens.clamp(min=0).long()
        weights = idf[known] * (tokens != NO_TOKEN)
        sums = embedding_bag(known, words, per_sample_weights=weights, mode="sum")
        return normalize(sums - weights.sum(1, keepdim=True) * centre)

    for chunk in torch.arange(len(sentences)).split(_ROWS_AT_ONCE):
        said = means(sentences[chunk]) + _KEYWORD_WEIGHT * means(keywords[chunk])
        yield chunk, said + _OPENING_WEIGHT * means(sentences[chunk, :1])
