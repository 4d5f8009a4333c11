from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cier.data.predictions import Predictions
from cier.report import significance
from cier.report.significance import LEVEL, Spread, jackknife_spread, resampled_spread, t_test
from cier.report.studies import studies
from cier.scoring import Scorer, score
from tests.reports import column, predictions, result, tables


def compare(results, key):
    [study] = studies(results)
    tests = significance.Tester().against_the_best_other(study.entries, study.metrics[key])
    return {test.entry.model: test for test in tests}


def test_without_overlap_it_is_the_paired_t_test():
    differences = [0.3, 0.1, 0.4, 0.15, -0.05]
    expected = stats.ttest_1samp(differences, 0)
    p, margin = t_test(np.mean(differences), resampled_spread(differences, 0), comparisons=1)
    assert p == pytest.approx(expected.pvalue)
    assert np.mean(differences) + margin == pytest.approx(expected.confidence_interval().high)
    overlapping = resampled_spread(differences, 1 / 8).standard_error
    assert overlapping == pytest.approx(stats.sem(differences) * (1 + 5 / 8) ** 0.5)


def test_the_jackknife_of_a_mean_is_its_standard_error():
    values = np.random.default_rng(0).normal(size=20)
    left_out = [np.delete(values, row).mean() for row in range(20)]
    assert jackknife_spread(left_out) == pytest.approx((stats.sem(values), 19))


@given(st.floats(-9, 9), st.floats(0.01, 3), st.integers(1, 19), st.integers(1, 99))
def test_the_interval_leaves_out_zero_exactly_when_p_is_small(difference, error, freedom, pairs):
    p, margin = t_test(difference, Spread(error, freedom), pairs)
    assert (p < LEVEL) == (abs(difference) > margin)


@given(st.sets(st.integers(0, 149), min_size=1))
def test_a_subset_of_rows_scores_as_a_table_of_only_those(rows):
    table, rows = predictions(1), np.array(sorted(rows))
    # The two would draw other deals. test_chance.py compares them over all deals.
    with patch("cier.scoring.deals", lambda count: np.arange(count)[None]):
        expected = score(Predictions(table[rows]))
        assert Scorer(Predictions(table)).metrics(rows) == pytest.approx(expected)


@pytest.mark.parametrize("splits", [(1,), (1, 2, 3, 4, 5)])
def test_a_real_lead_is_found_and_marked(tmp_path, splits):
    skill = {"cier": (0.2, 0.9), "nrt": (0.8, 0.3), "peter": (2.0, 0.1)}
    results = [
        result(tmp_path, model, split, predictions(split, *own, seed=model))
        for model, own in skill.items()
        for split in splits
    ]
    for key in ("rmse", "bleu4"):
        verdicts = {name: (t.rival.model, t.verdict) for name, t in compare(results, key).items()}
        assert verdicts == {
            "cier": ("nrt", "better"),
            "nrt": ("cier", "worse"),
            "peter": ("cier", "worse"),
        }
    cells = column(tables(results)["4-ratings"], "RMSE ↓")
    assert [name for name, cell in cells.items() if "†" in cell.text] == ["cier"]


def test_equal_models_rarely_differ_even_when_a_users_rows_err_together(tmp_path):
    def with_errors_by_user(seed):
        table = predictions(1).drop("explanation").with_columns(user=pl.int_range(150) // 5)
        errors = np.random.default_rng(seed).normal(size=30)[table["user"]]
        return table.with_columns(pl.col("user").cast(str), rating=3.0, predicted_rating=3 + errors)

    def finds_a_difference(trial):
        results = [result(tmp_path, m, table=with_errors_by_user([trial, ord(m)])) for m in "abc"]
        return any(test.p < LEVEL for test in compare(results, "mae").values())

    assert sum(map(finds_a_difference, range(40))) <= 5


def test_identical_predictions_are_no_clear_difference(tmp_path):
    test = compare([result(tmp_path, "cier"), result(tmp_path, "nrt")], "rougeL")["cier"]
    assert (test.difference, test.margin, test.p) == (0, 0, 1)


def test_a_better_model_that_lacks_a_split_is_still_the_rival(tmp_path):
    errors = {"biases": (0.5, 5), "nrt": (2.0, 5), "cier": (0.1, 4)}
    results = [
        result(tmp_path, model, split, predictions(split, error, seed=model))
        for model, (error, splits) in errors.items()
        for split in range(1, splits + 1)
    ]
    test = compare(results, "rmse")["biases"]
    assert (test.rival.model, test.splits, test.verdict) == ("cier", [1, 2, 3, 4], "worse")
    assert "†" not in column(tables(results)["4-ratings"], "RMSE ↓")["biases"].text


def test_a_gap_that_never_varies_is_not_tested(tmp_path):
    rows = [("cier", 50), ("nrt", 49)]
    results = [result(tmp_path, m, n, figures={"fmr": fmr + n}) for m, fmr in rows for n in (1, 2)]
    assert compare(results, "fmr") == {}
