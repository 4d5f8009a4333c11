"""BLEU, ROUGE, USR and Distinct-n, in percent."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cier.metrics.metric import LOWER, Metric
from cier.metrics.words import Sentences

USR = Metric(
    "usr", "USR", "explanations", meaning="Unique sentence ratio: distinct explanations over rows"
)
BLEU_1 = Metric(
    "bleu1",
    "BLEU-1",
    "explanations",
    meaning="The explanations' words that their reviews have, less a penalty for brevity",
)
BLEU_4 = Metric(
    "bleu4", "BLEU-4", "explanations", meaning="As BLEU-1, for runs of up to four words"
)
ROUGE_1 = Metric(
    "rouge1", "ROUGE-1", "explanations", meaning="The review's words that the explanation has"
)
ROUGE_2 = Metric(
    "rouge2",
    "ROUGE-2",
    "explanations",
    meaning="The review's pairs of words that the explanation has",
)
ROUGE_L = Metric(
    "rougeL",
    "ROUGE-L",
    "explanations",
    meaning="The longest sequence of words that explanation and review share, over their lengths",
)
DISTINCT_1 = Metric(
    "distinct1",
    "Distinct-1",
    "further",
    meaning="Distinct words over all words of the explanations",
)
DISTINCT_2 = Metric(
    "distinct2", "Distinct-2", "further", meaning="Distinct pairs of words over all pairs"
)
COMMONEST = Metric(
    "commonest_sentence",
    "Commonest sentence",
    "further",
    LOWER,
    meaning="Rows that have the most frequent explanation",
)

OVERLAPS = (BLEU_1, BLEU_4, ROUGE_1, ROUGE_2, ROUGE_L)
_BLEU_ORDER = 4

Column = NDArray[Any]


class Grams:
    """How often each sentence has each n-gram, for n from 1."""

    def __init__(self, sentences: Sentences, highest_order: int) -> None:
        self.lengths = np.fromiter(map(len, sentences), dtype=np.int64)
        numbers = {word: n for n, word in enumerate(dict.fromkeys(chain.from_iterable(sentences)))}
        words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
        sentence = np.repeat(np.arange(len(sentences)), self.lengths)
        ends = self.lengths.cumsum()[sentence]
        starts: Column = np.arange(len(words))
        grams: Column = np.zeros_like(words)
        self.counts: list[csr_array] = []
        for order in range(1, highest_order + 1):
            fits = starts + order <= ends[starts]
            starts = starts[fits]
            extended = grams[fits] * len(numbers) + words[starts + order - 1]
            distinct, grams = np.unique(extended, return_inverse=True)
            shape = len(sentences), len(distinct)
            ones = np.ones(len(grams), dtype=np.int32)
            self.counts.append(csr_array((ones, (sentence[starts], grams)), shape=shape))


class TextMatches:
    """Each row's counts, so that any subset of the rows is scored without matching again."""

    def __init__(self, references: Sentences, outputs: Sentences) -> None:
        self._references, self._outputs = references, outputs
        grams, rows = Grams([*references, *outputs], _BLEU_ORDER), len(references)
        self._wanted = [counts[:rows] for counts in grams.counts]
        self.produced = [counts[rows:] for counts in grams.counts]
        self._reference_lengths, self._output_lengths = np.split(grams.lengths, 2)
        self._own = self.compare(np.arange(rows), np.arange(rows))

    def compare(self, rows: Column, givers: Column) -> Column:
        """The references of `rows` with the outputs of `givers`, a column for each pair.

        Its lines are the n-grams matched for each n, those produced, and ROUGE-1, -2 and -L.
        """
        matched, recall = [], []
        for wanted, produced in zip(self._wanted, self.produced, strict=True):
            common = wanted[rows].minimum(produced[givers])
            matched.append(common.sum(axis=1))
            recall.append(np.diff(common.indptr) / np.diff(wanted.indptr)[rows].clip(min=1))
        lengths = [(self._output_lengths[givers] - n).clip(min=0) for n in range(_BLEU_ORDER)]
        references = map(self._references.__getitem__, rows.tolist())
        outputs = map(self._outputs.__getitem__, givers.tolist())
        rouge_l = np.fromiter(map(_rouge_l, references, outputs, strict=True), dtype=float)
        return np.stack([*matched, *lengths, *recall[:2], rouge_l])

    def metrics(self, rows: Column | slice = slice(None)) -> dict[str, float]:
        return self.mean_metrics(self._own[:, None, rows], rows)

    def mean_metrics(self, compared: Column, rows: Column | slice) -> dict[str, float]:
        """Over several sets of outputs for these rows, along the middle axis of `compared`."""
        matched, produced, rouge = np.split(compared.sum(axis=2), [_BLEU_ORDER, 2 * _BLEU_ORDER])
        wanted = int(self._reference_lengths[rows].sum())
        bleu = [_bleu(matched[:n], produced[:n], wanted) for n in (1, _BLEU_ORDER)]
        means = 100 * np.mean([*bleu, *rouge / compared.shape[2]], axis=1)
        return {metric.key: mean for metric, mean in zip(OVERLAPS, means.tolist(), strict=True)}


def sentence_numbers(outputs: Sentences) -> Column:
    """A number for each row, the same where the words are."""
    numbers: dict[tuple[str, ...], int] = {}
    return np.array([numbers.setdefault(tuple(output), len(numbers)) for output in outputs])


def unique_sentence_ratio(numbers: Column) -> float:
    return 100 * len(np.unique(numbers)) / len(numbers)


def commonest_share(numbers: Column) -> float:
    return 100 * int(np.bincount(numbers).max()) / len(numbers)


def distinct_metrics(counts: Sequence[csr_array], rows: Column) -> dict[str, float]:
    """Distinct n-grams over all n-grams of these rows' outputs."""
    used = (each[rows].sum(axis=0) for each in counts)
    return {
        metric.key: 100 * float(np.count_nonzero(grams) / max(grams.sum(), 1))
        for metric, grams in zip((DISTINCT_1, DISTINCT_2), used, strict=False)
    }


def _bleu(matched: Column, produced: Column, reference_length: int) -> Column:
    """For each deal, from its totals of each order."""
    produced = produced.clip(min=1)
    precision = np.prod(matched / produced, axis=0) ** (1 / len(matched))
    return np.asarray(precision * np.exp(np.minimum(0, 1 - reference_length / produced[0])))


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
