"""`cier benchmark` as a user runs it: no server, and a real MLflow store and DeepSpeed engine."""

import json
import os
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import polars as pl
import psutil
import pytest

from cier.data.sample import synthetic_sample
from cier.models.cier import Cier
from cier.report.summary import METRIC_STYLES
from cier.training.saved import TrainedModel
from flows.cli import main
from tests.support import (
    BIN,
    clean_environment,
    mlflow_runs,
    run_command,
    still_running,
    write_published,
)

DATASET = synthetic_sample(records=100, users=12, items=10)
SMOKE = ["benchmark", "--preset", "smoke"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("a user's folder")


@pytest.fixture(scope="module")
def finished(folder):
    write_published(folder / "hotels", DATASET, splits=(1, 2))
    done = run_command(
        "cier", *SMOKE, "hotels", "--seed=3", "--set=lora_rank=2", "--json", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return done


def test_standard_output_is_json_with_every_metric(finished):
    results = json.loads(finished.stdout)
    assert [list(each) for each in results] == [
        ["dataset", "model", "split", "run_id", "metrics"]
    ] * 2
    assert [(each["dataset"], each["model"], each["split"]) for each in results] == [
        ("hotels", "cier", 1),
        ("hotels", "cier", 2),
    ]
    assert all(set(each["metrics"]) == set(METRIC_STYLES) for each in results)
    assert "remaining" in finished.stderr
    assert "Traceback" not in finished.stderr


def test_state_stays_in_cier_home(finished, folder):
    assert sorted(path.name for path in folder.iterdir()) == [".cier", "hotels"]


def test_mlflow_has_a_parent_and_a_full_child_for_each_split(finished, folder):
    client, (parent, *children) = mlflow_runs(folder / ".cier")
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert {each.path for each in client.list_artifacts(parent.info.run_id)} >= {
        "results.json",
        "results.md",
    }
    for child, result in zip(children, json.loads(finished.stdout), strict=True):
        run_id, parameters = child.info.run_id, child.data.params
        assert run_id == result["run_id"]
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.data.metrics.items() >= result["metrics"].items()
        assert set(parameters) >= {*Cier.presets["smoke"].model_dump(), "version.torch"}
        expected = {"seed": "3", "lora_rank": "2", "engine": "deepspeed", "zero_stage": "2"}
        assert parameters.items() >= expected.items()
        assert (len(parameters["data_fingerprint"]), len(parameters["backbone_revision"])) == (
            64,
            40,
        )
        steps = {
            name: [point.step for point in client.get_metric_history(run_id, name)]
            for name in ("train_loss", "validation_rating_loss")
        }
        assert steps == {"train_loss": [1, 2, 3, 4, 5, 6], "validation_rating_loss": [3, 6]}


def test_the_logged_artifacts_reproduce_the_result(finished, folder, tmp_path, capsys):
    result = json.loads(finished.stdout)[1]
    logged = Path(
        mlflow_runs(folder / ".cier")[0].download_artifacts(result["run_id"], "", tmp_path)
    )
    assert json.loads((logged / "validation.json").read_text())["passed"]

    main(["score", str(logged / "predictions.parquet"), "--coherence", "--json"])
    assert json.loads(capsys.readouterr().out) == pytest.approx(result["metrics"])

    table = pl.read_parquet(logged / "predictions.parquet")
    ratings, explanations = TrainedModel.open(logged / "model").predict(
        table["user"], table["item"]
    )
    assert ratings == pytest.approx(table["predicted_rating"].to_list(), abs=1e-4)
    assert explanations == table["explanation"].to_list()


def test_bad_data_stops_the_run_before_training(tmp_path):
    records = DATASET.records.clone()
    records[4, "rating"] = 10
    write_published(tmp_path / "hotels", replace(DATASET, records=records))
    done = run_command("cier", *SMOKE, "hotels", cwd=tmp_path, CIER_HOME="state")
    assert (done.returncode, done.stdout) == (1, "")
    assert "'ratings are from 1 to 5' does not hold" in done.stderr
    assert "row=4," in done.stderr
    assert "Traceback" not in done.stderr
    assert [run.info.status for run in mlflow_runs(tmp_path / "state")[1]] == ["FAILED"]


def test_ctrl_c_leaves_no_process_and_no_running_run(tmp_path):
    with subprocess.Popen(
        [BIN / "cier", *SMOKE, "--set", "epochs=500", "--set", "patience=500"],
        cwd=tmp_path,
        env=clean_environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        next(line for line in command.stderr if ": train " in line)
        family = psutil.Process(command.pid).children(recursive=True)
        listening = {
            c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"
        }
        os.killpg(command.pid, signal.SIGINT)
        assert "Traceback" not in command.stderr.read()
    assert listening == {"127.0.0.1"}
    assert command.returncode == 130
    assert still_running(family) == []
    assert [run.info.status for run in mlflow_runs(tmp_path / ".cier")[1]] == ["KILLED"] * 2
