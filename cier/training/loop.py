"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Examples, Loss, Tensors, Trainable, joint_loss
from cier.progress import Listener, Progress, ignore
from cier.training.engines import Engine
from cier.training.steps import Forward, added, of_all_ranks, own_parts, take_step
from cier.training.weights import copies_of, overwrite, trained_weights

# Reading a loss waits for the device, so a long run reads only this many.
_MOST_CURVE_POINTS = 2_000


@dataclass(frozen=True)
class Fit:
    epochs_run: int
    best_epoch: int
    best_validation_loss: float


@dataclass
class Position:
    """All that the loop needs to go on after a step."""

    step: int = 0
    learning_rates: list[float] = field(default_factory=list)  # before `decay_share`
    # The generator of the rows' order, the curriculum and the smoothing: at the epoch's start,
    # and now.
    random: list[Tensor] = field(default_factory=list)
    epochs_without_improvement: int = 0
    best_loss: float = math.inf
    best_epoch: int = 0
    best_weights: Tensors = field(default_factory=dict)


def fit(
    model: Trainable,
    engine: Engine,
    training: Examples,
    validation: Examples,
    seed: int,
    listener: Listener = ignore,
    accumulation: int = 1,
    position: Position | None = None,
    after_step: Callable[[Position], None] = lambda _: None,
) -> Fit:
    """Train `model`, and leave it with the weights of its best epoch by validation loss."""
    config, at, count = model.config, position or Position(), len(training.pairs)
    training_rows, validation_rows = model.encode(training), model.encode(validation)
    training_rows["row"] = torch.arange(count)
    steps_per_epoch = math.ceil(count / config.batch_size)
    epochs = config.epochs_for(steps_per_epoch)
    steps = epochs * steps_per_epoch
    curve_interval = math.ceil(steps / _MOST_CURVE_POINTS)
    decay_steps = max(1.0, config.decay_share * steps)
    generator = torch.Generator().manual_seed(seed)
    at.learning_rates = at.learning_rates or [
        group["lr"] for group in engine.optimizer.param_groups
    ]

    listener(Progress("train", at.step, steps))
    for epoch in range(max(1, math.ceil(at.step / steps_per_epoch)), epochs + 1):
        model.train()
        done = at.step - (epoch - 1) * steps_per_epoch
        epoch_start = at.random[0] if done else generator.get_state()
        order = torch.randperm(count, generator=generator.set_state(epoch_start))
        if done:
            generator.set_state(at.random[1])
        for size, rows in _batches(
            training_rows, order[done * config.batch_size :], config.batch_size
        ):
            for group, rate in zip(engine.optimizer.param_groups, at.learning_rates, strict=True):
                group["lr"] = rate * min(1.0, (steps - at.step) / decay_steps)
            batch = model.training_batch(rows, at.step, steps, generator)
            losses, curves = take_step(model, engine, batch, size, accumulation), {}
            at.step, at.random = at.step + 1, [epoch_start, generator.get_state()]
            if at.step % curve_interval == 0:
                losses = of_all_ranks(losses)
                curves = _read("train", joint_loss(losses), losses, at.step)
            listener(Progress("train", at.step, steps, curves, at.step))
            after_step(at)

        losses = validation_losses(model, validation_rows, listener, engine, accumulation)
        curves = _read("validation", model.validation_loss(losses), losses, at.step)
        listener(Progress("train", at.step, steps, curves, at.step))
        if curves["validation_loss"] < at.best_loss or config.patience is None:
            at.best_loss, at.best_epoch = curves["validation_loss"], epoch
            at.best_weights = copies_of(trained_weights(model))
        else:
            at.epochs_without_improvement += 1
            if at.epochs_without_improvement == config.patience:
                break
            at.learning_rates = [rate * config.setback_decay for rate in at.learning_rates]

    overwrite(trained_weights(model), at.best_weights)
    return Fit(epoch, at.best_epoch, at.best_loss)


@torch.no_grad()
def validation_losses(
    model: Trainable,
    rows: Tensors,
    listener: Listener = ignore,
    forward: Forward | None = None,
    accumulation: int = 1,
) -> dict[str, Loss]:
    model.eval()
    count, done = len(next(iter(rows.values()))), 0
    sums: dict[str, Loss] = {}
    listener(Progress("validation loss", 0, count))
    for size, batch in _batches(rows, torch.arange(count), model.config.batch_size):
        parts = own_parts(model.validation_batch(batch), size, accumulation)
        sums = added([sums, *(part.losses(forward or model) for part in parts)])
        done += size
        listener(Progress("validation loss", done, count))
    return of_all_ranks(sums)


def _batches(rows: Tensors, order: Tensor, size: int) -> Iterator[tuple[int, Tensors]]:
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        yield len(chosen), {name: column[chosen] for name, column in rows.items()}


def _read(part: str, whole: Tensor, losses: dict[str, Loss], step: int) -> dict[str, float]:
    """The losses as points of the curves."""
    joint = whole.item()
    if not math.isfinite(joint):
        raise UserError(f"The {part} loss became {joint} at step {step}. Lower the learning rates.")
    named = {f"{part}_{name}_loss": loss.mean.item() for name, loss in losses.items()}
    return {f"{part}_loss": joint, **named}
