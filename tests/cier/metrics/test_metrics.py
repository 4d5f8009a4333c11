from functools import cache
from itertools import combinations
from statistics import fmean

import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from cier.metrics.features import FeatureMatches
from cier.metrics.rating import rating_metrics
from cier.metrics.text import (
    TextMatches,
    common_subsequence_length,
    sentence_numbers,
    unique_sentence_ratio,
)
from cier.metrics.words import normalise, split_words

CASES = [
    ("the room was clean and the staff was friendly", "the room was clean", 57.1429, 37.5, 48.9281),
    (
        "parking lot was dark and narrow",
        "the lot is a bit dark and the lobby is a bit dark",
        50,
        20,
        25.4869,
    ),
    ("the bed is n't comfortable .", "the bed is comfortable .", 83.3333, 60, 89.4428),
    ("the location is great", "the location is great", 100, 100, 100),
    ("great view", "", 0, 0, 0),
]

words = st.sampled_from("abcd")
sentences = st.lists(words, max_size=9)
rows = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=8)


@pytest.mark.parametrize(("reference", "output", "rouge1", "rouge2", "rouge_l"), CASES)
def test_rouge_of_one_row(reference, output, rouge1, rouge2, rouge_l):
    metrics = TextMatches(split_words([reference]), split_words([output])).metrics()
    got = [round(metrics[key], 4) for key in ("rouge1", "rouge2", "rougeL")]
    assert got == [rouge1, rouge2, rouge_l]


def test_all_rows_together():
    metrics = TextMatches(*(split_words(case[side] for case in CASES) for side in (0, 1))).metrics()
    assert {key: round(value, 4) for key, value in metrics.items()} == {
        "rouge1": 58.0952,
        "rouge2": 43.5,
        "rougeL": 52.7716,
        "bleu1": 59.2165,
        "bleu4": 31.2340,
    }


@given(rows)
def test_bleu_equals_sacrebleu(rows):
    references, outputs = zip(*rows, strict=True)
    metrics = TextMatches(references, outputs).metrics()
    for order in (1, 4):
        bleu = sacrebleu.BLEU(tokenize="none", smooth_method="none", max_ngram_order=order)
        expected = bleu.corpus_score(
            list(map(" ".join, outputs)), [list(map(" ".join, references))]
        )
        assert metrics[f"bleu{order}"] == pytest.approx(expected.score, abs=1e-9)


@given(rows)
def test_rouge_n_is_recall_over_sets(rows):
    def recall(reference, output, n):
        wanted, given_ = (
            {tuple(side[i : i + n]) for i in range(len(side) - n + 1)}
            for side in (reference, output)
        )
        return len(wanted & given_) / len(wanted) if wanted else 0

    metrics = TextMatches(*zip(*rows, strict=True)).metrics()
    for n in (1, 2):
        assert metrics[f"rouge{n}"] == pytest.approx(100 * fmean(recall(*row, n) for row in rows))


@given(st.text("abc", max_size=80), st.text("abcd", max_size=80))
def test_common_subsequence_equals_its_definition(first, second):
    @cache
    def longest(i, j):
        if i == len(first) or j == len(second):
            return 0
        if first[i] == second[j]:
            return 1 + longest(i + 1, j + 1)
        return max(longest(i + 1, j), longest(i, j + 1))

    assert common_subsequence_length(first, second) == longest(0, 0)


@given(st.lists(st.tuples(words, sentences), min_size=2, max_size=12))
def test_div_is_the_mean_overlap_of_all_pairs(rows):
    features, outputs = zip(*rows, strict=True)
    named = [set(output) & set(features) for output in outputs]
    expected = fmean(len(a & b) for a, b in combinations(named, 2))
    assert FeatureMatches(features, outputs).metrics()["div"] == pytest.approx(expected)


def test_feature_metrics_and_usr():
    outputs = split_words(["the pool, the bed", "the pool , the bed", "a lobby", "pools"])
    assert FeatureMatches(["pool", "view", "bed", "pool"], outputs).metrics() == pytest.approx(
        {"fmr": 25, "fcr": 200 / 3, "div": 2 / 6}
    )
    assert unique_sentence_ratio(sentence_numbers(outputs)) == 75
    assert "div" not in FeatureMatches(["pool"], [["pool"]]).metrics()


def test_ratings_are_clipped():
    assert rating_metrics([5, 1, 3, 3], [7, -2, 4, 0]) == {"rmse": 1.25**0.5, "mae": 0.75}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's what I'm sure we've, they're, he'd, she'll", None),
        ("isn't", "is n't"),
        ("is n't", "is n't"),
        ("Good(ish)...really?!!", "Good ( ish ) . really ? !"),
        ("a:: b;c,,((", "a , b . c , ( ("),
    ],
)
def test_normalisation(text, expected):
    clitics = "It 's what I 'm sure we 've , they 're , he 'd , she 'll"
    assert normalise(text) == (expected or clitics).split()
