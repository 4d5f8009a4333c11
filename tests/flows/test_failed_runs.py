"""Benchmarks of which a part, or the data, is bad."""

from dataclasses import replace
from functools import partial

import pytest

from cier.data.sample import synthetic_sample
from cier.models import ablations
from cier_flows.addresses import free_port
from tests.support import mlflow_runs, run_command, write_published

DATASET = synthetic_sample(records=100, users=12, items=10)


@pytest.mark.slow
def test_one_failed_ablation_leaves_the_others_and_fails_the_run(cier, backbones, tmp_path):
    settings = [f"backbone={backbones['sentencepiece']}", f"cier-no-rs.backbone={tmp_path}"]
    settings += ["max_tokens=3", "calibrated_judge=false"]
    options = [f"--set={setting}" for setting in settings]
    done = cier("ablate", "--preset", "smoke", *options, cwd=tmp_path, COLUMNS="200")
    assert done.returncode == 1
    assert "1 job failed" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert done.stderr.index("cier-no-rs cannot run") < done.stderr.index("Job 1 of")

    failures, table_6 = done.stdout.partition("Table 1.")[0], done.stdout.partition("Table 6.")[2]
    assert "cier-no-rs" in failures
    shown = [name for name in ablations() if f" {name} " in table_6]
    assert shown == [name for name in ablations() if name != "cier-no-rs"]
    runs = mlflow_runs(tmp_path / ".cier")[1]
    unfinished = [run.data.params.get("model") for run in runs if run.info.status != "FINISHED"]
    assert unfinished == [None, "cier-no-rs"]
    assert runs[0].info.run_name.startswith("ablations · ")


def test_bad_data_stops_the_run_before_training(cier, tmp_path):
    records = DATASET.records.clone()
    records[4, "rating"] = 10
    write_published(tmp_path / "hotels", replace(DATASET, records=records))
    done = cier("benchmark", "--preset=smoke", "hotels", cwd=tmp_path, CIER_HOME="state")
    assert (done.returncode, done.stdout) == (1, "")
    assert "'ratings are from 1 to 5' does not hold" in done.stderr
    assert "row=4," in done.stderr
    assert "Traceback" not in done.stderr
    assert [run.info.status for run in mlflow_runs(tmp_path / "state")[1]] == ["FAILED"]


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_users_own_server_wins_and_is_named_when_down(cier, tmp_path, variable):
    dead_address = f"http://127.0.0.1:{free_port()}"
    secret = dead_address.replace("//", "//me:hunter2@")
    # Prefect reads its variable once in a process.
    run = partial(run_command, "cier") if variable == "PREFECT_API_URL" else cier
    done = run("benchmark", "--preset", "smoke", cwd=tmp_path, **{variable: secret})
    assert done.returncode == 1
    assert f"server answers at {dead_address}" in done.stderr
    assert variable in done.stderr
    assert "hunter2" not in done.stderr
