import json
import re

import pytest

from tests.support import mlflow_runs


@pytest.mark.slow
def test_the_grid_chooses_on_validation_and_tests_only_its_choice(cier, tmp_path):
    options = [
        "--set=calibrated_judge=false",
        "--model",
        "svdpp",
        "--try",
        "learning_rate=1e-6,0.02",
        "--try",
        "factors=2, 3",
    ]
    done = cier("grid", *options, "--preset", "smoke", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)

    runs = mlflow_runs(tmp_path / ".cier")[1]
    assert runs[0].info.run_name.startswith("grid of svdpp · ")
    *tried, tested = [run for run in runs if run.data.params.get("model") == "svdpp"]
    assert len({run.data.metrics["validation_rmse"] for run in tried}) == 4
    assert not any({"rmse", "test_rows"} & set(run.data.metrics) for run in tried)
    best = min(tried, key=lambda run: run.data.metrics["validation_rmse"])
    assert tested.info.run_id == result["run_id"]
    assert tested.data.params["weights_from"] == best.info.run_id

    [page] = (tmp_path / ".cier" / "reports").glob("*/results.md")
    chosen = "| {learning_rate} | {factors} |".format(**best.data.params)
    assert f"--- |\n{chosen}" in page.read_text()
    assert "| svdpp (tuned) |" in page.read_text()

    wider = [*options, "--try", "factors=4", "--preset", "smoke"]
    done = cier("grid", *wider, cwd=tmp_path)
    assert "4 of 6 jobs were finished by earlier runs" in done.stderr
    assert len(re.findall(r"^\W*(1e-06|0\.02) ", done.stdout, re.MULTILINE)) == 6
