"""`cier score` against the metrics as usually written, and the judge against a pipeline."""

import json
import random

import polars as pl

from cier.coherence import DEFAULT_JUDGE
from cier.coherence.sentiment import load_judge
from cier.data.predictions import read_predictions
from cier.metrics.words import split_words
from tests.benchmarks.timing import command, saved_folder, show, timed

_PAIRWISE_ROWS = 8_000
_PIPELINE_ROWS = 1_024


def write_predictions(path, rows):
    chance = random.Random(0)
    words = [f"w{number}" for number in range(5000)]
    weights = [1 / rank for rank in range(1, 5001)]
    text = chance.choices(words, weights, k=rows * 25)

    def sentences(offset):
        return [" ".join(text[start : start + 12]) for start in range(offset, len(text), 25)]

    columns = {"reference": sentences(0), "explanation": sentences(12), "feature": text[24::25]}
    ratings = {
        name: [chance.uniform(1, 5) for _ in range(rows)] for name in ("rating", "predicted_rating")
    }
    pl.DataFrame(columns | ratings).write_parquet(path)


def pairwise(table):
    outputs, features = split_words(table["explanation"]), set(table["feature"])
    named = [features.intersection(output) for output in outputs]
    overlap = sum(len(own & other) for n, own in enumerate(named) for other in named[n + 1 :])
    distinct = []
    for output in outputs:
        if output not in distinct:
            distinct.append(output)
    count = len(outputs)
    return {"div": 2 * overlap / (count * (count - 1)), "usr": 100 * len(distinct) / count}


def scoring(options):
    """The baseline is timed on few rows and scaled by their square: in full it takes too long."""
    path = options.scratch / "predictions.parquet"
    for rows in (_PAIRWISE_ROWS, 129_000):
        write_predictions(path, rows)
        printed, seconds = command("score", path, "--json", cwd=options.scratch)
        if rows == _PAIRWISE_ROWS:
            expected, usual = timed(pairwise, pl.read_parquet(path))
            assert all(
                abs(json.loads(printed)[key] - value) < 1e-9 for key, value in expected.items()
            )
        scaled = usual * (rows / _PAIRWISE_ROWS) ** 2
        show(
            f"cier score, {rows:,} rows",
            rows,
            scaled,
            seconds,
            f"{seconds:.1f} s; the baseline is scaled from {_PAIRWISE_ROWS:,} rows",
        )


def judge(options):
    """The pipeline is timed on a random sample of the rows, and scaled by their number."""
    from transformers import pipeline

    path = options.outputs or saved_folder(options, "cier").with_name("predictions.parquet")
    texts = read_predictions(path).table["explanation"].to_list()
    ours = load_judge(DEFAULT_JUDGE, options.runtime.device)
    theirs = pipeline("text-classification", DEFAULT_JUDGE, device=options.runtime.device)
    sample = random.Random(0).sample(range(len(texts)), min(len(texts), _PIPELINE_ROWS))
    probabilities, seconds = timed(ours.probabilities, texts)
    for size in (1, 64):
        rows = sample[: 256 * size]
        labels, usual = timed(
            lambda asked, size: theirs(asked, batch_size=size), [texts[row] for row in rows], size
        )
        stars = probabilities[rows].argmax(1) + 1
        same = sum(int(label["label"][0]) == own for label, own in zip(labels, stars, strict=True))
        remark = f"{len(set(texts)):,} of {len(texts):,} texts are distinct; "
        remark += f"the baseline is scaled from {len(rows)} rows, {same} with the same verdict"
        show(
            f"Judge, against batches of {size}",
            len(texts),
            usual * len(texts) / len(rows),
            seconds,
            remark,
        )
