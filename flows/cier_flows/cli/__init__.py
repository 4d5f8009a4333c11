"""The `cier` command. Each function makes its own slow imports, so that help is instant."""

import sys
from collections.abc import Sequence
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from cier import __version__
from cier.errors import UserError
from cier.files import explaining_full_disk
from cier.processes.collector import collect_seldom
from cier_flows.cli import data, housekeeping, judging, machine, querying, training
from cier_flows.home import home, switch_off_telemetry

app = App(
    "cier",
    "Train and judge recommenders that predict a rating and explain it.",
    version=f"cier {__version__}",
    default_parameter=Parameter(
        negative=(), json_list=False, json_dict=False, allow_repeating=True
    ),
    help_format="plaintext",
    parse_mode="strict",
)
_COMMANDS: list[Any] = [
    *(data.prepare, data.export, data.validate),
    *(training.benchmark, training.ablate, training.grid, training.sentiment_cf, training.report),
    *(querying.explain, querying.recommend, housekeeping.retrain, housekeeping.name, judging.score),
    *(housekeeping.runs, housekeeping.models, housekeeping.clean, machine.doctor, machine.up),
]
for place, function in enumerate(_COMMANDS):
    app.command(function, sort_key=place)
_annotate = app.command(App("annotate", "Have people label coherence."))
_annotate.command(judging.export_sheets, name="export")
_annotate.command(judging.import_sheets, name="import")


def main(arguments: Sequence[str] | None = None) -> int:
    switch_off_telemetry()
    collect_seldom()
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        command, given, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        with explaining_full_disk(home()):
            command(*given.args, **given.kwargs)
    except CycloptsError as error:
        print(f"cier: {error}\nFor the options, add --help.", file=sys.stderr)
        return 2
    except (UserError, PermissionError) as error:
        print(f"cier: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cier: interrupted", file=sys.stderr)
        return 130
    return 2 if words in ([], ["annotate"]) else 0  # it printed the help
