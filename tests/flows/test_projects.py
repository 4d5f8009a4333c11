"""A project's folder, written by format 1 or by today's code, and then copied, moved or frozen."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import polars as pl
import pytest
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from cier.data.sample import synthetic_sample
from cier.models import FLOORS
from tests.flows.runs import stages_run
from tests.support import BIN, clean_environment, mlflow_runs

RELEASED = Path(__file__).parents[1] / "released" / "home-1"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
BENCHMARK = ["benchmark", "hotels", "--preset=smoke", "--models=nrt", "--set=max_tokens=6"]
BENCHMARK += ["--set=calibrated_judge=false", "--json"]


@pytest.fixture
def answer(cier):
    def run(*arguments, cwd):
        _artifact_repos_cache.clear()  # by run id, and this process opens a run in two places
        done = cier(*arguments, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "null")

    return run


@pytest.fixture
def released(tmp_path):
    with tarfile.open(RELEASED / "project.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def label(folder, word):
    for sheet in folder.glob("sheets/*.csv"):
        pl.read_csv(sheet).with_columns(coherent=pl.lit(word)).write_csv(sheet)


def read_only(folder, *arguments):
    """On a read-only mount, since permissions do not bind root."""
    script = 'mount --bind -o ro "$0" "$0" && cd "$0" && ! touch x 2>&- && echo >&2 frozen && "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder, BIN / "cier"]
    done = subprocess.run(
        [*command, *arguments], env=clean_environment(), capture_output=True, text=True
    )
    if "frozen" not in done.stderr:
        pytest.skip("this machine lets no process mount a file system of its own")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def figures(markdown):
    """Every table's title and rows, but for tests of significance, which smoke no longer has."""
    tables = markdown.replace(" †", "").split("### ")[1:]
    return [
        [title, *(line for line in lines if line.startswith("|"))]
        for title, *lines in map(str.splitlines, tables)
        if not title.startswith(("Is the lead", "Every test"))
    ]


def assert_same_answers(given, expected):
    given, expected = ([each] if isinstance(each, dict) else each for each in (given, expected))
    assert [{key: each[key] for key in expected[0]} for each in given] == [
        each | {"rating": pytest.approx(each["rating"], abs=1e-4)} for each in expected
    ]


def as_upgraded(query):
    """Its arguments, with the changelog's step for the lists of 0.1.0."""
    return [*query["arguments"], *["--by=rating"] * ("recommend" in query["arguments"]), "--json"]


def test_format_1_reports_the_same_figures_and_answers_the_same(released, answer):
    first = next(iter(EXPECTED["reports"]))
    for query in EXPECTED["queries"]:
        assert_same_answers(answer(*as_upgraded(query), cwd=released), query["answer"])
    for run_id, expected in EXPECTED["reports"].items():
        shutil.rmtree(released / ".cier" / "reports", ignore_errors=True)
        results = answer("report", run_id, "--json", cwd=released)
        assert [{k: v for k, v in r.items() if k != "seed"} for r in results] == expected["results"]
        [page] = released.glob(".cier/reports/*/results.md")
        assert figures(page.read_text().partition("### Runs")[0]) == figures(expected["markdown"])
        if run_id == first:  # the others reused its jobs
            client, runs = mlflow_runs(released / ".cier")
            for run in runs[:4]:
                client.delete_run(run.info.run_id)

    assert len(list(released.rglob("ids.json"))) == len(list(released.glob(".cier/runs/*/model")))
    for version in client.search_model_versions():
        from mlflow.artifacts import download_artifacts

        model = download_artifacts(version.source, tracking_uri=client.tracking_uri)
        assert Path(model) == released / ".cier" / "runs" / version.run_id / "model"


def test_a_migration_that_was_cut_off_goes_on_and_keeps_both_of_two_labels(released, answer):
    [logged] = released.glob(".cier/mlflow/artifacts/*/artifacts/human.parquet")
    own = released / ".cier" / "runs" / logged.parents[1].name / "human.parquet"
    before = own.read_bytes()
    pl.read_parquet(logged).select(pl.all() * 0).write_parquet(logged)  # from another CIER_HOME
    shutil.rmtree(logged.with_name("model"))
    foreign = shutil.copytree(logged.parent, logged.parents[2] / "of-another-database")
    [*_, nrt] = answer("report", "--json", cwd=released)
    assert nrt["metrics"]["coherence_human"] == 0
    assert list(foreign.parent.iterdir()) == [foreign]
    assert own.with_name("older-human.parquet").read_bytes() == before


def test_a_read_only_project_of_format_1_answers(released):
    query = EXPECTED["queries"][0]
    assert_same_answers(read_only(released, *as_upgraded(query)), query["answer"])


@pytest.mark.slow
def test_a_copy_and_a_move_are_whole_and_touch_nothing_outside(answer, prefect_server, tmp_path):
    original, copy, moved = (tmp_path / name for name in ("original", "a copy", "moved"))
    synthetic_sample(records=100, users=12, items=10).save(original / "hotels")
    answer(*BENCHMARK, cwd=original)
    answer("annotate", "export", "--annotators=ann", "--rows=5", cwd=original)
    label(original, "yes")
    answer("annotate", "import", "sheets", "--json", cwd=original)

    subprocess.run(["cp", "-a", original, copy], check=True)
    before = contents(original)
    label(copy, "no")
    answer("annotate", "import", "sheets", "--json", cwd=copy)
    assert answer("report", "--json", cwd=copy)[-1]["metrics"]["coherence_human"] == 0
    assert contents(original) == before

    original.rename(moved)
    [result] = answer(*BENCHMARK, cwd=moved)
    assert result["metrics"]["coherence_human"] == 100
    client, runs = mlflow_runs(moved / ".cier")
    assert result["run_id"] == runs[1 + len(FLOORS)].info.run_id  # it had nothing to do
    assert {"model", "predictions.parquet"} < {
        a.path for a in client.list_artifacts(result["run_id"])
    }

    shutil.rmtree(moved / ".cier" / "runs" / result["run_id"] / "inference")
    [again] = answer(*BENCHMARK, cwd=moved)
    assert stages_run(prefect_server, mlflow_runs(moved / ".cier")[1][-1]) == {"infer nrt"}
    assert again["metrics"] == result["metrics"]
    assert not original.exists()

    [fresh] = answer(*BENCHMARK, "--fresh", cwd=moved)
    assert len(stages_run(prefect_server, mlflow_runs(moved / ".cier")[1][-1])) == 15
    assert fresh["metrics"] == result["metrics"]

    question = ["explain", "--user=guest-1", "--item=hotel-1", "--json"]
    expected = answer(*question, cwd=copy) | {"run": fresh["run_id"]}
    assert read_only(moved, *question) == expected
