from functools import partial
from statistics import fmean, stdev

import pytest
from scipy import stats

from cier.report.label_samples import label_samples
from cier.report.significance import combined, t_test, training_spreads
from tests.reports import column, predictions, result, tables


def seeded(root, model, errors, split=1, **more):
    return [
        result(root, model, split, predictions(split, error), seed=seed, **more)
        for seed, error in enumerate(errors)
    ]


def test_seeds_make_one_row_with_their_mean_and_spread(tmp_path):
    cier = seeded(tmp_path, "cier", [0.2, 0.3, 0.5])
    floors = seeded(tmp_path, "biases", [0.9, 0.9])
    shown = tables([*floors, *cier, *seeded(tmp_path, "nrt", [0.6])])["4-ratings"]
    cells, figures = column(shown, "RMSE ↓"), [each.figures["rmse"] for each in cier]
    assert list(cells) == ["biases", "nrt", "cier"]
    assert cells["cier"].numbers == pytest.approx({"": fmean(figures), " sd": stdev(figures)})
    assert list(cells["biases"].numbers) == [""]
    assert shown.notes[0].startswith("Test rows of split 1, seeds 0, 1, 2: mean ±")
    assert "nrt has only seed 0." in shown.notes


def test_a_split_with_more_seeds_counts_no_more(tmp_path):
    results = [
        result(tmp_path, "cier", split, figures={"rmse": rmse}, seed=seed)
        for split, seed, rmse in ((1, 0, 1), (1, 1, 2), (2, 0, 4.5))
    ]
    assert column(tables(results)["4-ratings"], "RMSE ↓")["cier"].numbers[""] == 3
    assert "cier has only seed 0 on split 2." in tables(results)["4-ratings"].notes


def test_a_figure_that_only_some_seeds_have_says_so(tmp_path):
    results = [result(tmp_path, "cier", figures={"bertscore": 9}, seed=0)]
    results.append(result(tmp_path, "cier", seed=1))
    assert column(tables(results)["8-further"], "BERTScore ↑")["cier"].text == "9.00 (seed 0)"


def test_a_lead_that_depends_on_the_seed_is_unclear(tmp_path):
    def verdict(errors):
        results = [*seeded(tmp_path, "cier", errors), *seeded(tmp_path, "nrt", [0.7] * 3)]
        return column(tables(results)["leads"], "Verdict")["Ratings: RMSE"].text

    assert verdict([0.49, 0.5, 0.51]) == "better"
    assert verdict([0.1, 0.5, 0.9]) == "unclear"


def test_a_lead_that_holds_at_each_seed_shows_though_the_seeds_differ(tmp_path):
    def verdict(errors):
        results = [*seeded(tmp_path, "cier", [0.1, 0.4, 0.7]), *seeded(tmp_path, "nrt", errors)]
        return column(tables(results)["leads"], "Verdict")["Ratings: RMSE"].text

    assert verdict([0.3, 0.6, 0.9]) == "better"
    assert verdict([0.9, 0.6, 0.3]) == "unclear"


@pytest.mark.parametrize(
    ("others", "textbook"),
    [
        ({2: 1.7, 0: 2.0, 1: 3.1}, stats.ttest_rel),
        ({3: 2.0, 4: 3.1, 5: 1.7}, partial(stats.ttest_ind, equal_var=False)),
        ({0: 2.0, 1: 3.1, 2: 1.7, 3: 2.2}, partial(stats.ttest_ind, equal_var=False)),
    ],
)
def test_with_no_chance_in_the_rows_it_is_the_paired_test_or_welchs(others, textbook):
    ones = {0: 1.0, 1: 1.4, 2: 1.1}
    gap, spread = fmean(ones.values()) - fmean(others.values()), training_spreads(ones, others)
    expected = textbook([*ones.values()], [others[seed] for seed in sorted(others)]).pvalue
    assert t_test(gap, combined(spread), 1)[0] == pytest.approx(expected)


def test_more_seeds_ask_for_no_more_labels(tmp_path):
    results = seeded(tmp_path, "cier", [0.2, 0.3], figures={"coherence_bert": 80})
    assert [(each.seed, len(rows)) for each, rows in label_samples(results[::-1], 20)] == [(0, 20)]
