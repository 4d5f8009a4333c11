from contextlib import closing
from dataclasses import replace

import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.progress import ignore
from flows.worker import Worker
from tests.support import make_job, tiny_config


def test_failures_are_explained_and_the_next_job_runs(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=1)
    job = make_job(tmp_path, synthetic_sample(records=40), config)
    with closing(Worker(tmp_path / "log", job.runtime)) as worker:
        with pytest.raises(UserError, match="Could not load"):
            worker.run(replace(job, config=tiny_config(str(tmp_path))), "train", ignore)
        worker.run(job, "train", ignore)

        # Inference uses the model that training left in memory.
        (job.folder / "model").rename(tmp_path / "elsewhere")
        assert worker.run(job, "infer", ignore).measures["test_rows"] == 4

        endless = replace(job, config=config.model_copy(update={"epochs": 9999, "patience": 9999}))
        with pytest.raises(UserError, match="memory ran out"):
            worker.run(endless, "train", lambda _: worker._process.kill())
