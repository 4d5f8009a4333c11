from dataclasses import replace

import polars as pl
import pytest

from cier.data.dataset import split_part
from cier.data.sample import synthetic_sample
from cier_checks.validate import validate

SAMPLE = synthetic_sample()


def with_value(column, value, row=7):
    records = SAMPLE.records.clone()
    records[row, column] = value
    return replace(SAMPLE, records=records)


def with_test_rows(*rows):
    return replace(SAMPLE, splits=pl.concat([SAMPLE.splits, split_part(2, "test", list(rows))]))


def test_the_sample_passes_on_every_split():
    validation = validate(SAMPLE)
    assert all(check.passed for check in validation.checks)
    assert {check.suite for check in validation.checks} == {"records"} | {
        f"split {n}" for n in range(1, 6)
    }


@pytest.mark.parametrize(
    ("column", "value", "check"),
    [
        ("rating", 5.5, "ratings are from 1 to 5"),
        ("rating", 0, "ratings are from 1 to 5"),
        ("rating", float("inf"), "ratings are from 1 to 5"),
        ("rating", None, "no rating is missing"),
        ("user", None, "no user is missing"),
        ("item", "", "no item is empty"),
        ("explanation", " \t", "no explanation is empty"),
        ("feature", None, "no feature is missing"),
    ],
)
def test_a_bad_record_fails_its_check_and_is_shown(column, value, check):
    validation = validate(with_value(column, value), [1])
    (failure,) = validation.failures
    assert (failure.name, [example["row"] for example in failure.examples]) == (check, [7])
    assert f"'{check}' does not hold in 1 of 1,500 rows" in validation.describe()
    assert "row=7, user=" in validation.describe()


def test_indices_out_of_range():
    (failure,) = validate(with_test_rows(-1, 1500), [2]).failures
    assert (failure.suite, failure.name) == ("split 2", "indices are in range")
    assert [example["row"] for example in failure.examples] == [-1, 1500]


def test_a_training_row_among_the_test_rows_stops_only_its_split():
    row = SAMPLE.splits.filter(split=2, part="train")["row"][0]
    (failure,) = validate(with_test_rows(row), [2]).failures
    assert failure.examples == [{"part": "train", "row": row}, {"part": "test", "row": row}]
    assert not validate(with_test_rows(row), [1]).failures


@pytest.mark.parametrize("kept", [["train", "test"], ["train"], []])
def test_an_empty_part(kept):
    splits = SAMPLE.splits.filter(pl.col("part").cast(pl.String).is_in(kept), split=1)
    (failure,) = validate(replace(SAMPLE, splits=splits)).failures
    assert failure.name == "no part is empty"
    assert "validation" in failure.detail


def test_findings_are_reported_and_do_not_stop_a_run():
    trained = SAMPLE.splits.filter(split=1, part="train")["row"][0]
    first, second = SAMPLE.splits.filter(split=1, part="test")["row"][:2]
    dataset = with_value("user", "newcomer", first)
    for column in ("user", "item"):
        dataset.records[second, column] = dataset.records[trained, column]
    validation = validate(dataset, [1])
    assert not validation.failures
    assert {each.name: {e["row"] for e in each.examples} for each in validation.findings} == {
        "no pair is repeated": {trained, second},
        "held-out users have a training row": {first},
        "held-out pairs are not also training pairs": {second},
    }
