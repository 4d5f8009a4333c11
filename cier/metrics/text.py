"""BLEU, ROUGE and USR, in percent."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cier.metrics.metric import Metric
from cier.metrics.words import Sentences

USR = Metric("usr", "USR", "explanations")
BLEU_1 = Metric("bleu1", "BLEU-1", "explanations")
BLEU_4 = Metric("bleu4", "BLEU-4", "explanations")
ROUGE_1 = Metric("rouge1", "ROUGE-1", "explanations")
ROUGE_2 = Metric("rouge2", "ROUGE-2", "explanations")
ROUGE_L = Metric("rougeL", "ROUGE-L", "explanations")

Column = NDArray[Any]


class _Overlap(NamedTuple):
    """How the n-grams of one order match, row by row."""

    matched: Column  # each counted at most as often as its reference has it
    produced: Column
    recall: Column  # of distinct n-grams


class TextMatches:
    """Each row's counts, so that any subset of the rows is scored without matching again."""

    def __init__(self, references: Sentences, outputs: Sentences) -> None:
        self._overlaps = list(_overlaps(references, outputs, highest_order=4))
        self._reference_lengths = np.fromiter(map(len, references), dtype=np.int64)
        self._rouge_l = np.fromiter(map(_rouge_l, references, outputs), dtype=float)

    def metrics(self, rows: Column | slice = slice(None)) -> dict[str, float]:
        overlaps = [_Overlap(*(column[rows] for column in each)) for each in self._overlaps]
        reference_length = int(self._reference_lengths[rows].sum())
        return {
            BLEU_1.key: 100 * _bleu(overlaps[:1], reference_length),
            BLEU_4.key: 100 * _bleu(overlaps, reference_length),
            ROUGE_1.key: 100 * float(overlaps[0].recall.mean()),
            ROUGE_2.key: 100 * float(overlaps[1].recall.mean()),
            ROUGE_L.key: 100 * float(self._rouge_l[rows].mean()),
        }


def sentence_numbers(outputs: Sentences) -> Column:
    """A number for each row, the same where the words are."""
    numbers: dict[tuple[str, ...], int] = {}
    return np.array([numbers.setdefault(tuple(output), len(numbers)) for output in outputs])


def unique_sentence_ratio(numbers: Column) -> float:
    return 100 * len(np.unique(numbers)) / len(numbers)


def _overlaps(references: Sentences, outputs: Sentences, highest_order: int) -> Iterator[_Overlap]:
    """Match all rows at once, by giving each (row, n-gram) a number."""
    rows = len(references)
    sentences = [*references, *outputs]
    lengths = np.fromiter(map(len, sentences), dtype=np.int64)
    numbers = {word: n for n, word in enumerate(dict.fromkeys(chain.from_iterable(sentences)))}
    words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), dtype=np.int64)
    sentence = np.repeat(np.arange(2 * rows), lengths)
    ends = lengths.cumsum()[sentence]

    starts: NDArray[np.int64] = np.arange(len(words))
    grams = sentence % rows  # the empty n-gram of each row
    row_of_gram = np.arange(rows)
    for order in range(1, highest_order + 1):
        fits = starts + order <= ends[starts]
        starts = starts[fits]
        extended = grams[fits] * len(numbers) + words[starts + order - 1]
        distinct, grams = np.unique(extended, return_inverse=True)
        row_of_gram = row_of_gram[distinct // len(numbers)]
        is_output = sentence[starts] >= rows
        wanted = np.bincount(grams[~is_output], minlength=len(distinct))
        produced = np.bincount(grams[is_output], minlength=len(distinct))
        matched = np.minimum(wanted, produced)
        found_by_row = np.bincount(row_of_gram[matched > 0], minlength=rows)
        wanted_by_row = np.bincount(row_of_gram[wanted > 0], minlength=rows)
        recall = found_by_row / wanted_by_row.clip(min=1)
        matched_by_row = np.bincount(row_of_gram, matched, minlength=rows)
        yield _Overlap(matched_by_row, (lengths[rows:] - order + 1).clip(min=0), recall)


def _bleu(overlaps: Sequence[_Overlap], reference_length: int) -> float:
    if not all(overlap.matched.any() for overlap in overlaps):
        return 0.0
    log_precision = fmean(math.log(each.matched.sum() / each.produced.sum()) for each in overlaps)
    log_brevity = min(0.0, 1 - reference_length / overlaps[0].produced.sum())
    return math.exp(log_precision + log_brevity)


def _rouge_l(reference: Sequence[str], output: Sequence[str]) -> float:
    common = common_subsequence_length(reference, output)
    if common == 0:
        return 0.0
    precision, recall = common / len(output), common / len(reference)
    return precision * recall * (precision**2 + recall**2) / (precision**3 + recall**3)


def common_subsequence_length(first: Sequence[str], second: Sequence[str]) -> int:
    """The usual table, with each of its rows held in the bits of one integer."""
    places: dict[str, int] = {}
    for place, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << place
    unmatched = everything = (1 << len(first)) - 1
    for word in second:
        if hits := unmatched & places.get(word, 0):
            unmatched = ((unmatched + hits) | (unmatched - hits)) & everything
    return len(first) - unmatched.bit_count()
