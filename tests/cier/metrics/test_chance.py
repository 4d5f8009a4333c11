from itertools import permutations
from statistics import fmean

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cier.data.predictions import Predictions
from cier.metrics.chance import LIFT, DealtMatches, deals
from cier.metrics.features import FeatureMatches
from cier.metrics.text import TextMatches
from cier.scoring import Scorer, score
from tests.reports import predictions

words = st.sampled_from("abc")
sentences = st.lists(words, max_size=7)


@settings(max_examples=15)
@given(st.lists(st.tuples(words, sentences, sentences), min_size=1, max_size=4), st.data())
def test_chance_is_the_mean_of_the_metric_over_the_deals_of_any_subset(rows, data):
    features, references, outputs = zip(*rows, strict=True)
    every = np.array(list(permutations(range(len(rows)))))
    kept = np.array(sorted(data.draw(st.sets(st.sampled_from(every[0].tolist()), min_size=1))))
    found = DealtMatches(TextMatches(references, outputs), every).metrics(kept)
    found |= FeatureMatches(features, outputs).by_chance(kept)
    features, references, outputs = zip(*(rows[n] for n in kept), strict=True)
    plain = [
        TextMatches(references, dealt).metrics() | FeatureMatches(features, dealt).metrics()
        for dealt in permutations(outputs)
    ]
    assert found == pytest.approx({key: fmean(each[key] for each in plain) for key in LIFT})


@pytest.mark.parametrize(("rows", "count"), [(1, 20_000), (619, 33), (20_001, 1)])
def test_deals_are_whole_permutations_that_make_20000_pairs(rows, count):
    assert np.array_equal(np.sort(deals(rows)), np.tile(np.arange(rows), (count, 1)))
    assert np.array_equal(deals(rows), deals(rows))


def test_one_sentence_has_no_lift_on_any_rows():
    table = predictions(1)
    scorer = Scorer(Predictions(table.with_columns(explanation=pl.first("reference"))))
    for rows in (None, np.arange(0, 150, 3)):
        metrics = scorer.metrics(rows)
        assert all(metrics[key] > 0 for key in LIFT)
        assert {metrics[lift.key] for lift in LIFT.values()} == {0}
        assert metrics["commonest_sentence"] == 100


def test_shuffled_references_lose_their_lift_and_keep_their_chance():
    table = predictions(1, right=1)
    right = score(Predictions(table))
    shuffled = score(Predictions(table.with_columns(pl.col("explanation").shuffle(seed=0))))
    assert right["rouge1_lift"] == pytest.approx(100 - right["rouge1_chance"])
    assert shuffled["rouge1_chance"] == pytest.approx(right["rouge1_chance"], abs=0.5)
    assert abs(shuffled["rouge1_lift"]) < 4 < 50 < right["rouge1_lift"]


@pytest.mark.parametrize("others", [{}, {"reference": ["x y", "z", "w"]}])
def test_distinct_counts_the_outputs_alone(others):
    metrics = score(Predictions(pl.DataFrame({"explanation": ["a b a b", "b a c", ""]} | others)))
    assert (metrics["distinct1"], metrics["distinct2"]) == pytest.approx((300 / 7, 60))
    empty = score(Predictions(pl.DataFrame({"explanation": [""] * 3} | others)))
    assert (empty["distinct1"], empty["distinct2"]) == (0, 0)
