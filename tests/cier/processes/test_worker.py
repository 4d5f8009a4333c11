import os
from contextlib import closing
from dataclasses import replace

import polars as pl
import psutil
import pytest

from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.processes.worker import Worker
from cier.progress import ignore
from cier.training.runtime import Runtime
from tests.flows.runs import listening_addresses
from tests.support import living_owner, make_job, still_running, tiny_config


def test_failures_are_explained_and_the_next_job_runs(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=1)
    job = make_job(tmp_path, synthetic_sample(records=40), config)
    with living_owner(tmp_path) as owner, closing(Worker(job.runtime, owner, os.environ)) as worker:
        with pytest.raises(UserError, match="Could not load"):
            worker.run(replace(job, config=tiny_config(str(tmp_path))), "train", ignore)
        worker.run(job, "train", ignore)

        # Inference uses the model that training left in memory.
        (job.folder / "model").rename(tmp_path / "elsewhere")
        assert worker.run(job, "infer", ignore).measures["test_rows"] == 4
        # Then it is gone, so that the judges do not load beside it.
        with pytest.raises(UserError, match="is not a saved model"):
            worker.run(job, "infer", ignore)

        huge = replace(job, config=config.model_copy(update={"id_width": 2**50}))
        with pytest.raises(UserError, match=r"ran out of memory\. Raise accumulation_steps"):
            worker.run(huge, "train", ignore)


def test_two_ranks_listen_on_loopback_and_die_together(backbones, tmp_path):
    config = tiny_config(backbones["sentencepiece"], epochs=9999, patience=None)
    job = make_job(tmp_path, synthetic_sample(records=40), config)
    job.runtime = Runtime(device="cpu", precision="fp32", processes=2, zero_stage=3)
    with living_owner(tmp_path) as owner, closing(Worker(job.runtime, owner, os.environ)) as worker:
        worker.start()
        ranks = [psutil.Process(process.pid) for process in worker._ranks.values()]
        short = replace(job, config=config.model_copy(update={"epochs": 1}))
        worker.run(short, "train", ignore)
        worker.run(short, "infer", ignore)
        assert len(pl.read_parquet(job.folder / "inference" / "predictions.parquet")) == 4
        assert listening_addresses(ranks) == {"127.0.0.1"}
        with pytest.raises(UserError, match="was killed"):
            worker.run(job, "train", lambda progress: progress.step == 2 and ranks[1].kill())
        assert still_running(ranks) == []
