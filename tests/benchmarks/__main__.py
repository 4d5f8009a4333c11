"""Every speed figure in docs/speed.md, each beside its baseline in the same run."""

import argparse
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from cier.data.sample import SAMPLE_NAME
from cier.data.sources import load_dataset, name_sources
from cier.training.runtime import Runtime
from tests.benchmarks.options import Options
from tests.benchmarks.random_backbone import write_backbone
from tests.support import SMOLLM2

_OF_CIER = ("training", "memory", "inference", "ranking", "id_tables")
# Each with its module, which is imported only if it runs: some need Spark or MLflow.
BENCHMARKS = {
    "benchmark": "commands",
    **dict.fromkeys(_OF_CIER, "cier_model"),
    "baselines": "baselines",
    "scoring": "scoring",
    "judge": "scoring",
    "querying": "commands",
    "preparing": "preparing",
    "als": "als",
    "history": "scale",
    "lists": "scale",
    "interfaces": "interfaces",
    "hours": "hours",
    "whole": "whole_run",
}
_NEED_TRAINED_MODELS = {"inference", "ranking", "baselines", "judge", "querying"}


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"of {' '.join(BENCHMARKS)}; default: all but whole",
    )
    add("--dataset", dest="source", default=SAMPLE_NAME)
    add("--trained", type=Path, help="a CIER_HOME with every model trained on its split 1")
    add("--outputs", type=Path, help="predictions for the judge")
    add("--reviews", help="full reviews, for extraction")
    add("--ratings", help="ratings, for ALS; this needs Java")
    add("--backbone", default=SMOLLM2, help="for training")
    add("--shape", choices=["7b"], help="CIER alone, with random weights and no network")
    add("--layers", type=int, default=32, help="of that shape")
    add("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    add("--batch-size", type=int, default=64)
    add("--batches", type=int, default=4)
    add("--yelp-scales", type=int, nargs="+", default=[1, 10], help="10 needs 20 GB")
    options = parser.parse_args(namespace=Options())
    names = options.names or [
        *(_OF_CIER if options.shape else (n for n in BENCHMARKS if n != "whole"))
    ]
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {min(unknown)}")
    if "whole" in names and not options.shape:
        parser.error("whole needs --shape")
    [options.source] = name_sources([options.source]).values()
    options.dataset = load_dataset(options.source)
    options.runtime = Runtime(precision=options.precision).resolved()
    print(
        f"{options.dataset.name}, {options.runtime.device}, {options.runtime.precision}", flush=True
    )

    needy = _NEED_TRAINED_MODELS - ({"judge"} if options.outputs else set())
    with TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        if options.shape:
            write_backbone(options.scratch, options.dataset, options.layers)
            options.backbone = scratch
        elif not options.trained and needy.intersection(names):
            names = dict.fromkeys(["benchmark", *names])
        options.trained = (options.trained or options.scratch / ".cier").resolve()
        for name in names:
            options.apart(resolve_name(f"tests.benchmarks.{BENCHMARKS[name]}:{name}"))


if __name__ == "__main__":
    main()
