"""From a split's rows to a trained model. A training's key covers all the code that this uses."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from cier.models import model_class
from cier.models.base import Dimensions, Examples, ModelConfig, Trainable
from cier.pretrained import LOCAL, load_tokenizer, loaded_revision
from cier.progress import Listener, survey_listener
from cier.training import ranks
from cier.training.checkpoints import Checkpoints
from cier.training.engines import import_engine, open_engine
from cier.training.facts import as_stored
from cier.training.memory import fitted_to_memory
from cier.training.runtime import Runtime
from cier.training.saved import KnownIds, TrainedModel
from cier.training.stages import fit_stages

# A polars table, which is not named so that training imports without polars.
Rows = Any


def examples(rows: Rows, ids: KnownIds, items: Rows = None) -> Examples:
    """With `items`, the facts of every item in `ids`, they also have their tables."""
    pairs, table = ids.pairs(rows["user"], rows["item"]), None
    if items is not None:
        table = rows.with_columns(user_idx=pairs.user_idx.numpy(), item_idx=pairs.item_idx.numpy())
        items = items.with_columns(item_idx=items["item"].replace_strict(ids.items)).sort(
            "item_idx"
        )
    return Examples(
        pairs,
        torch.tensor(rows["rating"].to_list(), dtype=torch.float32),
        rows["explanation"].to_list(),
        rows["feature"].to_list(),
        table,
        items,
    )


def fit_model(
    name: str,
    config: ModelConfig,
    training_rows: Rows,
    validation_rows: Rows,
    *,
    tokenizer: str,
    max_tokens: int,
    seed: int,
    runtime: Runtime,
    deepspeed_settings: Mapping[str, Any],
    checkpoints: Checkpoints,
    listener: Listener,
    items: Rows = None,
) -> tuple[TrainedModel, dict[str, float]]:
    """The model, and what its training measured."""
    load_tokenizer(tokenizer)  # which brings its revision
    revision = loaded_revision(tokenizer)
    ids = KnownIds(training_rows["user"], training_rows["item"])
    training, validation = (examples(rows, ids, items) for rows in (training_rows, validation_rows))
    dimensions = Dimensions(
        users=len(ids.users),
        items=len(ids.items),
        max_tokens=max_tokens,
        tokenizer=tokenizer,
        tokenizer_revision=None if revision == LOCAL else revision,
    )
    load_tokenizer(tokenizer, dimensions.tokenizer_revision)
    kind = model_class(name)
    torch.manual_seed(seed)
    started = time.perf_counter()
    with survey_listener.set(listener):
        facts = checkpoints.surveyed(
            lambda: as_stored(kind.survey(config, dimensions, training, runtime.device))
        )
    seconds = time.perf_counter() - started
    model = kind(config, dimensions, facts, runtime.dtype).to(runtime.device)
    measures: dict[str, float] = {"training_rows": len(training_rows)}
    if isinstance(model, Trainable):
        if ranks.rank():
            torch.manual_seed(seed + ranks.rank())  # the same weights, but other dropout
        import_engine(runtime)
        engine = partial(open_engine, model, runtime, deepspeed_settings)
        started = time.perf_counter()
        accumulation = runtime.accumulation_steps
        with fitted_to_memory(model, training, runtime) as memory:
            fit = fit_stages(
                model, engine, training, validation, seed, listener, accumulation, checkpoints
            )
        measures |= memory | asdict(fit)
        seconds += time.perf_counter() - started
    return TrainedModel(name, model, ids, runtime.precision), measures | checkpoints.cost(seconds)
