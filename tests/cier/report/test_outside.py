from dataclasses import replace
from itertools import count

import polars as pl
import pytest

from cier.data.predictions import read_predictions
from cier.errors import UserError
from cier.querying.answer import Answer
from cier.querying.files import write_answers
from cier.report.outside import adopt
from cier.scoring import score
from tests.reports import DATASET, column, predictions, result, tables

THEIRS = predictions(2, seed="theirs")


@pytest.fixture
def adopted(tmp_path):
    results = [result(tmp_path, "biases", split) for split in (1, 2)]
    return lambda name: adopt("mine", tmp_path / name, results, tmp_path / "mine")[0]


def metrics(adopted):
    return score(read_predictions(adopted.result.folder / "predictions.parquet"))


@pytest.mark.parametrize(
    "table",
    [
        THEIRS.reverse(),
        THEIRS.reverse()["item", "user", "predicted_rating", "explanation"],
        THEIRS.drop("user", "item"),
        THEIRS.with_columns(reference="explanation", feature=pl.lit("was")),
        THEIRS.reverse().rename({"user": "User_ID", "item": "item_id"}),
        THEIRS.drop("user", "item", "rating").with_columns(
            pl.col("reference").str.replace("room", "<unk>").str.slice(0, 25).str.to_uppercase()
        ),
        pl.concat(
            [THEIRS.with_columns(split=pl.lit("Test")), THEIRS.with_columns(split=pl.lit("train"))]
        ),
    ],
    ids=[
        "in any order",
        "outputs only",
        "in order, with no IDs",
        "with flattering references",
        "with IDs under other names",
        "with references cut and rare words replaced",
        "with its parts marked",
    ],
)
def test_a_file_is_scored_against_our_truth_of_its_split(table, adopted, tmp_path):
    table.write_csv(tmp_path / "a.csv")
    found = adopted("a.csv")
    assert (found.result.model, found.result.split, found.cut_rows) == ("mine", 2, 0)
    assert metrics(found) == pytest.approx(result(tmp_path, "mine", 2, THEIRS).metrics)


def test_ratings_alone_with_their_ids_are_enough(adopted, tmp_path):
    THEIRS["user", "item", "predicted_rating"].write_csv(tmp_path / "a.csv")
    assert set(metrics(adopted("a.csv"))) == {"rmse", "mae"}


def test_a_generated_txt_is_known_by_its_references(adopted, tmp_path):
    rows = THEIRS["reference", "explanation"].rows()
    (tmp_path / "generated.txt").write_text("".join(f"{a}\n{b}\n\n" for a, b in rows))
    found = adopted("generated.txt")
    assert found.result.split == 2
    assert metrics(found)["fmr"] == result(tmp_path, "mine", 2, THEIRS).metrics["fmr"]


def test_a_file_joins_each_protocol_of_its_split_with_its_ratings_clipped(tmp_path):
    results = [result(tmp_path, "biases", 2, max_tokens=tokens) for tokens in ("20", "2")]
    THEIRS.write_csv(tmp_path / "a.csv")
    found = adopt("mine", tmp_path / "a.csv", results, tmp_path / "mine")
    assert [each.cut_rows for each in found] == [0, 150]
    assert THEIRS["predicted_rating"].max() > 5
    assert found[0].result.predictions().table["predicted_rating"].max() == 5


@pytest.mark.parametrize("word", ["room", "smell"])  # "smell" is one token only after a space
def test_longer_explanations_are_cut_as_every_models_are(adopted, tmp_path, word):
    THEIRS.with_columns(explanation=pl.lit(f"{word} " * 50)).write_parquet(tmp_path / "a.parquet")
    found = adopted("a.parquet")
    assert found.cut_rows == 150
    assert set(found.result.predictions().table["explanation"]) == {" ".join([word] * 20)}


ROW = pl.int_range(pl.len())
UNNAMED = THEIRS.drop("user", "item", "rating")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            THEIRS[1:],
            f"149 rows .* hotels split 2 .150 rows., but user '{THEIRS['user'][0]}' .*missing",
        ),
        (pl.concat([THEIRS, THEIRS[:1]]), "split 2 .* line 152: .* too often"),
        (pl.concat([THEIRS, predictions(1)]), "no split's test rows.* needs a split column"),
        (pl.concat([THEIRS, predictions(1)]).with_columns(split=2), "split 2 in .* line 152"),
        (DATASET.records, "no split's test rows.* line [2-9]: .* not one of its test rows"),
        (THEIRS.with_columns(rating=3.0), "split 2 .* rating is 3.0, but"),
        (UNNAMED.reverse(), "line 2: reference is"),
        (pl.concat([UNNAMED.filter(ROW != 100), UNNAMED[:1]]), "split 2 .* line 102: .* row 101"),
        (UNNAMED[:-1], "ends before test row 150"),
        (pl.concat([UNNAMED, UNNAMED[:1]]), "line 152 comes after"),
        (UNNAMED.with_columns(user=THEIRS["user"].reverse()), "line 2: user is"),
        (UNNAMED.with_columns(reference=pl.lit("<unk> was")), "no IDs"),
        (THEIRS[["explanation"]], "no IDs, ratings or references"),
        (THEIRS.with_columns(split=1), "split 1 in .* not one of its test rows"),
        (THEIRS.with_columns(split=4), "has split 4, but these runs have splits 1, 2"),
        (THEIRS.with_columns(split=pl.lit("a")), "line 2: split must be a split's number"),
        (THEIRS.with_columns(split=pl.lit("train")), "no row whose split is test"),
        (THEIRS.with_columns(split=1).clear(), "has no rows"),
    ],
    ids=count(),
)
def test_other_rows_are_refused_with_the_first_that_disagrees(table, message, adopted, tmp_path):
    table.write_csv(tmp_path / "a.csv")
    with pytest.raises(UserError, match=message):
        adopted("a.csv")


