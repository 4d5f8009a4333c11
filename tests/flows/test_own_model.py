"""docs/own-model.md, followed to the letter."""

import json
import re
import shlex
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

from cier import models
from cier.errors import UserError
from tests.support import run_command

PAGE = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()


def test_the_page_adds_a_model_from_another_package(tmp_path, prefect_server):
    assert len(PAGE.splitlines()) < 60
    *files, commands = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "my-model").mkdir()
    for text in files:
        (tmp_path / "my-model" / text.split()[1]).write_text(text)

    install, benchmark = map(shlex.split, commands.splitlines())
    site = str(tmp_path / "site")  # so that the tests' own environment stays as it is
    done = run_command(*install, "--target", site, "--no-build-isolation", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    done = run_command(
        *benchmark,
        "--set=dot.width=32",
        "--json",
        cwd=tmp_path,
        PYTHONPATH=site,
        **prefect_server,
    )
    assert done.returncode == 0, done.stderr

    [result] = json.loads(done.stdout)
    assert (result["model"], set(result["metrics"])) == ("dot", {"rmse", "mae"})
    [page] = (tmp_path / ".cier" / "reports").glob("*/results.md")
    assert re.search(r"\| biases \|.*\n\| dot \|", page.read_text())


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("mine", "absent_module:Mine", "could not be imported from absent_module:Mine"),
        ("mine", "json:loads", "must be a subclass"),
        ("mine", "cier.models.base:Recommender", "whose `presets` has paper, small, smoke"),
        ("NRT", "theirs:Nrt", "More than one model is named 'nrt'"),
    ],
)
def test_a_broken_entry_point_is_named_and_spares_the_others(name, target, message, monkeypatch):
    monkeypatch.setattr(models, "entry_points", lambda group: [EntryPoint(name, target, group)])
    monkeypatch.setattr(models, "_installed", models._installed.__wrapped__)
    with pytest.raises(UserError, match=message):
        models.model_class(name.lower())
    assert models.model_class("peter").__name__ == "Peter"
