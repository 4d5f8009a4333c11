from itertools import combinations
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cier.data.predictions import Predictions
from cier.metrics import match
from cier.metrics.catalogue import PREDICTION_METRICS
from cier.metrics.history import band_name, by_history
from cier.protocol import MATCH_ENCODER
from cier.scoring import Scorer, score, with_vectors
from tests.reports import predictions

KEYS = {"match": None, "match_same_item": "item", "match_same_user": "user"}


def embedded(table):
    return with_vectors(Predictions(table), MATCH_ENCODER, "cpu")


def matches(table):
    return {key: value for key, value in score(embedded(table)).items() if key in KEYS}


@pytest.fixture(scope="module")
def scorer():
    return Scorer(embedded(predictions(1)))


@pytest.fixture(scope="module")
def vectors():
    encoder = match.load_encoder(MATCH_ENCODER, "cpu")
    return [
        encoder(predictions(1)[name].to_list()).numpy() for name in ("explanation", "reference")
    ]


@given(st.sets(st.integers(0, 149), min_size=1, max_size=40))
def test_any_rows_score_as_the_definition_says(scorer, vectors, rows):
    (o, r), table, expected = vectors, predictions(1).to_dict(as_series=False), {}
    for key, shared in KEYS.items():
        margins = [
            (o[a] - o[b]) @ (r[a] - r[b])
            for a, b in combinations(rows, 2)
            if not shared or table[shared][a] == table[shared][b]
        ]
        if margins:
            expected[key] = 100 * np.mean([0.5 if abs(m) <= 1e-4 else m > 0 for m in margins])
    found = scorer.metrics(np.array(sorted(rows)))
    assert {key: found[key] for key in KEYS if key in found} == pytest.approx(expected, abs=0.15)


def test_what_ignores_its_rows_gets_50_and_the_references_get_100():
    table = predictions(1).unique("reference", maintain_order=True)
    for text in ("the pool was fine", ""):
        assert matches(table.with_columns(explanation=pl.lit(text))) == dict.fromkeys(KEYS, 50)
    assert matches(table.with_columns(explanation="reference")) == dict.fromkeys(KEYS, 100)
    by_item = matches(table.with_columns(explanation=pl.first("reference").over("item")))
    assert by_item["match_same_item"] == 50 < by_item["match"]
    assert set(matches(table.drop("user", "item"))) == {"match"}
    assert set(matches(table.with_columns(user=pl.lit(""), item=pl.lit("")))) == {"match"}


def test_of_many_rows_every_model_gets_the_same_sample():
    with patch.object(match, "MOST_ROWS", 60):
        tables = [embedded(predictions(1, seed=seed)).table for seed in (0, 1)]
    first, second = (table[match.VECTORS].is_not_null() for table in tables)
    assert first.sum() == 60
    assert first.equals(second)
    assert score(Predictions(tables[0]))["match"] == matches(predictions(1).filter(first))["match"]


def test_rows_are_banded_by_their_users_training_rows():
    counts = {"a": 1, "b": 2, "c": 3, "d": 30, "e": 31}
    training = pl.Series([user for user, count in counts.items() for _ in range(count)])
    bands = by_history(pl.Series(list("eanbdcn")), training, lambda rows: {"sum": rows.sum()})
    assert [(band_name(fewest), *rest) for fewest, *rest in bands.rows()] == [
        ("0 (unseen)", 2, 8),
        ("1 to 2", 2, 4),
        ("3 to 5", 1, 5),
        ("11 to 30", 1, 4),
        ("31 or more", 1, 0),
    ]


def test_results_and_reports_know_each_kind_of_match():
    assert set(KEYS) <= set(PREDICTION_METRICS)
