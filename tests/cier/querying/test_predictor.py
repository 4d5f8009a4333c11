import json
import shutil
from dataclasses import replace

import polars as pl
import pytest

import cier
from cier.data.sample import synthetic_sample
from cier.errors import UserError
from cier.models import model_class
from cier.report.build import build_report, page
from cier_flows.cli import main
from tests.reports import result
from tests.support import inferred, make_job, tiny_config

DATASET = synthetic_sample(records=100, users=12, items=20)
USER, ITEM = DATASET.part(1, "train").row(0)[:2]


@pytest.fixture(scope="module")
def jobs(backbones, tmp_path_factory):
    configs = {name: model_class(name).presets["smoke"] for name in ("biases", "item-sentence")}
    configs["cier"] = tiny_config(backbones["sentencepiece"], epochs=1, inference_batch_size=7)
    jobs = {}
    for name, config in configs.items():
        jobs[name] = make_job(
            tmp_path_factory.mktemp(name), DATASET, config, model=name, max_tokens=4
        )
        jobs[name].train()
    return jobs


@pytest.fixture(scope="module")
def model(jobs):
    return cier.load(jobs["cier"].folder)


def test_answers_are_the_benchmarks_predictions(jobs, model):
    table = pl.read_parquet(inferred(jobs["cier"]))
    answers = model.explain_pairs(table["user"], table["item"])
    assert [answer.explanation for answer in answers] == table["explanation"].to_list()
    for answer, rating in zip(answers, table["predicted_rating"], strict=True):
        assert sum(answer.distribution) == pytest.approx(1)
        mean = sum(stars * share for stars, share in enumerate(answer.distribution, start=1))
        assert (answer.rating, mean) == pytest.approx((rating, rating), abs=1e-4)
    assert any(answer.keyword != answer.explanation for answer in answers)

    asked = [(1, None, 5)[row % 3] for row in range(len(table))]
    forced = model.explain_pairs(table["user"], table["item"], asked)
    for answer, at, row in zip(forced, asked, table.to_dicts(), strict=True):
        assert answer.explanation == row[f"explanation_at_{at}" if at else "explanation"]
        assert (answer.at_rating, answer.rating) == (
            at,
            pytest.approx(row["predicted_rating"], abs=1e-4),
        )


@pytest.mark.parametrize("name", ["cier", "biases"])
def test_recommendations_are_the_best_items_that_the_user_has_in_no_part(jobs, name):
    model = cier.load(jobs[name].folder / "model")
    user = DATASET.part(1, "test")["user"][0]
    unseen = set(DATASET.part(1, "train")["item"]) - set(DATASET.records.filter(user=user)["item"])
    ratings = {item: model.explain(user, item).rating for item in unseen}
    ranked = model.recommend(user, top=100, by="rating")
    assert {answer.item: answer.rating for answer in ranked} == pytest.approx(ratings, abs=1e-4)
    in_order = [ratings[answer.item] for answer in ranked]
    assert in_order == pytest.approx(sorted(in_order, reverse=True), abs=1e-4)
    assert [answer.item for answer in model.recommend(user, 2, by="rating")] == [
        a.item for a in ranked[:2]
    ]


def test_an_unknown_user_or_item_is_answered_and_named(model):
    assert model.explain(USER, ITEM).note is None
    answer = model.explain(USER.upper(), 7)
    assert (answer.known_user, answer.known_item, answer.item) == (False, False, "7")
    assert f"average user. Did you mean '{USER}'? The item '7' is unknown" in answer.note
    assert [answer.known_user for answer in model.recommend("nobody", 2)] == [False, False]


def test_what_a_model_cannot_do_is_refused(jobs, model):
    with pytest.raises(UserError, match="from 1 to 5, not nan"):
        model.explain(USER, ITEM, float("nan"))
    with pytest.raises(UserError, match="is empty"):
        model.recommend("")
    with pytest.raises(UserError, match="does not write from a rating"):
        cier.load(jobs["biases"].folder).explain(USER, ITEM, 3)
    with pytest.raises(UserError, match="predicts no ratings"):
        cier.load(jobs["item-sentence"].folder).recommend(USER, by="rating")


def test_a_model_shared_without_its_pairs_recommends_given_its_dataset(jobs, tmp_path):
    job = jobs["biases"]
    shutil.copytree(job.folder / "model", tmp_path / "old", ignore=lambda *_: ["seen.parquet"])
    with pytest.raises(UserError, match="--dataset"):
        cier.load(tmp_path / "old").recommend(USER)
    expected = cier.load(job.folder).recommend(USER)
    assert cier.load(tmp_path / "old", job.dataset).recommend(USER) == expected


def test_answers_and_reports_show_titles(tmp_path, capsys):
    items = DATASET.records.select("item", title="The <" + pl.col("item") + ">").unique()
    config = model_class("item-sentence").presets["smoke"]
    job = make_job(tmp_path, replace(DATASET, items=items), config, model="item-sentence")
    job.train()
    job.infer()
    shutil.rmtree(job.dataset)
    assert main(["explain", str(job.folder), "--user", USER, "--item", ITEM]) == 0
    assert f"The <{ITEM}>" in capsys.readouterr().out
    assert cier.load(job.folder).explain(USER, "unknown").title is None

    shown = result(tmp_path, "item-sentence", table=pl.read_parquet(job.folder / "inference"))
    shutil.copy(job.folder / "model" / "titles.parquet", shown.folder)
    assert ": The &lt;hotel-" in page(build_report([shown], with_plots=False).sections)


def test_the_commands_answer_a_pair_or_a_file(jobs, model, tmp_path, capsys):
    def command(name, *options):
        assert main([name, str(jobs["cier"].folder / "model"), *map(str, options)]) == 0
        return capsys.readouterr().out

    one = json.loads(command("explain", "--user", USER, "--item", ITEM, "--rating=2", "--json"))
    assert one["explanation"] == model.explain(USER, ITEM, 2).explanation
    assert "'-[red]x' is unknown" in command("explain", "--user", "-[red]x", "--item", ITEM)

    pairs = tmp_path / "pairs.csv"
    pairs.write_text(
        f"Wanted\nUser ID;ASIN;rating;At rating\n{USER};{ITEM};9;\n\n=1+1;{ITEM};9;4,5\n"
    )
    command("explain", "--pairs", pairs, "--out", tmp_path / "a.csv")
    written = pl.read_csv(tmp_path / "a.csv")
    assert written["user", "at_rating", "known_user"].rows() == [
        (USER, None, True),
        ("'=1+1", 4.5, False),
    ]
    assert written["p5"][0] == pytest.approx(one["distribution"][4], abs=1e-4)
    assert main(["explain", "x/", "--pairs", str(pairs), "--out", str(pairs)]) == 1
    assert "already exists" in capsys.readouterr().err

    each = json.loads(command("recommend", "--users", pairs, "--top=2", "--json"))
    assert [answer["user"] for answer in each] == [USER, USER, "=1+1", "=1+1"]
    listed = json.loads(command("recommend", "--pairs", pairs, "--json"))
    assert [answer["item"] for answer in listed] == [ITEM, ITEM]
