import re
from dataclasses import replace
from importlib.metadata import EntryPoint
from unittest.mock import patch

import polars as pl
import pytest

from cier.data.predictions import Predictions
from cier.errors import UserError
from cier.metrics import bertscore, own
from cier.metrics.further import checked_names, measure
from cier.progress import ignore
from cier.report.build import build_report
from cier.report.rescoring import with_metrics
from tests.reports import column, predictions, result, tables

METRICS = '''
def wrong(reference, explanation):
    """Rows that are not copied."""
    return [a != b for a, b in zip(reference, explanation)]
wrong.lower_is_better = True

def wrong_share(explanation, reference):
    return sum(wrong(reference, explanation)) / len(reference)

def of_fives(rating, predicted_rating, top=5):
    return (p if r == top else None for r, p in zip(rating, predicted_rating))

def fails(item): return 1 / 0
def short(item): return [1, 2]
def words(item): return "many"
def endless(item): return float("inf")
def unknown(table): return 1
def rmse(rating): return 1
def test_rows(rating): return 1
def forgot(item): pass
number = 3
'''


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "my metrics.py").write_text(METRICS)
    return path


def measured(table, *names):
    return measure(Predictions(table), checked_names(names), "cpu", ignore)


def test_a_function_of_rows_or_of_the_table_has_the_same_value_and_jackknife(file):
    table = predictions(1)
    found = measured(table, *(f"{file}:{name}" for name in ("wrong", "wrong_share", "of_fives")))
    share = (table["reference"] != table["explanation"]).mean()
    assert found["wrong"].value == found["wrong_share"].value == pytest.approx(share)
    assert found["wrong"].without_each_group == found["wrong_share"].without_each_group
    assert len(set(found["wrong"].without_each_group)) > 1
    assert found["of_fives"].value == pytest.approx(
        table.filter(rating=5)["predicted_rating"].mean()
    )
    assert measured(table.drop("explanation"), f"{file}:wrong") == {}
    assert measured(table.filter(rating=1), f"{file}:of_fives") == {}


def test_a_package_gives_its_metric_by_address_or_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "lab_metrics.py").write_text(METRICS)
    monkeypatch.syspath_prepend(tmp_path)
    point = EntryPoint("Wrong", "lab_metrics:wrong", own.ENTRY_POINTS)
    with patch.object(own, "entry_points", lambda group: [point]):
        assert list(measured(predictions(1), "wrong", "lab_metrics:wrong")) == ["wrong"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("FILE:fails", r"ZeroDivisionError: division by zero \(.*my metrics.py, line 13\)"),
        ("FILE:short", "one for each of the 150 rows"),
        ("FILE:words", "It gave 'many'"),
        ("FILE:forgot", "It gave None"),
        ("FILE:endless", "one finite number"),
        ("FILE:unknown", "must name the columns"),
        ("FILE:rmse", "its own figure named rmse"),
        ("FILE:test_rows", "its own figure named test_rows"),
        ("FILE:number", "must be a function"),
        ("FILE:absent", "nothing named 'absent'"),
        ("absent.py:wrong", "There is no file"),
        ("absent_package:wrong", "could not be imported"),
        ("FILE", "FILE.py:NAME"),
        ("meteor", "no metric 'meteor'"),
    ],
)
def test_a_mistake_is_named(file, name, message):
    with pytest.raises(UserError, match=message):
        measured(predictions(1), name.replace("FILE", str(file)))


def test_it_gets_a_column_and_a_test_that_outlive_its_file_but_not_an_edit(tmp_path, file):
    def scored(model, right):
        plain = result(tmp_path, model, table=predictions(1, right=right, seed=model))
        return with_metrics(plain, [f"{file}:wrong"], plain.folder / "more", "cpu", ignore)

    results = [scored("nrt", 0.2), scored("cier", 0.9)]
    file.write_text(METRICS.replace("Rows that", "Those that") + "# a comment\n")
    results.append(scored("peter", 0.3))
    file.write_text(METRICS.replace("a != b", "a.lower() != b"))
    edited = scored("erra", 0.3)
    file.unlink()

    shown = tables([replace(each) for each in results])
    cells = column(shown["8-further"], "wrong ↓")
    assert [(name, each.rank) for name, each in cells.items() if "†" in each.text] == [("cier", 1)]
    assert column(shown["leads"], "Verdict")["Further: wrong"].text == "better"
    mixed = tables([*results, edited])["8-further"]
    assert [name for name, cell in column(mixed, "wrong ↓").items() if cell.text] == ["erra"]
    assert re.search("wrong is left out", " ".join(mixed.notes))
    listed = build_report([*results, edited], with_plots=False).results
    assert [each.model for each in listed if "wrong" in each.metrics] == ["erra"]


def test_the_files_that_it_imports_count_as_its_code(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "words.py").write_text("from . import marks")
    (tmp_path / "own.py").write_text("import lab.words\ndef f(item): return 1")
    codes = set()
    for text in ("STOP = '.'", "STOP = '!'"):
        (tmp_path / "lab" / "marks.py").write_text(text)
        codes.add(own.OwnMetric.load(f"{tmp_path}/own.py:f").code)
    assert len(codes) == 2


@pytest.mark.slow  # it downloads 1.4 GB
def test_bertscore_is_the_reference_implementations():
    from bert_score import BERTScorer
    from transformers import AutoTokenizer

    table = predictions(1).head(40).with_columns(explanation=pl.col("reference").reverse())
    reference = BERTScorer(lang="en", rescale_with_baseline=True, device="cpu")
    # As under transformers 4, with which the papers' figures were made.
    reference._tokenizer = AutoTokenizer.from_pretrained(bertscore.MODEL, add_prefix_space=True)
    texts = table["explanation"].to_list(), table["reference"].to_list()
    expected = (100 * reference.score(*texts)[2]).tolist()
    with patch.object(bertscore, "_ROWS_AT_ONCE", 16):
        found = bertscore.bertscores([" ", *texts[0]], ["a", *texts[1]], "cpu", ignore)
    assert found.tolist() == pytest.approx([0, *expected], abs=0.01)
    written = table.with_columns(explanation=pl.col("reference").str.to_titlecase() + ".")
    assert measured(written, "BERTScore")["bertscore"].value == pytest.approx(100, abs=0.01)
