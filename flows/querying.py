"""`cier explain` and `cier recommend`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from cier.errors import UserError
from cier.querying.answer import Answer
from cier.querying.files import (
    answer_table,
    answers_table,
    check_answers_file,
    read_questions,
    write_answers,
)
from cier.report.render import print_tables
from cier.report.table import Table
from flows.display import say, showing_progress

if TYPE_CHECKING:
    from cier.querying.predictor import Predictor


def open_model(
    run: str | None = None, model: str | None = None, dataset: str | Path | None = None
) -> "Predictor":
    """`run` is a saved model's folder, or a job's or benchmark's MLflow id; None is the latest."""
    from cier.querying.predictor import load

    if run and (Path(run).expanduser().is_dir() or "/" in run):
        predictor = load(run, dataset)
        if model and model.lower() != predictor.name:
            raise UserError(f"{run} holds {predictor.name}, not {model}. Leave out --model.")
        return predictor
    from flows.finished import saved_model
    from flows.tracking import Tracker

    folder, trained_on = saved_model(Tracker(), run, model and model.lower())
    return load(folder, dataset or trained_on)


def explain(
    run: str | None,
    model: str | None,
    user: str | None,
    item: str | None,
    pairs: Path | None,
    rating: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    if (user is None or item is None) if pairs is None else (user or item):
        raise UserError("Give both --user and --item, or else --pairs FILE.")
    if out:
        check_answers_file(out)
    users, items, ratings = [user or ""], [item or ""], [rating]
    if pairs:
        asked = read_questions(pairs, ["user", "item"])
        users, items = asked["user"].to_list(), asked["item"].to_list()
        ratings = [rating if own is None else own for own in asked["at_rating"]]
    predictor = open_model(run, model)
    with showing_progress(predictor.name) as show:
        answers = predictor.explain_pairs(users, items, ratings, show)
    title = f"What {predictor.name} predicts"
    if pairs:
        _deliver(answers, list(map(asdict, answers)), answers_table(title, answers), out, as_json)
    else:
        _deliver(answers, asdict(answers[0]), answer_table(title, answers[0]), out, as_json)


def recommend(
    run: str | None,
    model: str | None,
    user: str | None,
    users: Path | None,
    pairs: Path | None,
    top: int,
    dataset: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    if out:
        check_answers_file(out)
    asking, candidates = [user or ""], None
    if users:
        asking = read_questions(users, ["user"])["user"].to_list()
    if pairs:
        listed = read_questions(pairs, ["user", "item"]).group_by("user", maintain_order=True)
        candidates = dict(listed.agg("item").iter_rows())
        asking = list(candidates)
    predictor = open_model(run, model, dataset)
    with showing_progress(predictor.name) as show:
        answers = predictor.recommend_many(asking, top, candidates, show)
    if left_out := set(asking) - {answer.user for answer in answers}:
        say(f"{len(left_out):,} of the users have reviewed every item, such as {min(left_out)!r}.")
    whom = f"user {asking[0]}" if len(set(asking)) == 1 else "each user"
    table = answers_table(f"What {predictor.name} recommends to {whom}", answers)
    _deliver(answers, list(map(asdict, answers)), table, out, as_json)


def _deliver(
    answers: Sequence[Answer], content: object, table: Table, out: Path | None, as_json: bool
) -> None:
    if out:
        write_answers(answers, out)
        unknown = sum(answer.note is not None for answer in answers)
        say(f"Wrote {len(answers):,} answers to {out}; {unknown:,} have an unknown user or item.")
    if as_json:
        print(json.dumps(content, indent=2))
    elif answers and not out:
        print_tables([table], Console())
