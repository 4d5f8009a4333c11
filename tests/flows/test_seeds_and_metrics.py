"""Several seeds, and the docs' own metric added to a benchmark that has finished."""

import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from tests.flows.runs import stages_run
from tests.support import mlflow_runs

PAGE = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
METRIC = "--metrics=my_metrics.py:length_gap"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    synthetic_sample(records=100, users=40, items=10).save(folder / "my hotels")
    (folder / "my_metrics.py").write_text(re.search(r"(?s)# my_metrics.py\n(.*?)```", PAGE)[1])
    return folder


@pytest.fixture(scope="module")
def answer(cier, folder):
    def run(*arguments):
        done = cier(*arguments, "--json", cwd=folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def finished(answer):
    options = "--preset=smoke", "--models=att2seq", "--seed=4,1", "--set=max_training_rows=20"
    return answer("benchmark", "my hotels", *options)


def parent(folder):
    return [run for run in mlflow_runs(folder / ".cier")[1] if "kind" in run.data.tags][-1]


def table(folder, name):
    [path] = folder.glob(f".cier/reports/{parent(folder).info.run_id}/tables/*/{name}.csv")
    return pl.read_csv(path)


def test_each_seed_runs_and_the_floors_run_once(finished, folder):
    assert [each["seed"] for each in finished] == [4, 1]
    assert len(mlflow_runs(folder / ".cier")[1]) == 1 + 4 + 2
    rows = table(folder, "0-knowledge").rows_by_key("Model", named=True, unique=True)
    assert list(rows) == ["constant", "item-sentence", "att2seq"]
    assert rows["att2seq"]["Match"] == pytest.approx(
        sum(e["metrics"]["match"] for e in finished) / 2
    )
    bands = table(folder, "9-history").filter(Model="att2seq")
    assert (bands["User's training rows"][0], bands["Test rows"].sum()) == ("0 (unseen)", 10)


@pytest.mark.slow
def test_a_metric_is_added_without_training(finished, folder, answer, prefect_server):
    command = parent(folder).data.tags["command"]
    assert command in next(folder.glob(".cier/reports/*/results.tex")).read_text()
    repeated = shlex.split(command)[1:]
    assert answer(*repeated) == finished

    reported = answer("report", METRIC)
    assert ["length_gap" in each["metrics"] for each in reported] == [
        False,
        True,
        True,
        False,
        True,
        True,
    ]
    scored = answer(*repeated, METRIC)
    assert {each.split()[0] for each in stages_run(prefect_server, parent(folder))} == {"score"}
    assert [each["metrics"] for each in scored] == [each["metrics"] for each in reported[-2:]]
    assert "length_gap" in table(folder, "8-further")

    file = folder / ".cier" / "runs" / scored[0]["run_id"] / "predictions.parquet"
    assert answer("score", file, METRIC)["length_gap"] == scored[0]["metrics"]["length_gap"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["grid", "--seed=0,1"], "Give one --seed"),
        (["benchmark", "--metrics=my_metrics.py:gap"], "has nothing named 'gap'"),
    ],
)
def test_a_mistake_is_refused_at_once(cier, folder, arguments, message):
    done = cier(*arguments, cwd=folder)
    assert (done.returncode, message in done.stderr) == (1, True)
