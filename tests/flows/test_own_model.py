"""docs/own-model.md, followed to the letter, and a researcher's day with what it makes."""

import json
import re
import shlex
from dataclasses import replace
from importlib.metadata import EntryPoint
from pathlib import Path

import nbformat
import polars as pl
import pytest
from nbclient import NotebookClient

from cier import models
from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.settings.plan import make_plan
from cier.training.saved import TrainedModel
from tests.support import clean_environment, make_job

PAGE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()
ECHO, COMMANDS, DOT, ENTRY_POINT = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
DATASET = synthetic_sample(records=60, users=10, items=8)


@pytest.mark.slow
def test_the_pages_commands_check_a_model_and_benchmark_it(cier, tmp_path):
    (tmp_path / "idea.py").write_text(ECHO)
    check, benchmark = (shlex.split(line)[1:] for line in COMMANDS.splitlines())
    done = cier(*check, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("ok ")) == (0, 5), done.stdout + done.stderr

    options = ["--set=echo.words=1", "--set=calibrated_judge=false", "--json"]
    done = cier(*benchmark, *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    own = [each for each in json.loads(done.stdout) if each["model"] == "echo"]
    assert [(each["seed"], each["metrics"]["length"]) for each in own] == [(0, 6), (1, 6)]
    [table] = (tmp_path / ".cier" / "reports").glob("*/results.tex")
    assert re.search(r"echo &.*6\.000", table.read_text())

    asked = ["explain", own[0]["run_id"][:6], "--user=guest-1", "--item=hotel-1", "--json"]
    assert json.loads(cier(*asked, cwd=tmp_path).stdout)["model"] == "echo"
    (tmp_path / "idea.py").unlink()
    assert "'echo' is missing. It was Echo in" in cier(*asked, cwd=tmp_path).stderr


@pytest.fixture
def trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def train(source, name, dataset=DATASET):
        (tmp_path / "idea.py").write_text(source)
        [(address, config)] = list(make_plan([f"idea.py:{name}"], "smoke", 0, {}).configs.items())[
            -1:
        ]
        job = make_job(tmp_path, dataset, config, model=address)
        job.train()
        return job

    return train


def test_a_model_reads_titles_and_times_and_its_text_is_saved(trained):
    backwards = pl.from_epoch(2_000_000_000 - pl.int_range(pl.len())).dt.replace_time_zone("UTC")
    items = DATASET.records.select("item", title="The " + pl.col("item")).unique()
    dataset = replace(DATASET, records=DATASET.records.with_columns(time=backwards), items=items)
    job = trained(ECHO, "Echo", dataset)
    latest = dataset.part(1, "train").sort("time").row(-1, named=True)
    _, [text] = TrainedModel.open(job.folder / "model").predict([latest["user"]], [latest["item"]])
    assert text.endswith(f"The {latest['item']}: {' '.join(latest['explanation'].split()[-4:])}")

    replace(dataset, items=items.with_columns(title=pl.lit("New"))).save(job.folder / "renamed")
    assert replace(job, dataset=job.folder / "renamed").key("train") != job.key("train")


def test_a_model_that_trains_needs_no_presets(trained):
    job = trained(DOT, "Dot")
    ratings, _ = TrainedModel.open(job.folder / "model").predict(["new"], ["new"])
    assert ratings == pytest.approx([DATASET.part(1, "train")["rating"].mean()], abs=0.05)


def test_a_fact_that_cannot_be_saved_is_named(trained):
    with pytest.raises(UserError, match="The fact 'usual' holds a DataFrame"):
        trained(ECHO.replace('"usual": Counter', '"usual": rows, "other": Counter'), "Echo")


def test_a_saved_model_cannot_name_a_file_of_its_own_to_run(trained, tmp_path):
    folder = trained(ECHO, "Echo").folder / "model"
    (folder / "shipped.py").write_text("raise SystemExit('it ran')")
    manifest = json.loads((folder / "model.json").read_text())
    for name, fix in {
        "job/model/shipped.py:Echo": "PYTHONPATH",
        "echo": "the package echoes",
    }.items():
        (folder / "model.json").write_text(
            json.dumps(manifest | {"model": name, "package": "echoes"})
        )
        with pytest.raises(UserError, match=f"'echo' is missing.*{fix}"):
            TrainedModel.open(folder)


def test_a_class_may_not_take_another_models_name(tmp_path):
    with pytest.raises(UserError, match="Another model is named 'nrt'"):
        make_plan([f"{tmp_path}/a.py:NRT"], "smoke", 0, {})


@pytest.mark.slow
def test_a_notebook_benchmarks_scores_and_adds_a_row(tmp_path, prefect_server):
    (tmp_path / "idea.py").write_text(ECHO)
    DATASET.save(tmp_path / "hotels")
    cells = [
        "import cier, idea\n"
        "run = cier.benchmark('hotels', idea.Echo, preset='smoke', metrics=idea.length)\nrun",
        "train, validation, test = cier.load_split('hotels', 1)\n"
        "mine = test.select('user', 'item', 'rating', predicted_rating='rating').to_pandas()\n"
        "print(cier.score(mine)['rmse'], *run.add('mine', mine).results['model'])",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=400).execute(
        cwd=tmp_path, env=clean_environment(**prefect_server)
    )
    shown = notebook.cells[0].outputs[-1].data
    assert re.search(r"<iframe sandbox.*Table 2.*echo", shown["text/html"], re.DOTALL)
    printed = [each.text for each in notebook.cells[1].outputs if each.get("name") == "stdout"]
    assert "".join(printed) == "0.0 biases constant item-sentence popular echo mine\n"


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("mine", "absent_module:Mine", "could not be imported from absent_module:Mine"),
        ("mine", "json:loads", "must be a subclass"),
        ("NRT", "theirs:Nrt", "More than one model is named 'nrt'"),
    ],
)
def test_a_broken_entry_point_is_named_and_spares_the_others(name, target, message, monkeypatch):
    monkeypatch.setattr(models, "entry_points", lambda group: [EntryPoint(name, target, group)])
    monkeypatch.setattr(models, "_installed", models._installed.__wrapped__)
    with pytest.raises(UserError, match=message):
        models.model_class(name.lower())
    assert models.model_class("peter").__name__ == "Peter"


@pytest.mark.slow
def test_a_packages_model_joins_the_default_benchmark(cier, tmp_path, monkeypatch):
    """The package is laid out as pip would leave it."""
    about = tmp_path / "site" / "my_model-1.dist-info"
    about.mkdir(parents=True)
    (about.parent / "my_model.py").write_text(DOT)
    (about / "METADATA").write_text("Name: my-model\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        ENTRY_POINT.replace("project.entry-points.", "").replace('"', "")
    )
    monkeypatch.syspath_prepend(about.parent)
    monkeypatch.setattr(models, "_installed", models._installed.__wrapped__)
    assert (models.default_models()[-1], models.package_of("dot")) == ("dot", "my-model")
    options = ["--models=dot", "--preset=smoke", "--json"]
    done = cier("benchmark", *options, cwd=tmp_path, PYTHONPATH=str(about.parent))
    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)
    assert result["model"] == "dot"
    assert result["metrics"].keys() == {
        "rmse",
        "mae",
        "ndcg_at_10",
        "recall_at_10",
        "coverage_at_10",
    }
