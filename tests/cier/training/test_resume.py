"""A training that is cut off and resumed is the one that never was."""

import os
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.models import model_class
from cier.training import checkpoints
from tests.support import Interrupted, make_job, stopping_at, tiny_config

DATASET = synthetic_sample(records=40, users=9, items=7)  # four steps an epoch


@pytest.fixture
def make(backbones, tmp_path):
    def job(name, model="cier", settings=None, **runtime):
        config = tiny_config(backbones["sentencepiece"], lora_dropout=0.2, id_learning_rate=0.3)
        config = config if model == "cier" else model_class(model).presets["smoke"]
        shared = {
            "epochs": 3,
            "batch_size": 8,
            "patience": 3,
            "decay_share": 0.5,
            "setback_decay": 0.5,
        }
        config = config.model_copy(update=shared | (settings or {}))
        made = make_job(tmp_path / name, DATASET, config, "deepspeed", model=model, max_tokens=6)
        runtime = made.runtime.model_copy(update={"checkpoint_seconds": 0} | runtime)
        return replace(made, runtime=runtime, checkpoints=tmp_path / name / "checkpoints")

    return job


def trained(job):
    reports = []
    outcome = job.train(reports.append)
    weights = {path.name: load_file(path) for path in job.folder.rglob("*.safetensors")}
    return weights, [(each.step, each.curves) for each in reports if each.curves], outcome.measures


def interrupt(job, step):
    with pytest.raises(Interrupted):
        job.train(stopping_at(step))


@pytest.mark.parametrize(
    ("model", "stops", "runtime"),
    [
        ("cier", [3, 5, 10], {}),  # within an epoch, just after one, and after a setback
        ("cier", [6], {"engine": "torch", "accumulation_steps": 2}),
        ("cier", [6], {"zero_stage": 1}),
        ("cier", [6], {"zero_stage": 3, "precision": "bf16"}),
        ("att2seq", [7], {"zero_stage": 3}),
        ("peter", [7], {}),
        ("pepler-prompt", [6, 15], {"zero_stage": 3}),  # in each of its two stages
    ],
)
def test_the_weights_and_curves_are_exactly_those_of_an_unbroken_run(make, model, stops, runtime):
    settings = {"variant": "prompt"} if model == "pepler-prompt" else {}
    unbroken = replace(make("unbroken", model, settings, **runtime), checkpoints=None)
    weights, curves, measures = trained(unbroken)
    job = make("broken", model, settings, **runtime)
    for step in stops:
        interrupt(job, step)
    own_weights, own_curves, own_measures = trained(job)

    torch.testing.assert_close(own_weights, weights, atol=0, rtol=0)
    assert own_curves == curves
    assert own_measures.pop("resumed_at_step") == stops[-1] - 1
    assert own_measures | {"training_seconds": 0} == measures | {"training_seconds": 0}
    assert job.infer().measures["test_rows"] == 4


def test_two_checkpoints_are_kept_and_neither_holds_the_backbone(make):
    job = make("job")
    interrupt(job, 8)
    paths = sorted(job.checkpoints.iterdir())
    assert [int(path.stem) for path in paths] == [6, 7]
    names = torch.load(paths[-1], weights_only=True)["weights"]
    of_backbone = [name for name in names if name.startswith("language_model.")]
    assert all("lora_" in name or "rotary" in name for name in of_backbone)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    weight = torch.load(path, weights_only=True)["weights"]["ids.user.projection.weight"]
    content[content.index(weight.numpy().tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "damaged", "resumed_at"),
    [
        (lambda path: os.truncate(path, path.stat().st_size // 2), 1, 5),
        (flip_a_byte, 1, 5),
        (lambda path: os.truncate(path, 0), 2, None),
    ],
)
def test_a_damaged_checkpoint_is_passed_over(make, damage, damaged, resumed_at):
    job = make("job", engine="torch")
    interrupt(job, 7)
    for path in sorted(job.checkpoints.iterdir())[-damaged:]:
        damage(path)
    weights, _, measures = trained(job)
    assert measures.get("resumed_at_step") == resumed_at
    torch.testing.assert_close(weights, trained(make("other", engine="torch"))[0], atol=0, rtol=0)


def test_a_loss_that_turns_nan_leaves_no_model_and_only_sound_checkpoints(make):
    job = make("job", settings={"id_learning_rate": 1e30}, engine="torch")
    with pytest.raises(UserError, match=r"became nan .* Lower the learning rates"):
        job.train()
    assert not (job.folder / "model").exists()
    saved = [torch.load(path, weights_only=True)["weights"] for path in job.checkpoints.iterdir()]
    assert saved
    assert not any(weight.isnan().any() for weights in saved for weight in weights.values())


def test_the_time_before_an_interruption_counts(make):
    job = make("job", "svdpp", engine="torch")
    stop = stopping_at(3)
    with pytest.raises(Interrupted):
        job.train(lambda progress: (time.sleep(0.1), stop(progress)))
    assert job.train().measures["training_seconds"] >= 0.3


def test_a_long_survey_shows_its_progress_and_is_not_made_again(make, monkeypatch):
    def surveying(job):
        reports = []
        job.train(reports.append)
        return {each.stage for each in reports if each.stage.startswith("encode")}

    monkeypatch.setattr(checkpoints, "_LONG_SURVEY_SECONDS", 0)
    unbroken, job = (make(name, "erra", engine="torch") for name in ("unbroken", "broken"))
    assert len(surveying(unbroken)) == 3
    interrupt(job, 1)
    assert not surveying(job)
    ours, expected = (
        load_file(each.folder / "model/weights.safetensors") for each in (job, unbroken)
    )
    torch.testing.assert_close(ours, expected, atol=0, rtol=0)
