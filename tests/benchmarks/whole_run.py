"""`cier benchmark --preset paper` on the random backbone: killed at a checkpoint, then resumed."""

import json
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

import polars as pl
import psutil

from tests.benchmarks.random_backbone import write_weights
from tests.support import BIN, clean_environment, mlflow_runs


def whole(options):
    """Every sentence is too long and every row explains, so the first batch is the longest."""
    folder = options.scratch
    write_weights(folder)
    (work := folder / "work").mkdir()
    long = pl.concat_str([pl.col("explanation")] * 8, separator=" ")
    records = options.dataset.records.with_columns(long)
    replace(options.dataset, records=records).save(work / "data")
    settings = {
        "backbone": folder,
        "reference_tokenizer": folder,
        "precision": "bf16",
        "schedule": "vanilla",
        "epochs": 1,
        "max_training_rows": options.batch_size + 4,
        "batch_size": options.batch_size,
        "max_held_out_rows": 4,
        "steerability_rows": 1,
        "ranked_users": 1,
        "checkpoint_seconds": 0,
    }
    arguments = [BIN / "cier", "benchmark", "data", "--preset=paper", "--models=cier", "--splits=1"]
    arguments += ["--json", *(f"--set={key}={value}" for key, value in settings.items())]
    _watch("To the first checkpoint", arguments, work, lambda: any(work.glob(".cier/*/*/*.pt")))
    printed = _watch("Resumed, to the report", arguments, work, lambda: False)
    assert {"rmse", "coherence_bert"} <= json.loads(printed)[-1]["metrics"].keys()
    metrics = mlflow_runs(work / ".cier")[1][-1].data.metrics
    shown = ("resumed_at_step", "recomputed_share", "peak_memory_gb", "peak_gpu_memory_gb")
    print({key: round(metrics[key], 2) for key in shown if key in metrics})


def _watch(label, arguments, folder, is_time_to_kill):
    started, largest = time.monotonic(), 0
    run = psutil.Popen(arguments, cwd=folder, env=clean_environment(), stdout=subprocess.PIPE)
    while run.poll() is None and not is_time_to_kill():
        with suppress(psutil.Error):
            family = [run, *run.children(recursive=True)]
            largest = max(largest, *(each.memory_info().rss for each in family))
        time.sleep(0.1)
    if run.poll() is None:
        run.kill()
    psutil.wait_procs(family, timeout=30)
    seconds = time.monotonic() - started
    print(f"{label}: {seconds:.0f} s, its largest process {largest / 1e9:.1f} GB", flush=True)
    return run.stdout.read()
