"""The writing baselines against their padded, uncached forms."""

import copy
from functools import partial

import torch

from cier.inference import predict
from cier.settings.presets import deepspeed_settings
from cier.training.engines import TorchEngine, open_engine
from cier.training.fitting import examples
from tests.benchmarks.cier_model import fast_step
from tests.benchmarks.timing import compare, saved, show
from tests.plain_baselines import plainly

MODELS = ("nrt", "att2seq", "peter", "cer", "erra", "pepler")


def baselines(options):
    for name in MODELS:
        trained = saved(options, name)
        model, size = trained.model, trained.model.config.batch_size
        table, held_out = (options.dataset.part(1, part) for part in ("train", "validation"))
        steps = options.batches * (1 if name == "pepler" else 8)

        model.prepare_inference()
        rows = held_out.head(32 * steps)
        pairs = trained.ids.pairs(rows["user"], rows["item"])
        outputs, inferring = compare(
            partial(predict, model), partial(predict, model), [pairs, pairs], plainly
        )
        same = sum(a == b for a, b in zip(*(side[0][1] for side in outputs), strict=True))
        show(
            f"{name} inference", len(pairs), *inferring, f"same text in {same} of {len(pairs)} rows"
        )

        twin = copy.deepcopy(model.train(), {id(model.vocabulary): model.vocabulary})
        batches = [
            model.encode(examples(table.sample(size, seed=n), trained.ids))
            for n in range(steps + 1)
        ]
        torch.manual_seed(0)
        with open_engine(model, options.runtime, deepspeed_settings()) as engine:
            _, training = compare(
                partial(fast_step, TorchEngine(twin)), partial(fast_step, engine), batches, plainly
            )
        # Weighted as in a job: its epochs on eight tenths of the records, and inference on one.
        trained_rows = 8 * model.config.epochs
        jobs = [
            t * trained_rows / (steps * size) + i / len(pairs)
            for t, i in zip(training, inferring, strict=True)
        ]
        show(
            f"{name} training", steps * size, *training, f"with inference {jobs[0] / jobs[1]:.2f}x"
        )
