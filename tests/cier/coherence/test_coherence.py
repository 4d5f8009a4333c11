from itertools import permutations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

from cier.coherence import DEFAULT_JUDGE
from cier.coherence.rule import coherence_metrics
from cier.coherence.sentiment import SentimentJudge, load_judge
from cier.errors import UserError


def test_the_rating_is_not_rounded():
    assert coherence_metrics([4.0, 4.01, 3.99, 2.0], [3, 3, 5, 3])["coherence_bert"] == 50


@given(st.lists(st.tuples(st.floats(1, 5), st.integers(1, 5)), min_size=1, max_size=4))
def test_chance_is_the_mean_over_every_deal(rows):
    ratings, stars = zip(*rows, strict=True)
    deals = [coherence_metrics(ratings, deal)["coherence_bert"] for deal in permutations(stars)]
    metrics = coherence_metrics(ratings, stars)
    assert metrics["coherence_chance"] == pytest.approx(fmean(deals))
    assert metrics["coherence_lift"] == pytest.approx(deals[0] - fmean(deals), abs=1e-9)


def test_the_judge_agrees_with_the_pipeline_and_judges_each_text_once():
    texts = ["great room", "it was okay", "awful room", "", "great room", "not good " * 400]
    classify = pipeline("text-classification", DEFAULT_JUDGE, device="cpu", truncation=True)
    reports = []
    stars = 1 + load_judge().probabilities(texts, reports.append).argmax(axis=1)
    assert stars.tolist() == [int(verdict["label"][0]) for verdict in classify(texts)]
    assert reports[-1].done == 5


def test_a_model_that_gives_no_stars_cannot_judge(backbones):
    with pytest.raises(UserError, match="1 to 5 stars"):
        SentimentJudge(backbones["gpt2"])