def test_a_split_column_gives_each_split_that_the_runs_have(tmp_path):
    theirs = {n: predictions(n, seed="theirs") for n in (1, 2, 3)}
    rows = pl.concat(table.with_columns(Split=n) for n, table in theirs.items())
    rows.sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "a.csv")
    results = [result(tmp_path, "biases", split) for split in (1, 2)]
    found = adopt("mine", tmp_path / "a.csv", results, tmp_path / "mine")
    assert {each.result.split: metrics(each) for each in found} == {
        n: pytest.approx(result(tmp_path, "mine", n, theirs[n]).metrics) for n in (1, 2)
    }


def test_the_records_of_one_pair_are_told_apart_by_rating(tmp_path):
    twice = THEIRS[:2].with_columns(user=pl.lit("u"), item=pl.lit("i"), rating=pl.Series([5.0, 1]))
    twice.with_columns(predicted_rating="rating").reverse().write_csv(tmp_path / "a.csv")
    [found] = adopt("mine", tmp_path / "a.csv", [result(tmp_path, "biases", 2, twice)], tmp_path)
    assert metrics(found)["rmse"] == 0


def test_all_test_rows_will_do_where_a_sample_of_them_was_scored(tmp_path):
    DATASET.save(tmp_path / "store" / "abc")
    results = [result(tmp_path, "biases", 2, THEIRS[::10], max_held_out_rows=15)]
    for table in (THEIRS.reverse(), UNNAMED, THEIRS[::10]):
        table.write_csv(tmp_path / "a.csv")
        [found] = adopt("mine", tmp_path / "a.csv", results, tmp_path / "b", [], tmp_path / "store")
        assert metrics(found) == pytest.approx(result(tmp_path, "mine", 2, THEIRS[::10]).metrics)
    THEIRS[:-1].write_csv(tmp_path / "a.csv")
    with pytest.raises(UserError, match="is missing"):
        adopt("mine", tmp_path / "a.csv", results, tmp_path / "b", [], tmp_path / "store")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_our_own_answers_can_be_added(tmp_path, name):
    theirs = THEIRS.with_columns(
        pl.col("predicted_rating").clip(1, 5),
        user="-" + pl.col("user"),
        explanation="+" + pl.col("explanation"),
    )
    answers = [
        Answer(user, item, rating, [0.2] * 5, "bed", text, None, True, True, None)
        for user, item, rating, text in theirs[
            "user", "item", "predicted_rating", "explanation"
        ].rows()
    ]
    write_answers(answers, tmp_path / name)
    results = [result(tmp_path, "theirs", 2, theirs)]
    [found] = adopt("mine", tmp_path / name, results, tmp_path / "mine")
    assert metrics(found) == pytest.approx(results[0].metrics)

    write_answers([replace(each, at_rating=5.0) for each in answers], tmp_path / name)
    with pytest.raises(UserError, match="at_rating must be empty"):
        adopt("mine", tmp_path / name, results, tmp_path / "mine")


@pytest.mark.parametrize(("cap", "is_ranked"), [(None, True), (5000, True), (1200, False)])
def test_an_added_row_is_not_ranked_among_models_that_saw_fewer_rows(tmp_path, cap, is_ranked):
    results = [
        result(tmp_path, model, 2, predictions(2, error), max_training_rows=cap)
        for model, error in (("biases", 1), ("nrt", 0.5))
    ]
    predictions(2, 0.01).write_csv(tmp_path / "a.csv")
    [found] = adopt("mine", tmp_path / "a.csv", results, tmp_path / "mine")
    shown = tables([*results, replace(found.result, figures=found.result.figures | metrics(found))])
    ranks = {name: cell.rank for name, cell in column(shown["4-ratings"], "RMSE ↓").items()}
    if is_ranked:
        assert ranks == {"biases": None, "nrt": 2, "mine": 1}
    else:
        assert ranks == {"biases": 2, "nrt": 1, "mine (not ranked)": None}
    assert ("mine" in str(shown["tests"].rows)) == is_ranked
    assert ("trained on 1,200 rows" in str(shown["4-ratings"].notes)) != is_ranked
