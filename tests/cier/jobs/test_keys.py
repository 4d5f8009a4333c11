import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from cier.data.sample import synthetic_sample
from cier.jobs import keys
from cier.jobs.orders import planned_job
from cier.settings.plan import make_plan

DATASET = synthetic_sample(records=100, users=12, items=10)
EVERY = {"train", "checkpoint", "infer"}  # the keys after it change with what training wrote


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    DATASET.save(folder := tmp_path_factory.mktemp("keys") / "data")
    return folder


def keys_of(dataset, overrides=None, model="cier", seed=0, split=1):
    settings = {"precision": "fp32", "max_training_rows": None, "max_held_out_rows": None}
    plan = make_plan([model], "smoke", seed, settings | (overrides or {}))
    job = planned_job(plan, dataset, split, model)
    return {stage: job.key(stage) for stage in job.stages} | {"checkpoint": job.checkpoint_key()}


def differing(first, second):
    return {stage for stage in first if first[stage] != second[stage]}


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        ({"epochs": 1}, EVERY),
        ({"max_tokens": 5}, EVERY),
        ({"precision": "bf16"}, EVERY),
        ({"max_held_out_rows": 3}, EVERY),
        ({"max_training_rows": 30}, EVERY | {"score"}),
        ({"engine": "torch"}, {"train", "checkpoint"}),
        ({"zero_stage": 3}, {"checkpoint"}),
        ({"processes": 2}, {"checkpoint"}),
        ({"accumulation_steps": 4, "checkpoint_seconds": 1}, set()),
        ({"inference_batch_size": 3}, {"infer"}),
        ({"mask_rating": True}, {"infer"}),
        ({"steerability_rows": 3}, {"infer"}),
        ({"ranked_users": 3}, {"infer"}),
        ({"judge": "a/b"}, {"score"}),
        ({"match_encoder": "a/b"}, {"score"}),
        ({"calibrated_judge": False}, {"score"}),
    ],
    ids=lambda value: ",".join(sorted(value)),
)
def test_a_setting_reaches_only_its_stages(dataset, overrides, changed):
    assert differing(keys_of(dataset), keys_of(dataset, overrides)) == changed


def test_the_seed_split_and_model_each_train_anew(dataset):
    options = [{}, {"seed": 1}, {"split": 2}, {"model": "nrt"}, {"model": "cier-no-rs"}]
    assert len({keys_of(dataset, **each)["train"] for each in options}) == len(options)
    assert differing(keys_of(dataset), keys_of(dataset, model="cier-m")) == {"infer"}


@pytest.mark.parametrize(
    ("part", "changed"),
    [
        ("train", {"train", "checkpoint", "score"}),
        ("validation", {"train", "checkpoint"}),
        ("test", {"infer"}),
    ],
)
def test_a_row_reaches_only_the_stages_that_read_it(dataset, tmp_path, part, changed):
    row = DATASET.splits.filter(split=1, part=part)["row"][0]
    text = pl.when(pl.int_range(pl.len()) == row).then(pl.lit("new")).otherwise("explanation")
    records = DATASET.records.with_columns(explanation=text)
    replace(DATASET, name="other", records=records).save(tmp_path / "data")
    assert differing(keys_of(dataset), keys_of(tmp_path / "data")) == changed


def test_a_backbones_folder_counts_by_its_contents(dataset, backbones, tmp_path):
    original = keys_of(dataset, {"backbone": backbones["sentencepiece"]})
    copy = shutil.copytree(backbones["sentencepiece"], tmp_path / "copy", copy_function=shutil.copy)
    assert keys_of(dataset, {"backbone": str(copy)}) == original
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    assert differing(keys_of(dataset, {"backbone": str(copy)}), original) == EVERY


def edit(monkeypatch, pattern, change):
    read = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: change(read(path)) if path.match(pattern) else read(path)
    )


@pytest.mark.parametrize(
    ("edited", "of_cier", "of_nrt"),
    [
        ("models/cier.py", EVERY, set()),
        ("layers/recurrent.py", set(), EVERY),
        ("training/loop.py", {"train", "checkpoint"}, {"train", "checkpoint"}),
        ("decoding.py", {"infer"}, {"infer"}),
        ("ranking/choice.py", {"infer"}, {"infer"}),
        ("metrics/text.py", {"score"}, {"score"}),
        ("metrics/words.py", {"score"}, {"score"}),
        ("coherence/calibrated.py", {"score"}, {"score"}),
        ("coherence/__init__.py", {"score"}, {"score"}),
        ("models/__init__.py", set(), set()),
        ("report/plots.py", set(), set()),
    ],
)
def test_an_edit_reruns_only_the_stages_that_it_reaches(
    dataset, monkeypatch, edited, of_cier, of_nrt
):
    before = {model: keys_of(dataset, model=model) for model in ("cier", "nrt")}
    edit(monkeypatch, f"cier/{edited}", lambda source: source + b"NEW = 1\n")
    changed = [differing(keys_of(dataset, model=model), before[model]) for model in before]
    assert changed == [of_cier, of_nrt]


def test_an_edit_of_a_stages_own_method_reruns_only_that_stage(dataset, monkeypatch):
    before = keys_of(dataset)
    edit(
        monkeypatch,
        "jobs/job.py",
        lambda source: source.replace(b"measures=of_lists", b"measures={}"),
    )
    assert differing(keys_of(dataset), before) == {"score"}


def test_comments_docstrings_and_the_orchestrators_versions_rerun_nothing(dataset, monkeypatch):
    before, real = keys_of(dataset), keys.version
    edit(monkeypatch, "*.py", lambda source: source.replace(b'"""', b'"""New. ', 1) + b"\n# new\n")
    upgraded = ("mlflow", "prefect", "great-expectations", "cier")
    monkeypatch.setattr(keys, "version", lambda name: "99" if name in upgraded else real(name))
    keys.library_key.cache_clear()
    assert keys_of(dataset) == before


def test_a_users_module_counts_with_the_files_that_it_imports(tmp_path, monkeypatch):
    (tmp_path / "own_model.py").write_text("import os, own_layer\n")
    for name in ("own_layer", "own_notes"):
        (tmp_path / f"{name}.py").write_text("WIDTH = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("own_model")
    found = [keys.code_key("own_model")]
    for name in ("own_notes", "own_layer"):
        (tmp_path / f"{name}.py").write_text("WIDTH = 2\n")
        found.append(keys.code_key("own_model"))
    assert found[0] == found[1] != found[2]
