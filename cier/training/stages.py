"""A model's whole training: the loop once for each stage, from the latest checkpoint."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cier.errors import UserError
from cier.models.base import Examples, Trainable
from cier.progress import Listener, Progress, ignore
from cier.training import ranks
from cier.training.checkpoints import Checkpoints
from cier.training.engines import Engine, optimizer_state, restore_optimizer
from cier.training.loop import Fit, Position, fit
from cier.training.weights import copies_of, overwrite, trained_weights


@dataclass
class _Course:
    """What a checkpoint holds of the stages so far."""

    stage: int = 1
    epochs_before: int = 0
    learnt: set[str] = field(default_factory=set)  # the names of the weights that have trained
    curves: list[tuple[int, dict[str, float]]] = field(default_factory=list)


def fit_stages(
    model: Trainable,
    open_engine: Callable[[], AbstractContextManager[Engine]],
    training: Examples,
    validation: Examples,
    seed: int,
    listener: Listener = ignore,
    accumulation: int = 1,
    checkpoints: Checkpoints | None = None,
) -> Fit:
    """Epochs and the curves' steps count on across the stages."""
    saved = checkpoints.latest() if checkpoints else None
    course = _Course(**saved["course"]) if saved else _Course()
    steps_per_epoch = math.ceil(len(training.pairs) / model.config.batch_size)
    for step, curves in course.curves:
        listener(Progress("resume", 0, 0, curves, step))

    def listen(progress: Progress) -> None:
        progress = replace(progress, step=course.epochs_before * steps_per_epoch + progress.step)
        if progress.curves:
            course.curves.append((progress.step, progress.curves))
        listener(progress)

    def save_if_due(engine: Engine, position: Position) -> None:
        if checkpoints and checkpoints.is_due():
            step = course.epochs_before * steps_per_epoch + position.step
            checkpoints.save(step, _snapshot(model, engine, course, position))

    for stage in range(1, model.config.stages + 1):
        model.begin_stage(stage)
        if stage < course.stage:
            continue
        course.stage = stage
        course.learnt.update(trained_weights(model))
        if saved:
            # Before the engine opens, since ZeRO then takes its own copy.
            overwrite(_learnt(model, course), saved["weights"])
        with open_engine() as engine:
            position, saved = _resume(engine, saved) if saved else Position(), None
            examples, after_step = (training, validation), partial(save_if_due, engine)
            last = fit(
                model,
                engine,
                *examples,
                seed + stage - 1,
                listen,
                accumulation,
                position,
                after_step,
            )
        best_epoch = course.epochs_before + last.best_epoch
        course.epochs_before += last.epochs_run
    return Fit(course.epochs_before, best_epoch, last.best_validation_loss)


def _learnt(model: Trainable, course: _Course) -> dict[str, Tensor]:
    """Never a frozen backbone."""
    weights = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: weight for name, weight in weights.items() if name in course.learnt}


def _snapshot(
    model: Trainable, engine: Engine, course: _Course, position: Position
) -> dict[str, Any]:
    learnt = _learnt(model, course)
    weights = copies_of(learnt)
    if any(weights[name].isnan().any() for name in learnt if learnt[name].requires_grad):
        raise UserError(
            f"The weights became nan by step {position.step}. Lower the learning rates."
        )
    own = {"optimizer": optimizer_state(engine), "random": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        own["gpu_random"] = torch.cuda.get_rng_state()
    return {
        "course": vars(course),
        "position": vars(position),
        "weights": weights,
        "ranks": ranks.gathered(own),
    }


def _resume(engine: Engine, saved: dict[str, Any]) -> Position:
    own = saved["ranks"][ranks.rank()]
    restore_optimizer(engine, own["optimizer"])
    torch.set_rng_state(own["random"])
    if "gpu_random" in own:
        torch.cuda.set_rng_state(own["gpu_random"])
    return Position(**saved["position"])
