import re
import shutil
import subprocess

import polars as pl
import pytest

from cier.metrics.catalogue import METRICS, keys_of
from cier.report.about import Origin
from cier.report.build import build_report
from cier.report.notes import SMOKE_NOTE
from tests.reports import column, predictions, result, tables

ORIGIN = Origin("1f" * 16, "2027-01-06 10:00 UTC", "9.9", "cier benchmark 'a\n\\input{b}' --seed 3")


def outputs(data, model):
    return predictions(1, right=0.1 if (data, model) == ("x", "cier") else 0.7, seed=model)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    models = {"hotels": ["biases", "cier"], "films & 5%": ["biases", "nrt", "cier"], "x": ["cier"]}
    results = [
        result(root, model, 1, outputs(data, model), (), data, data_fingerprint=data, seed=3)
        for data, own in models.items()
        for model in own
    ]
    build_report(results, origins=[ORIGIN], with_plots=False).save(root / "out")
    return root / "out"


@pytest.mark.parametrize("name", ["report.html", "results.md", "results.tex"])
def test_each_file_says_where_it_came_from_and_what_it_means(saved, name):
    text = (saved / name).read_text()
    for fact in (*ORIGIN[:3], "--seed 3", "1,200", "Unique sentence ratio", "Floors, which"):
        assert fact in text


def test_every_metric_is_explained():
    unexplained = {key for key, metric in METRICS.items() if not metric.meaning}
    by_a_note = {key for key in METRICS if key.endswith(("_lift", "_chance"))}
    assert unexplained <= by_a_note | set(keys_of("cost"))


def test_latex_has_labels_short_captions_and_the_datasets_together(saved):
    source = (saved / "results.tex").read_text()
    labels = re.findall(r"\\label\{(.*?)\}", source)
    assert len(labels) == len(set(labels)) == source.count(r"\begin{table*}")
    assert max(map(len, re.findall(r"\\caption\{(.*)\}\\label", source))) < 60
    ratings = source.partition(r"\label{tab:ratings}")[2].partition(r"\bottomrule")[0]
    assert r" & \multicolumn{2}{c}{hotels} & \multicolumn{2}{c}{films \& 5\%}" in ratings
    assert re.search(r"^nrt &  &  & \S*0\.", ratings, re.M)
    texts = source.partition(r"\label{tab:explanations}")[2].partition(r"\bottomrule")[0]
    assert len(re.findall("^cier &", texts, re.M)) == 3
    assert source.count("x: cier writes one") == source.count("writes one") == 2
    assert not re.search(r"^\\input", source, re.M)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles(saved):
    document = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}"
    (saved / "paper.tex").write_text(document + r"\input{results}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=saved, capture_output=True)
    assert done.returncode == 0, done.stdout[-800:]


def test_smoke_figures_are_disowned_and_never_tested(tmp_path):
    results = [
        result(tmp_path, model, table=predictions(1, error), preset="smoke")
        for model, error in (("nrt", 2), ("cier", 0.1))
    ]
    shown = tables(results)
    assert not shown.keys() & {"leads", "tests"}
    assert "†" not in column(shown["4-ratings"], "RMSE ↓")["cier"].text
    assert SMOKE_NOTE in shown["4-ratings"].notes


def test_the_summary_is_one_table_and_the_examples_after_any_failure(tmp_path):
    results = [result(tmp_path, model) for model in ("constant", "cier")]
    failures, summary, examples = build_report(results, [("nrt", "why")], with_plots=False).summary
    assert (failures.name, examples.name) == ("failures", "3-examples")
    assert list(column(summary, "FMR lift ↑")) == ["constant (floor)", "cier"]


def test_an_empty_output_shows_as_such(tmp_path):
    silent = result(tmp_path, "nrt", table=predictions(1).with_columns(explanation=pl.lit(" ")))
    assert column(tables([silent])["3-examples"], "Explanation")["nrt"].text == "(empty)"
