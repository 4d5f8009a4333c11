"""CIER's fast path against the plain version, in one run: same weights, batches and precision.

Training takes whole steps, the optimizer's included, spread evenly over the curriculum. Inference
needs --model for a fair figure: an untrained model never ends a sentence.
"""

import argparse
import time
from pathlib import Path

import torch

from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset
from cier.inference import predict
from cier.job import examples
from cier.models.base import Dimensions, joint_loss
from cier.models.cier import Cier, CierConfig
from cier.training.engines import open_engine
from cier.training.runtime import Runtime
from cier.training.saved import KnownIds, TrainedModel
from deployments.presets import deepspeed_settings
from tests.plain_cier import PlainCier
from tests.support import SMOLLM2


def compare(work, plain, fast, inputs, rows):
    """Time the two sides in turn on each input; the first input only warms them up."""
    seconds, outputs = {plain: 0.0, fast: 0.0}, {plain: [], fast: []}
    for number, each in enumerate(inputs):
        for side in (plain, fast):
            started = time.perf_counter()
            output = side(each)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if number:
                seconds[side] += time.perf_counter() - started
                outputs[side].append(output)
    print(
        f"{work}: plain {rows / seconds[plain]:.2f} rows/s, "
        f"fast {rows / seconds[fast]:.2f} rows/s, ratio {seconds[plain] / seconds[fast]:.2f}",
        flush=True,
    )
    return outputs[plain], outputs[fast]


def time_training(dataset, runtime, options):
    table = dataset.part(1, "train")
    ids = KnownIds(table["user"], table["item"])
    dimensions = Dimensions(users=len(ids.users), items=len(ids.items), max_tokens=20)
    config = CierConfig(backbone=options.backbone, batch_size=options.batch_size)
    fast = Cier(config, dimensions, {}, runtime.dtype).to(runtime.device).train()
    plain = PlainCier(fast).train()
    optimizer = torch.optim.AdamW([weight for weight in plain.parameters() if weight.requires_grad])
    generator = torch.Generator().manual_seed(0)

    def batch(size, step):
        rows = fast.encode(examples(table.sample(size, seed=step), ids))
        return fast.training_batch(rows, 2 * step + 1, 2 * options.batches, generator)

    def plain_step(batch):
        plain(batch)[0].backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), config.max_gradient_norm)
        optimizer.step()
        optimizer.zero_grad()

    def fast_step(batch):
        engine.backward(joint_loss(engine(batch)))
        engine.step()

    batches = [batch(2, 0), *(batch(options.batch_size, step) for step in range(options.batches))]
    with open_engine(fast, runtime, deepspeed_settings()) as engine:
        compare("training", plain_step, fast_step, batches, options.batches * options.batch_size)


def time_inference(dataset, runtime, options):
    trained = TrainedModel.open(options.model, runtime)
    fast, size = trained.model, options.batch_size
    fast.config = fast.config.model_copy(update={"inference_batch_size": size})
    plain = PlainCier(fast).eval()
    fast.prepare_inference()
    table = dataset.part(1, "validation").head(options.batches * size)
    pairs = trained.ids.pairs(table["user"], table["item"])
    texts = compare(
        "inference",
        lambda batch: fast.texts(plain.predict(batch)[1]),
        lambda batch: predict(fast, batch)[1],
        [pairs[:2], *(pairs[start : start + size] for start in range(0, len(pairs), size))],
        len(pairs),
    )
    plain_texts, fast_texts = ([text for batch in side for text in batch] for side in texts)
    same = sum(a == b for a, b in zip(plain_texts, fast_texts, strict=True))
    length = sum(len(fast.tokenizer.tokenize(text)) for text in fast_texts) / len(pairs)
    print(f"same text in {same} of {len(pairs)} rows, {length:.1f} tokens on average")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default=SAMPLE_NAME)
    parser.add_argument(
        "--model", type=Path, help="a saved model trained on split 1 of the dataset"
    )
    parser.add_argument("--backbone", default=SMOLLM2, help="for training")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=4)
    options = parser.parse_args()
    dataset, runtime = (
        load_dataset(options.dataset),
        Runtime(precision=options.precision).resolved(),
    )
    print(f"{dataset.name}, batch {options.batch_size}, {runtime.device}, {runtime.precision}")
    torch.manual_seed(0)
    if options.model:
        time_inference(dataset, runtime, options)
    time_training(dataset, runtime, options)
