import json
import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from flows.cli import main
from tests.support import write_published


def test_score_prints_a_table_or_json(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("rating,predicted_rating\n5,4.5\n")
    assert main(["score", str(tmp_path / "a.csv")]) == 0
    assert "RMSE ↓ 0.5000" in " ".join(capsys.readouterr().out.split())
    assert main(["score", str(tmp_path / "a.csv"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"rmse": 0.5, "mae": 0.5}
    assert main(["score", str(tmp_path / "a.csv"), "--coherence"]) == 1
    assert "Coherence needs explanations" in capsys.readouterr().err


def test_score_matches_the_authors_log(shared_data, capsys):
    main(["score", str(shared_data / "outputs/peter_plus_clothing.txt"), "--coherence", "--json"])
    metrics = json.loads(capsys.readouterr().out)
    coherence = [round(metrics.pop(f"coherence_{key}"), 2) for key in ("bert", "chance", "lift")]
    assert coherence[:2] == [81.23, 80.66]
    assert metrics.pop("usr") == pytest.approx(100 * 2508 / 17923)
    assert {key: round(value, 4) for key, value in metrics.items()} == {
        "rmse": 1.0463,
        "mae": 0.8334,
        "bleu1": 21.6211,
        "bleu4": 4.1804,
        "rouge1": 29.2298,
        "rouge2": 8.7943,
        "rougeL": 23.9259,
    }


def test_validate_passes_or_fails_with_examples(tmp_path, capsys):
    dataset = synthetic_sample(records=40)
    assert main(["validate", str(write_published(tmp_path / "good", dataset))]) == 0
    assert "Finding: split 1: 'held-out users have a training row'" in capsys.readouterr().out

    bad = replace(dataset, records=dataset.records.with_columns(pl.col("rating") + 5))
    assert main(["validate", str(write_published(tmp_path / "bad", bad)), "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["passed"] is False
    assert "'ratings are from 1 to 5' does not hold in 40 of 40 rows" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["score", "absent.csv"], "absent.csv does not exist"),
        (["validate", "absent"], "absent does not exist"),
        (["benchmark", "absent"], "absent does not exist"),
        (["benchmark", "--models", "x"], "no model named 'x'"),
        (["benchmark", "--set", "lora_rnk=2"], "Did you mean 'lora_rank'"),
    ],
)
def test_a_mistake_is_reported_before_anything_starts(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_help_imports_nothing_slow():
    code = "import sys, flows.cli; print({'torch', 'polars', 'prefect', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
