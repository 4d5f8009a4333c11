import polars as pl

from cier.report.coherence_tables import coherence_tables
from cier.report.results import LLM_LABELS
from tests.reports import result, tables

ROWS = pl.DataFrame(
    {
        "predicted_rating": [1.2, 1.4, 4.5, 4.5, 4.8],
        "explanation": ["awful", "superb", "superb", "superb", "dull"],
        "stars": [1, 5, 5, 5, 2],
        "expected_stars": [1.2, 4.8, 4.8, 4.8, 2.0],
        "llm": [1, 0, 1, 1, None],
        "llm_answer": ["yes", "no", "yes", "yes", "refusal"],
        "llm_model": "judge",
        "llm_input_tokens": 10,
        "llm_output_tokens": 1,
        "annotator:ann": [1, 0, 1, 1, 0],
        "annotator:bo": [1, 0, 1, 1, 1],
    }
)


def rows(name):
    [table] = [t for t in coherence_tables("t", {"m": ROWS}, True) if t.name.endswith(name)]
    return [[cell.text for cell in row] for row in table.cells()]


def test_the_breakdown_deals_chance_from_all_of_the_models_rows():
    assert rows("by-rating") == [
        ["m", "1", "2", "3.00", "50.00", "40.00", "10.00"],
        ["m", "5", "3", "3.87", "66.67", "60.00", "6.67"],
    ]


def test_the_least_coherent_come_first():
    assert rows("least") == [["m", "1.40", "5", "superb"], ["m", "4.80", "2", "dull"]]


def test_an_unjudged_row_is_shown_and_is_no_verdict():
    assert rows("llm") == [["m", "judge", "75.0 (30.1, 95.4)", "4", "1", "0", "0", "55"]]


def test_agreement_counts_each_question_once():
    assert rows("human")[0][1].startswith("70.0")
    assert rows("agreement") == [
        ["ann", "bo", "4", "75.0", "0.50"],
        ["Sentiment rule", "ann", "4", "100.0", "1.00"],
        ["Sentiment rule", "bo", "4", "75.0", "0.50"],
        ["LLM judge", "ann", "3", "100.0", "1.00"],
        ["LLM judge", "bo", "3", "100.0", "1.00"],
    ]


def test_table_5_never_mixes_llm_judges_nor_keeps_an_old_figure(tmp_path):
    def judged(model, judge, label, rows=150):
        own = result(tmp_path, model, figures={"coherence_bert": 80, "coherence_llm": 12})
        labels = ROWS.select("^llm.*$")[[0] * rows]
        labels = labels.with_columns(llm_model=pl.lit(judge), llm=pl.lit(label, pl.Float64))
        labels = pl.concat([labels, labels.clear(150 - rows)])
        labels.write_parquet(own.folder / LLM_LABELS)
        return own.with_labels()

    assert "coherence_llm" not in judged("nrt", "a", None).metrics
    for judges, rows, shown in (("aa", 150, True), ("ab", 150, False), ("aa", 10, False)):
        found = tables([judged("nrt", judges[0], 1), judged("cier", judges[1], 0, rows)])
        assert ("LLM judge ↑" in found["5-coherence"].header) == shown
        assert [row[1] for row in found["5-coherence-llm"].rows] == list(judges)
