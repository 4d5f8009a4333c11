import os

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from cier.coherence.human import export_sheets, import_sheets, merged_labels
from cier.coherence.labels import cohens_kappa, sampled_rows, wilson_interval
from cier.errors import UserError

TEXTS = [
    "=cmd|' /C calc'!A0",
    "the café was good; -really",
    'it is "bad" here',
    "",
    "1-2",
    "so good",
]
SAMPLES = {
    run: pl.DataFrame({"row": range(10, 16), "predicted_rating": rating, "explanation": TEXTS})
    for run, rating in (("run-cier", 4.04), ("run-twin", 3.96), ("run-peter", 2.0))
}


@pytest.fixture
def sheet(tmp_path):
    assert export_sheets(SAMPLES, ["ann", "bo"], tmp_path / "sheets", tmp_path / "keys") == 12
    return pl.read_csv(tmp_path / "sheets" / "ann.csv", infer_schema=False)


def filled(sheet, yes="yes", no="no"):
    good = pl.col("explanation").str.contains("good")
    return sheet.with_columns(coherent=pl.when(good).then(pl.lit(yes)).otherwise(pl.lit(no)))


def read(tmp_path, *names):
    return import_sheets([tmp_path / name for name in names], tmp_path / "keys")


def test_sheets_are_blind_shuffled_and_hold_no_formula(sheet, tmp_path):
    other = pl.read_csv(tmp_path / "sheets" / "bo.csv", infer_schema=False)
    assert sheet.columns == ["id", "coherent", "rating", "explanation"]
    assert set(sheet["rating"]) == {"4.0 of 5", "2.0 of 5"}
    assert not sheet["rating", "explanation"].equals(other["rating", "explanation"])
    assert not any("run-" in path.read_text() for path in (tmp_path / "sheets").iterdir())
    assert {"'" + TEXTS[0], "the café was good;' -really"} <= set(sheet["explanation"])
    with pytest.raises(UserError, match="may hold labels"):
        export_sheets(SAMPLES, ["ann"], tmp_path / "sheets", tmp_path / "keys")


def as_workbook(table, path):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        book.add_worksheet("notes").write(0, 0, "done on the train")
        page = book.add_worksheet("labels")
        page.write(0, 0, "My labels")
        for number, row in enumerate([table.columns, *table.rows()], start=2):
            page.write_row(number, 1, row)


def encoded(encoding, separator):
    def save(table, path):
        path.write_bytes(
            table.write_csv(separator=separator, line_terminator="\r\n").encode(encoding)
        )

    return save


@pytest.mark.parametrize(
    ("name", "save", "yes", "no"),
    [
        ("copy (2).csv", encoded("utf-8", ","), " Yes ", "N"),
        ("a.csv", encoded("cp1252", ";"), "1,0", "0"),
        ("sheets/a.txt", encoded("utf-16", "\t"), "TRUE", "FALSE"),
        ("a.xlsx", as_workbook, True, False),
        ("a.XLSX", as_workbook, 1, 0),
    ],
)
def test_a_sheet_comes_back_however_it_was_saved(sheet, tmp_path, name, save, yes, no):
    returned = filled(sheet, yes, no).sort("explanation").with_columns(notes=pl.lit("hm"))
    returned = returned.with_columns(pl.col("explanation").replace("1-2", "02-Jan"))
    save(returned.rename(str.upper), tmp_path / name)
    labels, empty = read(tmp_path, *{name.partition("/")[0], "sheets"})
    assert empty == 12  # the other person's
    assert sorted(labels.rows()) == sorted(
        ("ann", run, row, float("good" in text))
        for run in SAMPLES
        for row, text in enumerate(TEXTS, start=10)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.lit("maybe").alias("coherent"), "line 2: coherent must be yes or no, but is 'maybe'"),
        (pl.lit(None).alias("coherent"), "No row has a label"),
        (pl.col("explanation").sort(), "sort whole rows only"),
        (pl.lit("04. Mrz").alias("rating"), "rating must be that of its id"),
        (pl.col("id") + "0", "id must be one that this CIER_HOME exported"),
        (pl.lit(None).alias("id"), "id must be .* but is empty"),
    ],
)
def test_a_damaged_sheet_is_refused(sheet, tmp_path, change, message):
    filled(sheet).with_columns(change).write_csv(tmp_path / "a.csv")
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.csv")


def test_two_people_on_one_sheet_are_noticed(sheet, tmp_path):
    filled(sheet).write_csv(tmp_path / "a.csv")
    filled(sheet, yes="no").write_csv(tmp_path / "b.csv")
    with pytest.raises(UserError, match=r"two different labels: .*a\.csv, line .*b\.csv, line"):
        read(tmp_path, "a.csv", "b.csv")


def test_opposite_labels_from_two_exports_are_noticed(sheet, tmp_path):
    export_sheets(SAMPLES, ["ann"], tmp_path / "again", tmp_path / "keys")
    filled(sheet).write_csv(tmp_path / "a.csv")
    filled(pl.read_csv(tmp_path / "again" / "ann.csv"), yes="no").write_csv(tmp_path / "b.csv")
    with pytest.raises(UserError, match="two different labels"):
        read(tmp_path, "a.csv", "b.csv")


@pytest.mark.parametrize("names", [["../x"], ["Ann", "ann"]])
def test_a_name_that_cannot_be_a_file_of_its_own_is_refused(names, tmp_path):
    with pytest.raises(UserError, match="name"):
        export_sheets(SAMPLES, names, tmp_path / "sheets", tmp_path / "keys")
    assert list(tmp_path.iterdir()) == []


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_kappa_is_scikit_learns(pairs):
    first, second = zip(*pairs, strict=True)
    if len({*first, *second}) == 1:
        assert cohens_kappa(first, second) is None
    else:
        assert cohens_kappa(first, second) == pytest.approx(cohen_kappa_score(first, second))


@given(st.integers(0, 50), st.integers(1, 50))
def test_the_interval_is_scipys(yes, no):
    expected = binomtest(yes, yes + no).proportion_ci(method="wilson")
    assert wilson_interval(yes / (yes + no), yes + no) == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 600), st.sets(st.integers(1, 5), min_size=1))
def test_a_sample_is_spread_over_the_splits_and_lies_within_any_larger_one(wanted, splits):
    splits = sorted(splits)
    samples = [set(sampled_rows(700, split, splits, wanted)) for split in splits]
    assert sum(map(len, samples)) == wanted
    assert samples[0] <= set(sampled_rows(700, splits[0], splits, wanted + 50))


def test_new_labels_join_those_of_every_job_with_the_same_predictions(tmp_path):
    stored = {"a": {"annotator:ann": [1.0, 1.0]}, "b": {"annotator:ann": [None, 0.0]}}
    for age, (name, labels) in enumerate(stored.items()):
        pl.DataFrame(labels).write_parquet(tmp_path / name)
        os.utime(tmp_path / name, (age, age))
    new = pl.DataFrame({"annotator": ["bo"], "row": [1], "label": [1.0]})
    merged, changed = merged_labels([tmp_path / name for name in "bca"], new, rows=2)
    assert merged.to_dict(as_series=False) == {"annotator:ann": [1, 0], "annotator:bo": [None, 1]}
    assert changed == 0
