"""`cier explain` and `cier recommend`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import CycloptsError, Group, Parameter
from cyclopts.validators import LimitedChoice

from cier.display import say, show, showing_progress
from cier.errors import UserError
from cier.querying.answer import DEFAULT_TOP, Answer
from cier.ranking import RankedBy
from cier_flows.cli.options import AnyCase, Count, Json, option
from cier_flows.querying import find_while_importing, open_model

if TYPE_CHECKING:
    from cier.querying.predictor import Predictor

_Run = Annotated[
    str | None,
    option(
        "A model's name, the start of a run's id, or a saved model's folder. Default: the model "
        "that was named last, or else the latest benchmark."
    ),
]
_Id = Annotated[str | None, Parameter(allow_leading_hyphen=True)]  # as Yelp's have
_WHOM = Group("One of these, or else --ratings", validator=LimitedChoice(0, 1))


@Parameter(name="*")
@dataclass(kw_only=True)
class _Query:
    model: Annotated[str | None, option("Which of a benchmark's models. Default: cier.")] = None
    out: Annotated[Path | None, option("Write the answers as .csv, .jsonl or .parquet.")] = None
    ratings: Annotated[
        Path | None,
        option("Ratings given since training: item, rating, and perhaps user and text."),
    ] = None
    as_json: Json = False

    def predictor(self, run: str | None, user: str | None, dataset: str | None = None) -> Predictor:
        from cier.querying.newcomers import read_ratings

        given = self.ratings and read_ratings(self.ratings, user)  # before the slow loading
        predictor = open_model(*find_while_importing(run, self.model), dataset)
        return predictor if given is None else predictor.with_ratings(given)

    def deliver(self, answers: Sequence[Answer], content: object, table: Any) -> None:
        from cier.querying.files import write_answers

        if self.out:
            write_answers(answers, self.out)
            unknown = sum(answer.note is not None for answer in answers)
            say(
                f"Wrote {len(answers):,} answers to {self.out}; {unknown:,} have an unknown user "
                "or item."
            )
        show([table] if answers and not self.out else [], content, self.as_json)


def explain(
    run: _Run = None,
    /,
    *,
    user: _Id = None,
    item: _Id = None,
    pairs: Annotated[Path | None, option("Instead, a table with user and item columns.")] = None,
    rating: Annotated[float | None, option("What it would say at this rating, 1 to 5.")] = None,
    query: _Query = _Query(),
) -> None:
    """Predict a user's rating of an item, and explain it."""
    from cier.querying.files import answer_table, answers_table, check_answers_file, read_pairs

    if (user is None or item is None) if pairs is None else (user or item):
        raise UserError("Give both --user and --item, or else --pairs FILE.")
    if query.out:
        check_answers_file(query.out)
    users, items, ratings = (
        read_pairs(pairs, rating) if pairs else ([user or ""], [item or ""], [rating])
    )
    predictor = query.predictor(run, user)
    with showing_progress(predictor.name) as listener:
        answers = predictor.explain_pairs(users, items, ratings, listener)
    title = f"What {predictor.name} predicts"
    if pairs:
        query.deliver(answers, list(map(asdict, answers)), answers_table(title, answers))
    else:
        query.deliver(answers, asdict(answers[0]), answer_table(title, answers[0]))


def recommend(
    run: _Run = None,
    /,
    *,
    user: Annotated[_Id, Parameter(group=_WHOM)] = None,
    users: Annotated[Path | None, option("A table with a user column.", group=_WHOM)] = None,
    pairs: Annotated[
        Path | None, option("Rank only each user's listed items.", group=_WHOM)
    ] = None,
    top: Annotated[Count, option("How many items.")] = DEFAULT_TOP,
    by: Annotated[
        RankedBy,
        option("choice: what they would pick and enjoy. rating: the predicted rating alone."),
        AnyCase,
    ] = "choice",
    dataset: Annotated[str | None, option("Whose pairs count as seen. Default: its own.")] = None,
    query: _Query = _Query(),
) -> None:
    """Give a user's best unseen items, each explained."""
    from cier.querying.files import answers_table, check_answers_file, read_candidates, read_users

    if user is None and not (users or pairs or query.ratings):
        raise CycloptsError(msg="Give one of --user, --users, --pairs and --ratings.")
    if query.out:
        check_answers_file(query.out)
    candidates = read_candidates(pairs) if pairs else None
    asking = read_users(users) if users else list(candidates or ([] if user is None else [user]))
    predictor = query.predictor(run, user, dataset)
    asking = asking or list(predictor.catalogue.newcomers)
    with showing_progress(predictor.name) as listener:
        answers = predictor.recommend_many(asking, top, candidates, listener, by)
    if left_out := set(asking) - {answer.user for answer in answers}:
        say(f"{len(left_out):,} of the users have reviewed every item, such as {min(left_out)!r}.")
    whom = f"'{asking[0]}'" if len(set(asking)) == 1 else "each user"
    table = answers_table(f"What {predictor.name} recommends to {whom}", answers)
    query.deliver(answers, list(map(asdict, answers)), table)
