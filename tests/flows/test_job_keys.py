from pathlib import Path

import pytest

from flows.job_keys import files_of, job_key
from flows.plan import make_plan

JOB = {"dataset": "a", "contents": "0", "split": 1, "model": "cier"}


def key(overrides=None, seed=0, **job):
    plan, job = make_plan(["cier", "nrt"], "smoke", seed, overrides or {}), JOB | job
    return job_key(plan, **job, files=files_of(plan, job["model"]))


def test_whatever_can_change_a_result_changes_the_key(tmp_path):
    changes = [{"epochs": 1}, {"max_tokens": 5}, {"engine": "torch"}, {"backbone": str(tmp_path)}]
    keys = [
        key(),
        key(seed=1),
        key(contents="1"),
        key(split=2),
        key(model="nrt"),
        *map(key, changes),
    ]
    (tmp_path / "model.safetensors").write_text("new weights")
    keys.append(key(changes[-1]))
    assert len(set(keys)) == len(keys)
    assert key({"nrt.epochs": 1}) == key()


@pytest.mark.parametrize(
    ("edited", "changed"),
    [
        ("models/cier.py", {"cier"}),
        ("layers/recurrent.py", {"nrt"}),
        ("training/loop.py", {"cier", "nrt"}),
        ("metrics/words.py", {"cier", "nrt"}),
        ("coherence/calibrated.py", {"cier", "nrt"}),
        ("models/__init__.py", set()),
        ("report/plots.py", set()),
    ],
)
def test_an_edit_reruns_only_the_models_that_it_reaches(monkeypatch, edited, changed):
    plan = make_plan(["cier", "nrt"], "smoke", 0, {})

    def codes():
        return {model: files_of(plan, model) for model in ("cier", "nrt")}

    before, read = codes(), Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: read(path) + b"#" * path.match(f"cier/{edited}")
    )
    assert {model for model, code in codes().items() if code != before[model]} == changed
