"""Whole commands, as a user waits for them."""

import json

from tests.benchmarks.timing import command, saved_folder
from tests.support import mlflow_runs


def benchmark(options):
    """Also trains the models that other benchmarks time, unless --trained has them."""
    folder = options.scratch
    command("--help", cwd=folder)
    print(f"cier --help: {command('--help', cwd=folder)[1]:.2f} s")
    arguments = ["benchmark", options.source, "--preset=small", "--splits=1", "--json"]
    printed, seconds = command(*arguments, cwd=folder)
    jobs = [run.data for run in mlflow_runs(folder / ".cier")[1] if "model" in run.data.params]
    # Not the whole training stage: its imports and loading are start-up.
    work = sum(job.metrics["training_seconds"] for job in jobs if "weights_from" not in job.params)
    work += sum(
        job.metrics[f"stage_seconds.{stage}"] for job in jobs for stage in ("infer", "score")
    )
    print(
        f"cier benchmark: {seconds:.0f} s, of which {1 - work / seconds:.1%} is not training, "
        "inference or scoring"
    )
    again, seconds = command(*arguments, cwd=folder)
    assert json.loads(again) == json.loads(printed)
    print(f"the same again: {seconds:.1f} s")
    print(f"cier report: {command('report', cwd=folder)[1]:.1f} s", flush=True)


def querying(options):
    model, (user, item, *_) = saved_folder(options, "cier"), options.dataset.records.row(0)
    options.dataset.records.head(512).write_csv(options.scratch / "pairs.csv")
    for label, arguments in {
        "explain, one pair": ["explain", model, "--user", user, "--item", item],
        "explain, up to 512 pairs": ["explain", model, "--pairs", "pairs.csv"],
        "recommend, one user": ["recommend", model, "--user", user, "--dataset", options.source],
    }.items():
        print(f"cier {label}: {command(*arguments, cwd=options.scratch)[1]:.1f} s", flush=True)
