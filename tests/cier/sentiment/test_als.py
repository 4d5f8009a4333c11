import shutil

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import nnls

from cier.metrics.ranking import average_improvement
from cier.sentiment.als import Factors, Ratings, fit_als, solve_rows
from cier.sentiment.ranking import as_sets, evaluate
from cier.sentiment.spark import spark_session, spark_solver

SHAPE = (300, 80)


def planted():
    """Training and test ratings from three tastes, with noise. The last user has none."""
    chance = torch.Generator().manual_seed(0)
    users, items = (torch.rand(count, 3, generator=chance) + 0.5 for count in SHAPE)
    pairs = torch.randperm((SHAPE[0] - 1) * SHAPE[1], generator=chance)[:7000]
    user, item = pairs // SHAPE[1], pairs % SHAPE[1]
    values = (users[user] * items[item]).sum(1) + 0.2 * torch.randn(7000, generator=chance)
    columns = user, item, values.clamp(1, 5)
    return Ratings(*(each[:5000] for each in columns)), Ratings(*(each[5000:] for each in columns))


def rmse(factors, ratings):
    predicted = (factors.users[ratings.users] * factors.items[ratings.items]).sum(1)
    return float((predicted - ratings.values).square().mean().sqrt())


@settings(max_examples=60)
@given(
    st.integers(1, 30),
    st.integers(1, 20),
    st.sampled_from([0.001, 0.01, 1]),
    st.booleans(),
    st.integers(0, 99),
)
def test_each_row_is_solved_as_scipy_solves_it(count, rank, regularisation, signed, seed):
    chance = torch.Generator().manual_seed(seed)
    vectors = torch.randn(6, count, rank, generator=chance)
    vectors = vectors if signed else vectors.clamp(min=0)
    ratings = torch.randint(1, 6, (6, count), generator=chance).float()
    penalty = regularisation * count
    guess = torch.randn(6, rank, generator=chance) if count > 1 else None
    solved = solve_rows(vectors, ratings, torch.full((6, 1), penalty), guess)
    for row, (matrix, target) in enumerate(zip(vectors, ratings, strict=True)):
        ridge = np.vstack([matrix, penalty**0.5 * np.eye(rank)]), np.append(target, np.zeros(rank))
        expected = nnls(*ridge)[0]
        assert solved[row].numpy() == pytest.approx(expected, abs=0.01 * expected.max() + 1e-5)


def test_planted_tastes_are_found():
    training, test = planted()
    factors = fit_als(training, SHAPE, 3, 0.01, 15, seed=0)
    assert rmse(factors, test) < 0.3 < float(test.values.std()) / 2
    assert min(factors.users.min(), factors.items.min()) >= 0
    assert not factors.users[-1].any()


def test_seen_items_are_left_out_and_a_user_without_factors_scores_zero():
    def sets(*pairs):
        return as_sets(Ratings(*torch.tensor(pairs).T, None), (3, 5))

    factors = Factors(torch.tensor([[1.0], [0], [1]]), torch.tensor([[4.0], [3], [2], [1], [0]]))
    truth = sets((0, 0), (0, 2), (0, 4), (1, 1))
    # The first user's list is 1, 2, 3: one hit, in second place, of three true items.
    assert evaluate(factors, truth, sets((0, 0))) == pytest.approx(
        {
            "map": 1 / 2 / 3 / 2,
            "ndcg_at_30": 1 / np.log2(3) / (1 + 1 / np.log2(3) + 1 / 2) / 2,
            "precision_at_30": 1 / 30 / 2,
        }
    )


def test_the_average_improvement_is_the_papers():
    def row(*values):
        return dict(zip(("map", "ndcg_at_30", "precision_at_30"), values, strict=True))

    sparse = row(0.4598, 0.4906, 0.0304)
    assert average_improvement(row(0.4854, 0.5409, 0.0518), sparse) == pytest.approx(
        28.74, abs=0.01
    )
    assert average_improvement(sparse, row(0, 0, 0)) is None


@pytest.mark.skipif(not shutil.which("java"), reason="Spark needs Java")
@pytest.mark.slow
def test_spark_fits_the_same_model_and_scores_lists_alike():
    from pyspark.mllib.evaluation import RankingMetrics

    training, test = planted()
    ours = fit_als(training, SHAPE, 8, 0.05, 15, seed=0)
    # Some users get more than 30 true items, where MAP's two usual forms differ.
    heavy = Ratings(torch.zeros(60, dtype=torch.long), torch.arange(60), torch.ones(60))
    truth = as_sets(Ratings(*map(torch.cat, zip(test, heavy, strict=True))), SHAPE)
    lists = (ours.users @ ours.items.T).topk(30).indices.tolist()
    asked = [
        (lists[user], truth[[user]].indices.tolist()) for user in np.unique(truth.nonzero()[0])
    ]
    with spark_session("local[1]") as session:
        theirs = spark_solver(session)(training, SHAPE, 8, 0.05, 15, 0)
        metrics = RankingMetrics(session.sparkContext.parallelize(asked, 1))
        expected = {
            "map": metrics.meanAveragePrecision,
            "ndcg_at_30": metrics.ndcgAt(30),
            "precision_at_30": metrics.precisionAt(30),
        }
        family = psutil.Process().children(recursive=True)
        listening = {
            c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"
        }
    assert rmse(ours, test) == pytest.approx(rmse(theirs, test), rel=0.02)
    assert evaluate(ours, truth, seen=None) == pytest.approx(expected)
    assert listening
    assert {address.removeprefix("::ffff:") for address in listening} <= {"127.0.0.1", "::1"}
