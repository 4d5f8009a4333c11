"""What a model says of one pair."""

from dataclasses import dataclass

DEFAULT_TOP = 10


@dataclass(frozen=True)
class Answer:
    """None stands for what the model does not give."""

    user: str
    item: str
    rating: float | None  # predicted, whatever rating was explained
    distribution: list[float] | None  # over the ratings 1 to 5
    keyword: str | None
    explanation: str | None
    at_rating: float | None  # the rating that was explained, if not the predicted one
    known_user: bool
    known_item: bool
    note: str | None
    title: str | None = None  # of the item
    # Of a recommendation: the user's own items that led to it most, and their titles or else IDs.
    because: list[str] | None = None
    because_titles: list[str] | None = None
    model: str | None = None
    run: str | None = None  # the MLflow id of the job whose model it is
