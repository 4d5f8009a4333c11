import polars as pl
import pytest

from cier.data.predictions import read_predictions
from cier.errors import UserError
from cier.report.outside import adopt
from cier.scoring import score
from tests.reports import predictions, result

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
    ],
    ids=["in any order", "outputs only", "in order, with no IDs", "with flattering references"],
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


def test_longer_explanations_are_cut_as_every_models_are(adopted, tmp_path):
    THEIRS.with_columns(explanation=pl.lit("room " * 50)).write_parquet(tmp_path / "a.parquet")
    found = adopted("a.parquet")
    assert found.cut_rows == 150
    assert set(found.result.predictions().table["explanation"]) == {" ".join(["room"] * 20)}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (THEIRS[1:], "149 rows of .* match none of: hotels split 1 .150 rows.; hotels split 2"),
        (THEIRS.drop("user", "item").reverse(), "match none"),
        (THEIRS.with_columns(rating=3.0), "match none"),
        (THEIRS[["explanation"]], "match none"),
        (pl.concat([THEIRS, predictions(1)]), "match several"),
    ],
)
def test_other_rows_are_refused(table, message, adopted, tmp_path):
    table.write_csv(tmp_path / "a.csv")
    with pytest.raises(UserError, match=message):
        adopted("a.csv")
