"""CIER against the plain version: the same weights, batches, precision and attention kernel."""

import re
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from cier.backbone.attention import attention_kernel
from cier.decoding import greedy_decode
from cier.devices import give_back_memory
from cier.inference import rate
from cier.models.base import Dimensions, Pairs, joint_loss
from cier.models.cier import Cier, CierConfig
from cier.oracle import PlainCier
from cier.report.published import DATASETS
from cier.settings.presets import deepspeed_settings
from cier.training.engines import open_engine
from cier.training.fitting import examples
from cier.training.saved import KnownIds
from tests.benchmarks.timing import compare, saved, show, timed


def untrained(options, users=None, items=None):
    """At the `paper` settings; and batches spread evenly over the curriculum, after one more."""
    table = options.dataset.part(1, "train")
    ids = KnownIds(table["user"], table["item"])
    dimensions = Dimensions(
        users=users or len(ids.users), items=items or len(ids.items), max_tokens=20
    )
    config = CierConfig(backbone=options.backbone, batch_size=options.batch_size)
    torch.manual_seed(0)
    model = Cier(config, dimensions, {}, options.runtime.dtype).to(options.runtime.device).train()
    generator = torch.Generator().manual_seed(0)

    def batch(size, step):
        rows = model.encode(examples(table.sample(size, seed=step), ids))
        return model.training_batch(rows, 2 * step + 1, 2 * options.batches, generator)

    return model, [
        batch(options.batch_size, options.batches - 1),
        *(batch(options.batch_size, n) for n in range(options.batches)),
    ]


def plain_steps(fast):
    same_kernel = patch("torch.nn.functional.scaled_dot_product_attention", attention_kernel)
    return same_kernel(PlainCier(fast).train().step)


def fast_step(engine, batch):
    engine.backward(joint_loss(engine(batch)))
    engine.step()


def training(options):
    model, batches = untrained(options)
    plain = plain_steps(model)
    with open_engine(model, options.runtime, deepspeed_settings()) as engine:
        _, seconds = compare(plain, partial(fast_step, engine), batches)
    rows = options.batches * options.batch_size
    # The three published datasets' training rows, for three epochs of five splits.
    hours = 0.8 * sum(sizes[2] for sizes in DATASETS.values()) * 15 / (rows / seconds[1]) / 3600
    remark = f"the steps alone of the paper's 15 runs would take {hours:,.0f} hours"
    show("CIER training", rows, *seconds, remark * (options.shape == "7b" and options.layers == 32))


def _forget_peak():
    give_back_memory()
    Path("/proc/self/clear_refs").write_text("5")
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()


def _peak_gigabytes(options, is_plain):
    model, batches = untrained(options)
    if is_plain:
        step = plain_steps(model)
        del model
        _forget_peak()
        step(batches[-1])
    else:
        with open_engine(model, options.runtime, deepspeed_settings()) as engine:
            fast_step(engine, batches[-1])
    if options.runtime.device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    # Not getrusage, whose peak a child inherits from its parent.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def memory(options):
    """Of whole processes, at the end of the curriculum, where rows are longest."""
    theirs, ours = (options.apart(_peak_gigabytes, is_plain) for is_plain in (True, False))
    print(f"CIER peak memory: baseline {theirs:.1f} GB, ours {ours:.1f} GB, {ours / theirs:.0%}")


def id_tables(options):
    """What tables of Yelp's size add to a step over the dataset's own, and what a batch costs."""
    steps, (users, items, records, _) = {}, DATASETS["Yelp"]
    for scale in (0, *options.yelp_scales):
        model, batches = untrained(options, users * scale, items * scale)
        with open_engine(model, options.runtime, deepspeed_settings()) as engine:
            steps[scale] = sum([timed(fast_step, engine, each)[1] for each in batches][1:])
        if scale:
            sample = model.encode(examples(options.dataset.records, KnownIds([], [])))
            drawn = torch.randint(len(sample["rating"]), (records * scale,))
            columns = {name: column[drawn] for name, column in sample.items()}
            order = torch.randperm(len(drawn))[: options.batches * options.batch_size]
            loading = sum(
                timed(_draw, model, columns, rows)[1] for rows in order.split(options.batch_size)
            )
            whole, tables = steps[scale] + loading, steps[scale] - steps[0]
            print(
                f"{scale}x Yelp: a step takes {whole / options.batches:.2f} s, of which the ID "
                f"tables {tables / whole:.1%} and the loader {loading / whole:.2%}",
                flush=True,
            )
            del columns
        del model, engine
        _forget_peak()


def _draw(model, columns, rows):
    chosen = {name: column[rows] for name, column in columns.items()}
    return model.training_batch(chosen, 1, 2, torch.Generator())


def _both_for_inference(options):
    """A trained model, since a random one never ends a sentence; with --shape, a random one."""
    fast = untrained(options)[0] if options.shape else saved(options, "cier").model
    plain = PlainCier(fast).eval()
    fast.prepare_inference()
    return plain, fast


def _at_batch_size(model, size):
    model.config = model.config.model_copy(update={"inference_batch_size": size})


def inference(options):
    plain, fast = _both_for_inference(options)
    training, table = (options.dataset.part(1, part) for part in ("train", "validation"))
    ids = KnownIds(training["user"], training["item"])
    for size in dict.fromkeys((options.batch_size, fast.config.inference_batch_size)):
        _at_batch_size(fast, size)
        rows = table.head(max(size, options.batches * options.batch_size))
        pairs = ids.pairs(rows["user"], rows["item"])
        texts, seconds = compare(
            lambda batch: plain.predict(batch)[1],
            lambda batch: greedy_decode(fast.start(batch)[1], fast.eos, plain.max_tokens),
            [
                pairs[: options.batch_size],
                *(pairs[start : start + size] for start in range(0, len(pairs), size)),
            ],
        )
        theirs, ours = ([text for batch in side for text in batch] for side in texts)
        same = sum(a == b for a, b in zip(theirs, ours, strict=True))
        length = sum(map(len, ours)) / len(pairs)
        remark = f"same text in {same} of {len(pairs)} rows, {length:.1f} tokens on average"
        show(f"CIER inference, batch {size}", len(pairs), *seconds, remark)


def ranking(options):
    plain, fast = _both_for_inference(options)
    items = torch.arange(min(fast.dimensions.items, options.batches * options.batch_size))
    _at_batch_size(fast, options.batch_size)
    pairs = [
        Pairs(torch.zeros_like(some), some)
        for some in (items[: options.batch_size], *items.split(options.batch_size))
    ]
    ratings, seconds = compare(plain.rate, partial(rate, fast), pairs)
    gap = float((torch.cat(ratings[0]) - torch.cat(ratings[1])).abs().max())
    show("One user's ratings of items", len(items), *seconds, f"they differ by at most {gap:.0e}")
