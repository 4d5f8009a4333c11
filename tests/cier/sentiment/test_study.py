from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

import cier
from cier.data.reviews import read_reviews
from cier.data.sample import synthetic_sample
from cier.data.sources import load_dataset
from cier.jobs.study_job import StudyJob, dealt
from cier.sentiment import ROWS
from cier.sentiment.als import fit_als
from cier.sentiment.classifier import ClassifierConfig, RatingClassifier
from cier.sentiment.filling import Filler
from cier.sentiment.interactions import Role, StudyProtocol, interactions_of, roles_of
from cier.sentiment.recommenders import AlsConfig, Trial, recommend
from cier.training.runtime import Runtime

RECORDS = synthetic_sample(records=500, users=30, items=60).records.with_columns(
    text=pl.format("{} ({})", "explanation", pl.int_range(pl.len()))
)
PROTOCOL = StudyProtocol()
ALS = AlsConfig(rank=(2, 4), regularisation=0.1, iterations=3)


@pytest.fixture
def interactions(tmp_path):
    pl.concat([RECORDS, RECORDS.head(9)]).write_csv(tmp_path / "a.csv")
    data = interactions_of(read_reviews(str(tmp_path / "a.csv")), PROTOCOL, None)
    assert list(data.dropped.values()) == [9]
    data.table.write_parquet(tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.fixture
def read_by_classifier(monkeypatch):
    """The texts that a real classifier is given to learn from."""
    read, learn = [], RatingClassifier.learn

    def listening(self, training, validation, *others, **named):
        read.extend([*training[0], *validation[0]])
        return learn(self, training, validation, *others, **named)

    monkeypatch.setattr(RatingClassifier, "learn", listening)
    return read


def test_test_rows_go_first_then_40_percent_and_copies_stay_together():
    roles = roles_of(np.arange(1000).repeat(2), PROTOCOL, seed=1)
    assert np.bincount(roles).tolist() == [816, 144, 640, 400]
    assert (roles[::2] == roles[1::2]).all()
    assert (roles != roles_of(np.arange(1000).repeat(2), PROTOCOL, seed=2)).any()


def test_a_classifier_is_measured_on_hidden_rows_and_learns_from_kept_ones(
    interactions, encoders, read_by_classifier, tmp_path
):
    config = ClassifierConfig(backbone=encoders["bert"], epochs=1)
    job = StudyJob(
        dataset=interactions,
        split=1,
        model="sent-bert",
        config=config,
        protocol=PROTOCOL,
        als=ALS,
        runtime=Runtime(engine="torch"),
        seed=0,
        folder=tmp_path,
    )
    job.train()
    rows = dealt(interactions, PROTOCOL, 0)
    filled = pl.read_parquet(tmp_path / "model" / "filled.parquet").filter(role=Role.HIDDEN)
    assert set(read_by_classifier) == set(rows.filter(pl.col("role") <= Role.VALIDATION)["reading"])
    assert rows[filled["row"]].equals(rows.filter(role=Role.HIDDEN))
    accuracy = (filled["rating"] == filled["predicted_rating"]).mean()
    assert job.score().measures["accuracy"] == accuracy
    other = replace(job, als=AlsConfig(rank=3), published=True)
    assert [job.key(stage) == other.key(stage) for stage in job.stages] == [True, False]


def test_the_choice_model_is_scored_as_the_factors_are(interactions):
    """With only popularity counting, its lists are those of `popular`, but for ties."""
    trial = Trial.of(dealt(interactions, PROTOCOL, 0), 0)
    with patch("cier.ranking.choice._fit_weights", lambda _: np.eye(6, dtype=np.float32)[0]):
        ours = recommend("choice", trial, None, ALS, fit_als)
    floor = recommend("popular", trial, None, ALS, fit_als)
    assert ours == pytest.approx({key: floor[key] for key in ours}, abs=0.02)
    assert ours["ndcg_at_30"] > 0.1


@pytest.mark.parametrize("name", ["sparse", "mean-fill", "true-ratings", "sent-bert"])
def test_each_row_trains_on_its_own_ratings_and_never_on_test_rows(interactions, name):
    rows = dealt(interactions, PROTOCOL, 0)
    trial, fitted = Trial.of(rows, 0), []
    hidden = trial.rows.with_row_index("row").filter(role=Role.HIDDEN)
    guesses = hidden.select("row", predicted_rating=2) if name in ROWS[1:5] else None

    def solver(ratings, *settings):
        fitted.append(
            {(u, i): r for u, i, r in zip(*(each.tolist() for each in ratings), strict=True)}
        )
        return fit_als(ratings, *settings)

    def pairs(role):
        return {
            (u, i): r for u, i, r in trial.rows.filter(role=role)["user", "item", "rating"].rows()
        }

    figures = recommend(name, trial, guesses, ALS, solver)
    mean = np.mean(list(pairs(Role.KEPT).values()))
    filled = {
        "sparse": {},
        "mean-fill": dict.fromkeys(pairs(Role.HIDDEN), mean),
        "true-ratings": pairs(Role.HIDDEN),
        "sent-bert": dict.fromkeys(pairs(Role.HIDDEN), 2),
    }[name]
    assert fitted[0] == fitted[1] == pytest.approx(pairs(Role.KEPT) | filled)
    assert fitted[2] == pytest.approx(pairs(Role.KEPT) | pairs(Role.VALIDATION) | filled)
    if name == "true-ratings":
        assert fitted[-1] != fitted[2]
        assert sorted(fitted[-1].values()) == sorted(fitted[2].values())
        assert fitted[-1].items() > pairs(Role.KEPT).items()
    if name == "sent-bert":  # a constant says nothing, and gets no credit
        assert figures["shuffled_rmse"] == pytest.approx(figures["rmse"])
    assert figures["ranked_users"] == len({user for user, _ in pairs(Role.TEST)})


def test_the_published_protocol_flatters_and_leaves_the_honest_figures_alone(interactions):
    trial = Trial.of(dealt(interactions, PROTOCOL, 0), 0)
    honest, both = (
        recommend("popular", trial, None, ALS, fit_als, published) for published in (False, True)
    )
    assert both.items() > honest.items()
    assert both["published_precision_at_30"] > 2 * both["precision_at_30"]


@pytest.mark.parametrize("split", ["random", "time"])
def test_filled_ratings_are_marked_and_only_trained_on(
    encoders, read_by_classifier, tmp_path, split
):
    number = pl.int_range(pl.len())
    table = RECORDS.with_columns(rating=pl.when(number % 4 > 0).then("rating"), time=number)
    table.write_csv(tmp_path / "a.csv")
    assert cier.prepare(tmp_path / "a.csv", tmp_path / "plain").summary.dropped == {
        "no rating": 125
    }

    filler = Filler("sent-bert", ClassifierConfig(backbone=encoders["bert"], epochs=1))
    dataset = cier.prepare(
        tmp_path / "a.csv", tmp_path / "out", fill_ratings=filler, split=split
    ).dataset
    joined = dataset.records.join(table, ["user", "item"])
    assert joined["rating_filled"].equals(joined["rating_right"].is_null())
    assert joined["rating_filled"].sum() == (125 if split == "random" else 100)
    assert joined["rating"].is_between(1, 5).all() and not joined["rating"].has_nulls()
    assert (joined["rating"] == joined["rating_right"]).all()

    held_out = dataset.records[dataset.splits.filter(pl.col("part") != "train")["row"]]
    assert read_by_classifier and not set(read_by_classifier) & set(held_out["text"])
    cier.export(tmp_path / "out", tmp_path / "exported")
    cier.prepare(tmp_path / "exported", tmp_path / "again", seed=5)
    for each in (load_dataset(str(tmp_path / name)) for name in ("out", "again")):
        truths = each.records[each.splits.filter(pl.col("part") != "train")["row"]]
        assert each.records["rating_filled"].any() and not truths["rating_filled"].any()
