import numpy as np
import polars as pl
import pytest

from cier.data.predictions import Predictions
from cier.metrics.invented import Mentions
from cier.scoring import Scorer, with_mentions

TRAINING = pl.DataFrame(
    [
        ("inn", "bed", "a soft bed, near the pool."),
        ("inn", "view", "we saw the sea"),
        ("motel", "pool", "a cold pool"),
        ("motel", "staff", "kind staff"),
    ],
    schema=["item", "feature", "explanation"],
    orient="row",
)


def scorer(*rows):
    table = pl.DataFrame(rows, schema=["item", "explanation"], orient="row")
    return Scorer(with_mentions(Predictions(table), Mentions(TRAINING)))


@pytest.mark.parametrize(
    ("item", "explanation", "share"),
    [
        ("inn", "the bed and the pool", 0),  # as a feature, and only in a sentence
        ("inn", "a fine view", 0),  # only as a feature
        ("motel", "the bed, the bed and the pool!", 50),
        ("new", "the staff", 100),
    ],
)
def test_a_feature_is_invented_if_no_training_row_of_the_item_mentions_it(item, explanation, share):
    assert scorer((item, explanation)).metrics()["invented_features"] == share


def test_the_share_is_of_mentions_and_absent_where_there_is_none():
    scored = scorer(("inn", "bed pool view"), ("inn", "staff"), ("inn", "lovely"))
    assert scored.metrics()["invented_features"] == 25
    assert "invented_features" not in scored.metrics(np.array([2]))


def test_only_a_whole_sentence_counts_as_copied():
    rows = ["A soft bed , near the pool", "Kind staff!", "kind", "kind staff and more"]
    assert scorer(*(("inn", text) for text in rows)).metrics()["copied_sentences"] == 50
