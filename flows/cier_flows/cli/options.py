"""The options that several commands take. The others stand in their command's signature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, Token, convert
from cyclopts.validators import Number

from cier.errors import UserError
from cier.settings import Preset, typed

if TYPE_CHECKING:
    from cier.chat.settings import LlmSettings

_SET = "Replace one of the preset's settings, such as epochs=2. May be repeated."
_SEED = "Seeds everything random. A benchmark averages several, such as 0,1,2. Default: 0."
_METRICS = "match, bertscore, or a function of your own as FILE.py:NAME or MODULE:NAME."
_COLUMNS = "The file's names for the user, item, rating and text, where they are not recognised."
_SCALE = "The worst and the best rating. Default: 1,5."


def option(help: str, parse: Callable[..., Any] | None = None, **more: Any) -> Parameter:
    """`parse` takes the text of each use of the option, and raises ValueError to refuse it."""
    if parse is None:
        return Parameter(help=help, **more)

    def parsed(_: type, tokens: Sequence[Token]) -> Any:
        return parse(*(token.value for token in tokens))

    shown: dict[str, Any] = {"accepts_keys": False, "n_tokens": 1, "metavar": "A,B"} | more
    return Parameter(help=help, converter=parsed, **shown)


AnyCase = Parameter(
    converter=lambda kind, t: convert(kind, [t[-1].evolve(value=t[-1].value.lower())])
)
Count = Annotated[int, Parameter(validator=Number(gt=0))]
Json = Annotated[bool, option("Print JSON only.", name="--json")]
Runs = Annotated[str, option("MLflow run ids. Default: the latest benchmark.")]
Source = Annotated[str, option("A file or URL of reviews, compressed or not.")]
Datasets = Annotated[str, option("Dataset folders. Default: the built-in synthetic sample.")]
Metrics = Annotated[list[str] | None, option(_METRICS, typed.separated)]
Splits = Annotated[
    list[int] | None,
    option("Such as 1,2. Default: all; for smoke or a grid, the first.", typed.numbers),
]


@Parameter(name="*")
@dataclass(kw_only=True)
class Settings:
    preset: Annotated[
        Preset, option("auto is the largest that fits a GPU, else small."), AnyCase
    ] = "auto"
    set: Annotated[list[Any] | None, option(_SET, typed.assignments, metavar="KEY=VALUE")] = None
    seed: Annotated[list[int] | None, option(_SEED, typed.numbers)] = None

    @property
    def only_seed(self) -> int:
        first, *others = self.seed or [0]
        if others:
            raise UserError("Give one --seed. Only benchmark and ablate average over several.")
        return first

    @property
    def overrides(self) -> dict[str, Any]:
        return dict(self.set or [])


@dataclass(kw_only=True)
class Training(Settings):
    fresh: Annotated[bool, option("Reuse no earlier result or checkpoint.")] = False
    dask: Annotated[str, option("A scheduler, whose workers run the jobs.", show_default=False)] = (
        ""
    )


@Parameter(name="*")
@dataclass(kw_only=True)
class Reading:
    columns: Annotated[Any, option(_COLUMNS, typed.columns, metavar="user=A,item=B,...")] = None
    scale: Annotated[Any, option(_SCALE, typed.scale, allow_leading_hyphen=True)] = None
    encoding: Annotated[str | None, option("Of text that is not UTF-8, such as cp1252.")] = None
    min_core: Annotated[Count | None, option("Keep users and items with this many rows.")] = None


@Parameter(name="*", group="LLM judge")
@dataclass(kw_only=True)
class Llm:
    llm_judge: Annotated[bool, option("Send explanations to a model, perhaps at a cost.")] = False
    llm_model: Annotated[str | None, option("Default: gpt-4o.")] = None
    llm_url: Annotated[str | None, option("A compatible server's. Default: OpenAI's.")] = None
    llm_rows: Annotated[int | None, option("For each model and dataset. Default: 500.")] = None
    llm_concurrency: Annotated[int | None, option("Default: 8.")] = None
    llm_reasoning: Annotated[bool | None, option("Set no temperature or reply length.")] = None

    def checked(self) -> LlmSettings:
        from cier.chat.settings import LlmSettings

        given = {key.removeprefix("llm_"): value for key, value in vars(self).items()}
        return LlmSettings.from_options(given.pop("judge"), given)
