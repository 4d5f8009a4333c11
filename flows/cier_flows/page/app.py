"""The page: pick a run and a user, and see what its models say.

Streamlit reads labels and messages as Markdown. So whatever comes from a dataset or a model goes
only into `st.text`, a list's options, or `st.dataframe`, which show it as it is.
"""

import os
import secrets
from collections.abc import Sequence
from threading import Lock

import polars as pl
import streamlit as st

from cier.errors import UserError
from cier.models import FLOORS
from cier.querying.answer import Answer
from cier.querying.choice import suggested_job
from cier.report.results import Result
from cier_flows.addresses import PAGE_KEY
from cier_flows.listing import SHORT_ID
from cier_flows.page import sources

_VIEWS = ("Recommendations", "Side by side", "Test predictions")
_USERS_TO_CHOOSE_FROM = 5_000
# Sessions share the loaded models, and a tokenizer serves one thread at a time.
_asking = Lock()


def show_page() -> None:
    st.set_page_config("cier", layout="wide")
    given = st.query_params.get("key", "")
    if not secrets.compare_digest(given.encode(), os.environ[PAGE_KEY].encode()):
        st.error("Open the address that `cier up` printed, with its key.")
        return
    try:
        with _asking:
            _show_run()
    except UserError as error:
        st.text(str(error))


def _show_run() -> None:
    if not (runs := sources.runs()):
        st.info("There is no trained model yet. Run `cier benchmark`, and load this page again.")
        return
    st.sidebar.header("cier")
    run = runs[st.sidebar.selectbox("Run", runs, format_func=lambda key: runs[key].title)]
    jobs = run.jobs_by_dataset[st.sidebar.selectbox("Dataset", run.jobs_by_dataset)]
    usual = list(jobs).index(suggested_job(list(jobs.values())).model)
    job = jobs[st.sidebar.selectbox("Model", jobs, usual)]
    st.sidebar.text(
        f"Job {job.run_id[:SHORT_ID]}, "
        + ("trained on all rows" if job.is_final else f"split {job.split}")
    )
    model = sources.predictor(job.run_id)
    user = st.sidebar.selectbox(
        "User",
        list(model.catalogue.choices.users)[:_USERS_TO_CHOOSE_FROM],
        accept_new_options=True,
        help="Type any ID that is not listed.",
    )
    view = st.radio("View", _VIEWS, horizontal=True, label_visibility="collapsed")
    # A place for each, so that the last view does not linger while a model writes.
    places = {name: st.empty() for name in _VIEWS}
    with places[view].container():
        if view == "Test predictions":
            _show_predictions(jobs)
        elif view == "Side by side":
            first = [answer.item for answer in sources.recommended(job.run_id, user)]
            _show_models(jobs, job, user, first)
        else:
            left, right = st.columns(2, gap="medium")
            with left:
                st.subheader("Their history")
                _show_table(sources.history(job, user))
            with right, st.spinner("Writing"):
                st.subheader("Recommended")
                _show_recommendations(sources.recommended(job.run_id, user))


def _show_table(rows: pl.DataFrame) -> None:
    """Texts wrap, so that several fit side by side."""
    widths = dict.fromkeys(rows.select(pl.col(pl.String)).columns, 230) | {"User": 70, "Item": 150}
    columns = {name: st.column_config.TextColumn(width=width) for name, width in widths.items()}
    st.dataframe(
        rows, hide_index=True, height=580, row_height=66, column_config=columns, placeholder=""
    )


def _show_recommendations(answers: Sequence[Answer]) -> None:
    for note in dict.fromkeys(filter(None, (answer.note for answer in answers))):
        st.text(note)
    if not answers:
        st.text("This user has reviewed every item.")
    for answer in answers:
        with st.container(border=True, gap="xxsmall"):
            st.text("  ·  ".join(filter(None, [answer.title or answer.item, _stars(answer)])))
            if answer.explanation:
                st.text(f"“{answer.explanation}”")
            if answer.because_titles:
                st.text(f"Because of {' and '.join(answer.because_titles)}")


def _show_models(jobs: dict[str, Result], job: Result, user: str, first: list[str]) -> None:
    catalogue = sources.predictor(job.run_id).catalogue
    items = dict.fromkeys([*first, *catalogue.choices.items])
    left, right = st.columns(2, gap="large")
    item = left.selectbox(
        "Item", items, format_func=lambda each: sources.item_name(each, catalogue.titles)
    )
    writers = [name for name, each in jobs.items() if "usr" in each.figures or each.is_final]
    usual = sorted(writers, key=lambda name: (name != job.model, name in FLOORS))[:3]
    chosen = left.multiselect("Models", writers, usual, max_selections=sources.MOST_LOADED - 1)
    is_forced = right.toggle("Set the rating", help="Otherwise each model explains its own.")
    rating = right.slider("Rating", 1.0, 5.0, 3.0, 0.5, "%.1f", disabled=not is_forced)
    for name, column in zip(chosen, st.columns(max(1, len(chosen)), border=True), strict=False):
        model = sources.predictor(jobs[name].run_id)
        answer = model.explain(user, item, rating if is_forced and model.takes_rating else None)
        column.text("  ·  ".join(filter(None, [name, _stars(answer)])))
        column.text(f"“{answer.explanation}”" if answer.explanation else "")
        if is_forced:
            column.caption(
                f"Written for a rating of {rating:g}."
                if model.takes_rating
                else "It does not write from a rating."
            )


def _show_predictions(jobs: dict[str, Result]) -> None:
    if not (tested := tuple(each.run_id for each in jobs.values() if each.is_tested)):
        st.info("This model trained on every row, so it has no test predictions.")
        return
    left, right = st.columns(2, gap="large")
    words = left.text_input("Rows that hold", placeholder="A user, a title or any words")
    lowest, highest = right.slider("True rating", 1.0, 5.0, (1.0, 5.0), 0.5, "%.1f")
    everything = sources.predictions(tested)
    rows = sources.filtered(everything, words, lowest, highest)
    pages = max(1, -(-len(rows) // sources.PAGE_ROWS))
    page = st.number_input("Page", 1, pages) if pages > 1 else 1
    st.text(f"{len(rows):,} of {len(everything):,} test rows")
    _show_table(rows.slice((page - 1) * sources.PAGE_ROWS, sources.PAGE_ROWS))


def _stars(answer: Answer) -> str:
    return "" if answer.rating is None else f"{answer.rating:.1f} ★"
