import re

import polars as pl
import pytest

from cier.report.published import published_for
from cier.report.studies import studies
from tests.reports import column, predictions, result, tables


def test_means_spreads_and_ranks(tmp_path):
    errors = {"biases": (1.0, 2.0), "nrt": (0.5, 0.5), "peter": (0.5001, 0.5), "cier": (3, 3)}
    results = [
        result(tmp_path, model, split, figures={"rmse": rmse})
        for model, own in errors.items()
        for split, rmse in enumerate(own, start=1)
    ]
    results.append(result(tmp_path, "cer", 1, figures={"rmse": 0.1}))
    cells = column(tables(results)["4-ratings"], "RMSE ↓")
    assert {name: (cell.text, cell.rank) for name, cell in cells.items()} == {
        "biases": ("1.500 ± 0.707", 2),
        "nrt": ("0.500 ± 0.000", 1),
        "peter": ("0.500 ± 0.000", 1),
        "cer (split 1 only)": ("0.100", None),
        "cier": ("3.000 ± 0.000", None),
    }


def test_a_mean_that_lacks_a_split_says_so(tmp_path):
    results = [
        result(tmp_path, "nrt", 1),
        result(tmp_path, "nrt", 2, figures={"invented_features": 5}),
    ]
    assert column(tables(results)["2-explanations"], "Invented ↓")["nrt"].text == "5.00 (split 2)"


def test_each_model_is_in_the_tables_that_apply_to_it(tmp_path):
    whole = predictions(1)
    results = [
        result(tmp_path, "biases", table=whole.drop("explanation")),
        result(tmp_path, "item-sentence", table=whole.drop("predicted_rating")),
        *(
            result(tmp_path, model, figures={"coherence_bert": 80})
            for model in ("cier-no-ra", "cier-vanilla", "cier-m", "cier", "nrt")
        ),
    ]
    shown = {name: [row[0] for row in table.rows] for name, table in tables(results).items()}
    ours = ["cier", "cier-m", "cier-vanilla", "cier-no-ra"]
    assert shown["1-data"] == ["hotels"]
    assert shown["2-explanations"] == ["item-sentence", "nrt", "cier", "cier-vanilla"]
    assert shown["3-examples"] == ["Truth", "item-sentence", "nrt", *ours] * 2
    assert shown["4-ratings"] == ["biases", "nrt", "cier"]
    assert shown["5-coherence"] == ["nrt", *ours]
    assert shown["6-ablations"] == ["biases", "item-sentence", *ours]


@pytest.mark.parametrize(
    "change", [{"reference_tokenizer": "other"}, {"max_tokens": "5"}, {"data_fingerprint": "x"}]
)
def test_runs_with_different_yardsticks_never_share_a_table(tmp_path, change):
    found = studies([result(tmp_path, "nrt"), result(tmp_path, "cier", **change)])
    assert [[entry.model for entry in study.entries] for study in found] == [["nrt"], ["cier"]]
    [(key, value)] = change.items()
    assert found[1].title == f"hotels, preset small ({key}={value})"


def test_other_settings_make_another_row_and_a_repeat_replaces(tmp_path):
    results = [
        result(tmp_path, "nrt", figures={"rmse": rmse}, epochs=epochs)
        for rmse, epochs in ((1, "2"), (2, "9"), (3, "2"))
    ]
    results += [result(tmp_path, "cier", n, epochs=str(n), tuned="epochs") for n in (1, 2)]
    [study] = studies(results)
    assert [entry.label for entry in study.entries] == [
        "nrt (epochs=2)",
        "nrt (epochs=9)",
        "cier (tuned)",
    ]
    assert study.entries[0].values("rmse") == [3]


def test_a_split_run_again_with_less_memory_joins_its_row(tmp_path):
    results = [
        result(tmp_path, model, n, inference_batch_size=str(n), seed=str(n * (model == "biases")))
        for model in ("biases", "cier")
        for n in (1, 2)
    ]
    [study] = studies(results)
    assert [study.name_of(entry) for entry in study.entries] == ["biases", "cier"]


def test_published_figures_stand_beside_ours_on_a_published_dataset_only(tmp_path):
    sizes = {"data.users": 9765, "data.items": 6280, "data.records": 320023}
    results = [
        result(tmp_path, model, figures={"rmse": rmse}, **sizes)
        for model, rmse in (("biases", 2), ("cier", 1))
    ]
    ratings = tables(results)["4-ratings"]
    cells = column(ratings, "RMSE ↓")
    assert (cells["cier (published)"].text, cells["cier (published)"].rank) == ("0.797", None)
    assert cells["cier"].rank == 1
    assert "Liu et al." in ratings.notes[1]
    assert list(column(tables([result(tmp_path, "cier")])["4-ratings"], "RMSE ↓")) == ["cier"]


def test_the_published_figures_are_the_papers(shared_data):
    paper = re.sub("</?u>", "", (shared_data.parent / "papers" / "cier.txt").read_text())
    sizes = [(27147, 20266, 1293247), (7506, 7360, 441783), (9765, 6280, 320023)]
    datasets = [published_for(each).figures for each in sizes]
    text = ["fmr", "fcr", "div", "usr", "bleu1", "bleu4", "rouge1", "rouge2", "rougeL"]
    for model in datasets[0]:
        own = [figures.get(model, {}) for figures in datasets]
        rows = [[each.get(key, "\\") for key in text] for each in own if "bleu1" in each]
        if "rmse" in own[0]:
            rows.append([each[key] for each in own for key in ("rmse", "mae")])
        if "coherence_bert" in own[0]:
            rows.append(
                [each[f"coherence_{key}"] for key in ("llm", "bert", "human") for each in own]
            )
        if model.startswith("cier-no"):
            rows.append([each[key] for each in own for key in ("fmr", "rougeL")])
        assert rows
        assert all("\t".join(row) in paper for row in rows)


def test_precision_makes_two_rows_of_a_model_with_a_backbone(tmp_path):
    results = [
        result(tmp_path, model, split, precision=precision, **own)
        for model, own in (("nrt", {}), ("cier", {"backbone": "small"}))
        for split in (1, 2)
        for precision in ("bf16", "fp32")
    ]
    rows = column(tables(results)["4-ratings"], "RMSE ↓")
    assert list(rows) == ["nrt", "cier (precision=bf16)", "cier (precision=fp32)"]


def test_the_first_table_shows_what_a_model_knows_of_its_rows(tmp_path):
    constant = predictions(1).with_columns(explanation=pl.first("reference"))
    shown = tables([result(tmp_path, "nrt", table=constant), result(tmp_path, "cier")])
    assert next(iter(shown)) == "0-knowledge"
    lift = column(shown["0-knowledge"], "ROUGE-L lift ↑")
    assert lift["nrt"].text == "0.00"
    assert lift["cier"].text.endswith("†")
    assert "nrt writes one sentence for 100% of the rows." in shown["0-knowledge"].notes
    chance = column(shown["7-chance"], "ROUGE-L by chance")["nrt"]
    assert chance.text == column(shown["2-explanations"], "ROUGE-L ↑")["nrt"].text


def test_a_lift_is_marked_only_where_it_is_clearly_above_chance(tmp_path):
    table = predictions(1)
    outputs = {
        "nrt": pl.col("reference").shuffle(seed=0),
        "cier": pl.col("explanation"),
    }
    results = [
        result(tmp_path, model, table=table.with_columns(explanation=own))
        for model, own in outputs.items()
    ]
    lifts = column(tables(results)["0-knowledge"], "ROUGE-L lift ↑")
    assert [model for model, cell in lifts.items() if "*" in cell.text] == ["cier"]
