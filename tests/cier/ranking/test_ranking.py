import math
import random
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cier
from cier.data.dataset import RECORD_COLUMNS
from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.jobs.ranking import learnt_ratings
from cier.metrics.top_ten import LISTED, list_metrics
from cier.models import model_class
from cier.ranking.choice import ChoiceModel
from cier_flows.cli import main
from tests.support import make_job


def clubs():
    """Three clubs of users, each of which mostly chooses its own third of the items."""
    chance, rows = random.Random(0), []
    for user in range(150):
        items = chance.sample(range(user % 3, 90, 3), 9) + chance.sample(range(90), 1)
        rows += [
            (f"u{user}", f"i{i}", chance.choice([3.0, 4.0, 5.0]), "fine", "fine")
            for i in set(items)
        ]
    records = pl.DataFrame(rows, schema=RECORD_COLUMNS, orient="row")
    items = pl.DataFrame(
        {"item": [f"i{n}" for n in range(90)], "title": [f"Ale {n}" for n in range(90)]}
    )
    return replace(synthetic_sample(records=len(rows)), records=records, items=items)


DATASET = clubs()


def club_of(name):
    return int(name[1:]) % 3


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    jobs = {}
    for name in ("biases", "popular", "constant"):
        config = model_class(name).presets["smoke"]
        jobs[name] = make_job(tmp_path_factory.mktemp(name), DATASET, config, model=name)
        jobs[name].train()
        jobs[name].infer()
    return jobs


@pytest.fixture(scope="module")
def model(jobs):
    return cier.load(jobs["biases"].folder)


def lists_of(job):
    return pl.read_parquet(job.folder / "inference" / "lists.parquet")


def test_the_metrics_of_lists_have_their_textbook_values():
    table = pl.DataFrame({"relevant": [["a", "b"], ["c"]], "choice": [["x", "a"], []], LISTED: 8})
    ndcg = (1 / math.log2(3)) / (1 + 1 / math.log2(3)) / 2
    expected = {"ndcg_at_10": ndcg, "recall_at_10": 0.25, "coverage_at_10": 0.25}
    assert list_metrics(table) == pytest.approx(expected)
    assert list_metrics(table.clear()) == {}


def test_it_beats_popularity_and_the_rating_alone(jobs):
    ours, floor = (list_metrics(lists_of(jobs[name])) for name in ("biases", "popular"))
    assert ours["ndcg_at_10"] > 2 * max(floor["ndcg_at_10"], ours["ndcg_at_10_by_rating"])
    assert ours["coverage_at_10"] > 2 * floor["coverage_at_10"]
    assert not (jobs["constant"].folder / "inference" / "lists.parquet").exists()


def test_a_benchmarks_lists_leave_out_training_and_validation_rows_but_not_test_rows(jobs):
    listed = lists_of(jobs["biases"]).select("user", item="choice").explode("item")
    found = [
        len(listed.join(DATASET.part(1, p), ["user", "item"]))
        for p in ("train", "validation", "test")
    ]
    assert found[:2] == [0, 0]
    assert found[2] > 0


def test_it_learns_from_ratings_without_sentences_and_from_no_held_out_pair(jobs):
    held_out = DATASET.part(1, "test")["user", "item", "rating"][:3]
    further = pl.concat([held_out, pl.DataFrame({"user": "u0", "item": "new", "rating": 5.0})])
    learnt = learnt_ratings(replace(DATASET, ratings=further), 1, jobs["biases"].protocol)
    assert learnt.rows() == [
        *DATASET.part(1, "train")["user", "item", "rating"].rows(),
        ("u0", "new", 5),
    ]


@pytest.mark.parametrize("name", ["biases", "constant"])
def test_a_user_gets_their_clubs_items_each_with_their_own_that_led_to_it(jobs, name):
    answers = cier.load(jobs[name].folder).recommend("u1", top=5)
    own = set(DATASET.part(1, "train").filter(user="u1")["item"])
    assert {club_of(answer.item) for answer in answers} == {1}
    for answer in answers:
        assert answer.because
        assert set(answer.because) <= own
        assert answer.because_titles == [f"Ale {item[1:]}" for item in answer.because]
        assert answer.model == name


def test_a_model_saved_without_a_choice_model_learns_one_from_its_pairs(jobs, tmp_path):
    ignore = shutil.ignore_patterns("choices.safetensors")
    old = cier.load(
        shutil.copytree(jobs["biases"].folder / "model", tmp_path / "old", ignore=ignore)
    )
    assert {club_of(answer.item) for answer in old.recommend("u1", top=5)} == {1}


def test_a_newcomer_gets_more_of_what_they_liked_and_not_of_what_they_disliked(model):
    ratings = {"i2": 5, "ale  5": 5, "i8": 4, "i0": 1, "i3": 1, "i6": 1, "i9": 1, "nonesuch": 3}
    answers = model.recommend(ratings=ratings, top=5)
    assert {club_of(answer.item) for answer in answers} == {2}
    assert not {answer.item for answer in answers} & {"i2", "i5", "i8"}
    assert {item for answer in answers for item in answer.because} <= {"i2", "i5", "i8"}
    assert "such as 'nonesuch', are unknown" in answers[0].note
    assert answers[0].rating < model.explain("nobody", answers[0].item).rating
    assert model.explain("new user", "i1").known_user is False
    of_another = model.with_ratings(ratings).recommend("u1", top=999)
    assert "nonesuch" not in {answer.item for answer in of_another}


@pytest.mark.parametrize(
    ("ratings", "message"),
    [
        ({"i1": 9}, "rating must be from 1 to 5"),
        ({"x": 4}, "knows none of the items"),
        ({}, "has no ratings"),
        (pl.DataFrame({"item": ["i1"]}), "no column named rating"),
    ],
)
def test_ratings_that_cannot_serve_are_refused(model, ratings, message):
    with pytest.raises(UserError, match=message):
        model.recommend(ratings=ratings)


def test_the_command_takes_a_file_of_ratings_as_people_save_it(jobs, model, tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("My beers\n\nTitle;Stars\nAle 2;4,5\n\nALE 5;5\n")
    asked = ["recommend", str(jobs["biases"].folder), "--ratings", str(tmp_path / "mine.csv")]
    assert main([*asked, "--out", str(tmp_path / "top.csv")]) == 0
    written, expected = (
        pl.read_csv(tmp_path / "top.csv"),
        model.recommend(ratings={"i2": 4.5, "i5": 5}),
    )
    assert written["item", "because"].rows() == [(a.item, "; ".join(a.because)) for a in expected]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 4), st.sampled_from([1.0, 3.0, 5.0])),
        min_size=1,
    )
)
def test_any_ratings_give_finite_scores_that_survive_saving(tmp_path_factory, rows):
    table = pl.DataFrame(rows, ["user", "item", "rating"], orient="row").cast(
        {"user": str, "item": str}
    )
    fitted, path = ChoiceModel.fit(table), tmp_path_factory.mktemp("choices") / "file"
    path.write_bytes(fitted.to_bytes())
    histories = [{}, *map(fitted.ratings_of, fitted.users)]
    scores = np.array(list(fitted.scores(histories)))
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(list(ChoiceModel.open(path).scores(histories)), scores)
