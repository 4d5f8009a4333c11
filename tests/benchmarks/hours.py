"""The hours of one split of Yelp's size at `small`, stage by stage, from the pace of each."""

import math

import torch

from cier.coherence import DEFAULT_JUDGE
from cier.coherence.calibrated import load_tone_reader
from cier.coherence.sentiment import load_judge
from cier.inference import predict
from cier.models import FLOORS, VARIANTS, default_models, model_class
from cier.models.base import Dimensions
from cier.settings.presets import PROTOCOLS, deepspeed_settings
from cier.training.engines import open_engine
from cier.training.fitting import examples
from cier.training.saved import KnownIds
from cier.training.steps import take_step
from tests.benchmarks.scale import ITEMS, RECORDS, USERS, many_rows
from tests.benchmarks.timing import timed

TRAINING_ROWS, TEST_ROWS = RECORDS * 8 // 10, RECORDS // 10
_SHRUNK = {"erra": 200}  # its set-up is timed on so many times fewer rows, users and items


def hours(options):
    for name in default_models():
        if name not in FLOORS | VARIANTS:
            options.apart(_of_model, name)
    texts = many_rows(options)["explanation"].unique(maintain_order=True).head(512).to_list()
    device = options.runtime.device
    judges = load_judge(DEFAULT_JUDGE, device).probabilities, load_tone_reader(device).tones
    for label, judge in zip(("sentiment", "calibrated"), judges, strict=True):
        rate = len(texts) / timed(judge, texts)[1]
        print(f"The {label} judge: {rate:.0f} texts/s, {TEST_ROWS / rate / 3600:.2f} h")


def _of_model(options, name):
    """Steps are from the middle of the curriculum. An untrained model writes every token."""
    kind, shrink, runtime = model_class(name), _SHRUNK.get(name, 1), options.runtime
    config = kind.presets["small"]
    rows = many_rows(options, ITEMS // shrink, USERS // shrink, TRAINING_ROWS // shrink)
    ids = KnownIds(rows["user"], rows["item"])
    dimensions = Dimensions(
        users=len(ids.users) * shrink,
        items=len(ids.items) * shrink,
        max_tokens=20,
        tokenizer=PROTOCOLS["small"].reference_tokenizer,
    )
    training = examples(rows, ids)

    def set_up():
        facts = kind.survey(config, dimensions, training, runtime.device)
        model = kind(config, dimensions, facts, runtime.dtype).to(runtime.device)
        return model, model.encode(training) | {"row": torch.arange(len(rows))}

    if shrink > 1:
        kind.survey(config, dimensions, examples(rows.head(8), ids), runtime.device)  # its imports
    (model, columns), setting_up = timed(set_up)
    generator, steps = torch.Generator().manual_seed(0), []
    with open_engine(model.train(), runtime, deepspeed_settings()) as engine:
        while len(steps) < 3 or sum(steps[1:]) < 8:
            chosen = torch.randint(len(rows), (config.batch_size,), generator=generator)
            batch = model.training_batch(
                {k: v[chosen] for k, v in columns.items()}, 1, 2, generator
            )
            steps.append(timed(take_step, model, engine, batch, config.batch_size)[1])
    epoch = sum(steps[1:]) / len(steps[1:]) * math.ceil(TRAINING_ROWS / config.batch_size)
    model.prepare_inference()
    pairs = training.pairs[: config.inference_batch_size]
    inference = timed(predict, model, pairs)[1] * TEST_ROWS / len(pairs)
    print(
        f"{name}: set-up {setting_up * shrink / 3600:.2f} h, an epoch {epoch / 3600:.2f} h, "
        f"at most {config.epochs} of them; inference {inference / 3600:.2f} h",
        flush=True,
    )
