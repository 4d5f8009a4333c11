"""The command, Python and the page, on the dataset and at Yelp's size.

The model is `biases`, so that what is timed is all but a model's own work.
"""

import os

from tests.benchmarks.scale import many_rows
from tests.benchmarks.timing import command, timed


def interfaces(options):
    records = options.dataset.records.drop("text", strict=False)
    for rows in (records, many_rows(options)):
        print(f"{len(rows):,} rows", flush=True)
        folder = options.scratch / str(len(rows))
        folder.mkdir()
        rows.write_csv(folder / "reviews.csv")
        rows["item", "rating"].head(20).write_csv(folder / "ratings.csv")
        rows[["user"]].unique(maintain_order=True).head(400).write_csv(folder / "users.csv")
        user, item = rows["user", "item"].row(0)
        for words in (
            "prepare reviews.csv --out data",
            "benchmark data --models biases --splits 1",
            "report",
            "runs",
            f"explain --model biases --user={user} --item={item}",
            f"recommend --model biases --user={user}",
            "recommend --model biases --ratings ratings.csv",
            "recommend --model biases --users users.csv --out lists.csv",
            "retrain --model biases --name shop",
            "clean",
        ):
            print(f"  cier {words}: {command(*words.split(), cwd=folder)[1]:.1f} s", flush=True)
        options.apart(_in_python, folder, user, item)


def _in_python(options, folder, user, item):
    os.environ["CIER_HOME"] = str(folder / ".cier")
    import cier
    from cier_flows.page import sources

    def show(label, work, *arguments):
        output, seconds = timed(work, *arguments)
        print(f"  {label}: {seconds:.2f} s", flush=True)
        return output

    runs = show("page, the runs", sources.runs)
    [jobs] = list(runs.values())[-1].jobs_by_dataset.values()
    job = jobs["biases"]
    model = show("cier.load", cier.load, job.folder)
    show("explain", model.explain, user, item)
    show("recommend", model.recommend, user)
    show("recommend, a new user", lambda: model.recommend(ratings={item: 5}))
    show("page, a model and a history", sources.history, job, user)
    show("page, a list", sources.recommended, job.run_id, user)
    tested = tuple(each.run_id for each in jobs.values())
    table = show("page, the test predictions", sources.predictions, tested)
    show("page, a search", sources.filtered, table, "sweet", 1, 5)
