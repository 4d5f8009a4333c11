"""The `cier` command's arguments. The work, and its slow imports, are in `flows.commands`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from cier import __version__
from cier.errors import UserError


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    try:
        from flows import commands

        getattr(commands, options.pop("command"))(**options)
    except (UserError, PermissionError) as error:
        print(f"cier: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cier: interrupted", file=sys.stderr)
        return 130
    return 0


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

    for name, summary, models in (
        ("benchmark", "train, infer, score and report", "every model, without the variants"),
        ("ablate", "benchmark CIER beside its ablations", "ablations"),
    ):
        added = command(name, summary)
        names = f"names, 'ablations' or 'all'; default: {models}"
        added.add_argument("--models", type=_names, default=[], metavar="A,B", help=names)
        _add_training_arguments(added, splits="all, or the first with smoke")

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

    add = command("report", "rebuild the tables and plots from finished runs").add_argument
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

    add = command("score", "score predictions made by anything").add_argument
    add("file", type=Path, metavar="FILE", help="Parquet, CSV, JSON Lines or a generated.txt")
    add("--coherence", action="store_true", help="also run the sentiment judge")

    summary = "run the Prefect server, a worker and the MLflow UI until Ctrl-C"
    add = command("up", summary, json=False).add_argument
    add("--prefect-port", type=int, metavar="PORT", help="default: 4200, or any if that is taken")
    add("--mlflow-port", type=int, metavar="PORT", help="default: 5000, or any if that is taken")
    return parser


def _add_training_arguments(command: argparse.ArgumentParser, splits: str) -> None:
    add = command.add_argument
    add("datasets", nargs="*", metavar="DATASET", help="default: the built-in synthetic sample")
    add("--splits", type=_numbers, default=[], metavar="1,2", help=f"default: {splits}")
    add(
        "--preset",
        type=str.lower,
        choices=["auto", "smoke", "small", "paper"],
        default="auto",
        help="default: auto, which is paper where a GPU can hold it and small otherwise",
    )
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--set",
        dest="overrides",
        type=_setting,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace one of the preset's settings, such as epochs=2; may be repeated",
    )


def _names(text: str) -> list[str]:
    if names := re.findall(r"[^,\s]+", text):
        return names
    raise argparse.ArgumentTypeError("give at least one value")


def _numbers(text: str) -> list[int]:
    try:
        return [int(name) for name in _names(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of numbers such as 1,2") from None


def _setting(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE, such as epochs=2")
    return key, value
