from dataclasses import replace
from types import SimpleNamespace

import pytest

from cier.data.sample import synthetic_sample
from cier.files import link_files, staged, write_json
from cier.models import model_class
from cier.processes.liveness import Owner
from cier.processes.machine import Slot
from cier.processes.steps import Step
from cier.progress import ignore
from tests.support import Interrupted, make_job, stopping_at

IN_THIS_PROCESS = SimpleNamespace(
    run=lambda job, stage, listener: getattr(job, stage)(listener), close=lambda: None
)
SLOT = Slot(IN_THIS_PROCESS, IN_THIS_PROCESS)


@pytest.fixture
def step_of(tmp_path):
    config = model_class("svdpp").presets["smoke"].model_copy(update={"batch_size": 8})
    job = make_job(tmp_path, synthetic_sample(records=60), config, model="svdpp")

    def step(run_id, fresh=False, **changes):
        runtime = job.runtime.model_copy(update={"checkpoint_seconds": 0, **changes})
        own = replace(job, runtime=runtime, folder=tmp_path / "runs" / run_id)
        own.checkpoints = tmp_path / "checkpoints" / own.checkpoint_key()
        own.folder.mkdir(parents=True, exist_ok=True)
        return Step(run_id, own, "train", own.key("train"), "", Owner(tmp_path, "a"), fresh)

    return step


@pytest.mark.parametrize(
    ("first", "second", "resumed_at"),
    [
        ({}, {"run_id": "b", "accumulation_steps": 2}, 3),
        ({}, {"run_id": "b", "fresh": True}, None),
        ({"fresh": True}, {"run_id": "a", "fresh": True}, 3),  # as Dask retries it
    ],
)
def test_what_resumes_a_checkpoint(step_of, first, second, resumed_at):
    cut = step_of("a", **first)
    write_json(cut.cache_entry, "an earlier run")
    with pytest.raises(Interrupted):
        cut.run(SLOT, stopping_at(4))
    assert not cut.cache_entry.exists()
    assert [step for step, _ in cut.curves_so_far()] == [1, 2, 3]
    step = step_of(**second)
    assert step.run(SLOT, ignore)
    outcome = step.collect(second["run_id"])
    assert outcome.measures.get("resumed_at_step") == resumed_at
    assert [at for at, losses in outcome.curves if "train_loss" in losses] == list(range(1, 13))
    assert not step.job.checkpoints.exists()


def test_a_stage_is_gone_when_no_job_has_all_its_files(step_of):
    first, second = step_of("a"), step_of("b")
    first.run(SLOT, ignore)
    assert second.collect("a")
    for holder, is_found in ((first, True), (second, False)):
        (holder.job.folder / "model" / "weights.safetensors").unlink()
        third = step_of("c")
        assert bool(third.collect("a")) == is_found
        (third.job.folder / "model" / "result.json").unlink(missing_ok=True)


def test_a_reused_stage_brings_nothing_that_its_run_is_still_adding(step_of):
    first, second = step_of("a"), step_of("b")
    first.run(SLOT, ignore)
    made = {path.name for path in (first.job.folder / "model").iterdir()}
    with staged(first.job.folder / "model" / "code" / "files.py") as unfinished:
        unfinished.touch()
        assert second.collect("a")
        link_files(first.job.folder, first.job.folder.with_name("published"))
    assert {path.name for path in (second.job.folder / "model").iterdir()} == made
    assert not first.job.folder.with_name("published").joinpath("model", "code").exists()


def test_a_stage_whose_code_was_edited_is_not_to_be_cached(step_of):
    step = replace(step_of("a"), own_key="as it was")
    assert not step.run(SLOT, ignore)
    assert not step.job.checkpoints.exists()
    assert step.collect("a")
