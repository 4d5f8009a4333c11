"""The `cier` command's arguments. The work, and its slow imports, are in `flows.commands`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from cier import __version__
from cier.errors import UserError
from cier.querying.answer import DEFAULT_TOP
from cier.sentiment import DEFAULT_FILLER, ROWS
from deployments.collector import collect_seldom


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(
        _parser().parse_args(_attached(sys.argv[1:] if arguments is None else arguments))
    )
    name = "_".join(options.pop(key) for key in ("command", "step") if key in options).replace(
        "-", "_"
    )
    if llm := {key[4:]: options.pop(key) for key in list(options) if key.startswith("llm_")}:
        options["llm"] = {key: value for key, value in llm.items() if value is not None}
    collect_seldom()
    try:
        from cier.files import explaining_full_disk
        from deployments.home import home_path
        from flows import commands

        with explaining_full_disk(home_path()):
            getattr(commands, name)(**options)
    except (UserError, PermissionError) as error:
        print(f"cier: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cier: interrupted", file=sys.stderr)
        return 130
    return 0


def _attached(arguments: Sequence[str]) -> list[str]:
    """Yelp's IDs and some scales start with a dash, which argparse would take for an option."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-1:] in (["--user"], ["--item"], ["--scale"]) and not re.fullmatch(
            "--[a-z]+(=.*)?", argument
        ):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cier",
        description="Train and judge recommenders that predict a rating and explain it.",
    )
    parser.add_argument("--version", action="version", version=f"cier {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, json: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if json:
            added.add_argument(
                "--json", dest="as_json", action="store_true", help="print JSON only"
            )
        return added

    _add_prepare_arguments(command("prepare", "make a dataset from a file of reviews"))

    add = command("export", "write a dataset in the published layout", json=False).add_argument
    add("dataset", metavar="DATASET")
    add("--out", type=Path, required=True, metavar="DIR")

    for name, summary, models in (
        ("benchmark", "train, infer, score and report", "every model, and cier-m"),
        ("ablate", "benchmark CIER beside its ablations", "ablations"),
    ):
        added = command(name, summary)
        names = f"names, 'ablations' or 'all'; default: {models}"
        added.add_argument("--models", type=_names, default=[], metavar="A,B", help=names)
        _add_training_arguments(added, splits="all, or the first with smoke")
        _add_llm_arguments(added)

    added = command("explain", "predict a user's rating of an item, and explain it")
    add = added.add_argument
    add("--user", metavar="U")
    add("--item", metavar="I")
    add("--pairs", type=Path, metavar="FILE", help="instead, a table with user and item columns")
    add("--rating", type=float, metavar="R", help="what it would say at this rating, from 1 to 5")
    _add_query_arguments(added)

    added = command("recommend", "give a user's best unseen items, each explained")
    add = added.add_mutually_exclusive_group(required=True).add_argument
    add("--user", metavar="U")
    add("--users", type=Path, metavar="FILE", help="for each user in a table's user column")
    add("--pairs", type=Path, metavar="FILE", help="rank only the items listed for each user")
    add = added.add_argument
    add("--top", type=_count, default=DEFAULT_TOP, metavar="K", help=f"default: {DEFAULT_TOP}")
    add("--dataset", metavar="DIR", help="whose pairs count as seen; default: the model's own")
    _add_query_arguments(added)

    added = command("grid", "choose a model's settings on validation rows, and test the choice")
    add = added.add_argument
    add("--model", default="cier", metavar="NAME", help="default: cier")
    add(
        "--try",
        dest="values",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="a setting's values; may be repeated; default: the paper's lambda and gamma",
    )
    add("--metric", default="", metavar="KEY", help="what chooses; default: rougeL, or else rmse")
    _add_training_arguments(added, splits="1")

    added = command("sentiment-cf", "fill hidden ratings in from text, train ALS, and rank")
    _add_source_arguments(added)
    add = added.add_argument
    add("--models", type=_names, default=[], metavar="A,B", help=f"default: {', '.join(ROWS)}")
    add("--published", action="store_true", help="also score on training rows, as the paper did")
    add("--seed", type=int, default=0, metavar="N", help="the first of the seeds; default: 0")
    add("--fresh", action="store_true", help="also rerun finished jobs")
    _add_preset_arguments(added)

    added = command("report", "rebuild the tables and plots from finished runs")
    _add_llm_arguments(added)
    add = added.add_argument
    add("runs", nargs="*", metavar="RUN", help="MLflow run ids; default: the latest benchmark")
    add(
        "--add",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="a row from anyone's predictions for one split; may be repeated",
    )

    add = command("validate", "run the data checks that gate training").add_argument
    add("dataset", nargs="?", metavar="DATASET", help="default: the built-in synthetic sample")

    added = command("score", "score predictions made by anything")
    _add_llm_arguments(added)
    add = added.add_argument
    add("file", type=Path, metavar="FILE", help="Parquet, CSV, JSON Lines or a generated.txt")
    add("--coherence", action="store_true", help="also run the local judges")
    add(
        "--no-calibrated",
        dest="calibrated",
        action="store_false",
        help="of those, only the paper's",
    )
    add("--html", type=Path, metavar="FILE", help="also write a page, with the coherence plot")

    _add_annotate_steps(command("annotate", "have people label coherence", json=False))

    command("doctor", "check the device, DeepSpeed, model access and free disk")

    summary = "run the Prefect server, a worker and the MLflow UI until Ctrl-C"
    add = command("up", summary, json=False).add_argument
    add("--prefect-port", type=int, metavar="PORT", help="default: 4200, or any if that is taken")
    add("--mlflow-port", type=int, metavar="PORT", help="default: 5000, or any if that is taken")
    return parser


def _add_prepare_arguments(command: argparse.ArgumentParser) -> None:
    _add_source_arguments(command)
    add = command.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the dataset's folder")
    add(
        "--split",
        type=str.lower,
        choices=["random", "time"],
        default="random",
        help="default: five random splits",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the random splits; default: 0")
    add("--overwrite", action="store_true", help="replace a dataset that is already there")
    add(
        "--fill-ratings",
        nargs="?",
        const=DEFAULT_FILLER,
        metavar="CLASSIFIER",
        help=f"rate unrated reviews from their text, for training only; default: {DEFAULT_FILLER}",
    )
    _add_preset_arguments(command)


def _add_source_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("source", metavar="SOURCE", help="a file or URL of reviews, compressed or not")
    add(
        "--columns",
        type=_columns,
        metavar="user=A,item=B,rating=C,text=D",
        help="the file's names for columns that are not recognised",
    )
    add("--scale", type=_scale, metavar="LOW,HIGH", help="the worst and best rating; default: 1,5")
    add("--encoding", metavar="NAME", help="of text that is not UTF-8 or UTF-16, such as cp1252")
    add("--min-core", type=_count, metavar="N", help="keep users and items with at least N records")


def _add_query_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    summary = "an MLflow run id or a saved model's folder; default: the latest benchmark"
    add("run", nargs="?", metavar="RUN", help=summary)
    add("--model", metavar="NAME", help="which of a benchmark's models; default: cier")
    add("--out", type=Path, metavar="FILE", help="write the answers as .csv, .jsonl or .parquet")


def _add_training_arguments(command: argparse.ArgumentParser, splits: str) -> None:
    add = command.add_argument
    add("datasets", nargs="*", metavar="DATASET", help="default: the built-in synthetic sample")
    add("--splits", type=_numbers, default=[], metavar="1,2", help=f"default: {splits}")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--fresh", action="store_true", help="also rerun finished jobs")
    add("--dask", default="", metavar="ADDRESS", help="run the jobs on this scheduler's workers")
    _add_preset_arguments(command)


def _add_preset_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--preset",
        type=str.lower,
        choices=["auto", "smoke", "small", "paper"],
        default="auto",
        help="default: auto, which is paper where a GPU can hold it and small otherwise",
    )
    add(
        "--set",
        dest="overrides",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace one of the preset's settings, such as epochs=2; may be repeated",
    )


def _add_llm_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("LLM judge").add_argument
    summary = "send explanations to a language model, which may cost money"
    add("--llm-judge", dest="llm_enabled", action="store_true", default=None, help=summary)
    add("--llm-model", metavar="NAME", help="default: gpt-4o")
    add("--llm-url", metavar="URL", help="a compatible server's base URL; default: OpenAI")
    add("--llm-rows", type=int, metavar="N", help="for each model and dataset; default: 500")
    add("--llm-concurrency", type=int, metavar="N", help="default: 8")
    summary = "for a reasoning model: set no temperature and no limit on the reply"
    add("--llm-reasoning", action="store_true", default=None, help=summary)


def _add_annotate_steps(command: argparse.ArgumentParser) -> None:
    steps = command.add_subparsers(dest="step", required=True, metavar="STEP")
    add = steps.add_parser(
        "export", help="write a shuffled, blind sheet for each person"
    ).add_argument
    add("runs", nargs="*", metavar="RUN", help="MLflow run ids; default: the latest benchmark")
    add("--out", type=Path, default=Path("sheets"), metavar="DIR", help="default: sheets")
    add("--annotators", type=_names, default=[], metavar="A,B", help="names; default: two new")
    add(
        "--models",
        type=_names,
        default=[],
        metavar="A,B",
        help="default: all that rate and explain",
    )
    add("--rows", type=_count, default=100, metavar="N", help="for each model; default: 100")

    add = steps.add_parser("import", help="read the sheets back, and report agreement").add_argument
    add("sheets", nargs="+", type=Path, metavar="SHEET", help="CSV, workbooks, or their folder")
    add("--json", dest="as_json", action="store_true", help="print JSON only")


def _count(text: str) -> int:
    if text.strip().isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")


def _names(text: str) -> list[str]:
    if names := re.findall(r"[^,\s]+", text):
        return names
    raise argparse.ArgumentTypeError("give at least one value")


def _numbers(text: str) -> list[int]:
    try:
        return [int(name) for name in _names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers such as 1,2") from None


def _columns(text: str) -> dict[str, str]:
    # A column's own name may hold a comma.
    given = [part.partition("=") for part in re.split(r"[,;](?=\s*\w+\s*=)", text.rstrip(","))]
    if not all(equals for _, equals, _ in given):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as user=Guest,item=Hotel")
    return {name.strip().lower(): column.strip() for name, _, column in given}


def _scale(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, re.split(r",|(?<=\d)-|\.\.|:", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not two numbers such as 0,10") from None
    return low, high


def _setting(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE, such as epochs=2")
    return key, value
