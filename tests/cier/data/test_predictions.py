import csv

import polars as pl
import pytest
import xlsxwriter
from hypothesis import assume, given
from hypothesis import strategies as st

from cier.data.predictions import read_predictions
from cier.errors import UserError
from cier.scoring import score

HEADER = ["rating", "predicted_rating", "reference", "explanation"]
ROWS = [(5.0, 4.5, "good, cheap", 'a 12" rating'), (1.0, 2.25, "NA", "")]
CLEAN = ",".join(HEADER) + '\n5,4.5,"good, cheap","a 12"" rating"\n1,2.25,NA,\n'


@pytest.fixture
def read(tmp_path):
    def read(text, name="predictions.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_predictions(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CLEAN),
        ("a.txt", CLEAN),
        ("a.txt", CLEAN.encode("utf-16")),
        ("a.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", "My results, by rating\n\n" + CLEAN.replace("\n", "\n,,,\n\n")),
        (
            "a.csv",
            CLEAN.replace(",".join(HEADER), "Rating, Predicted Rating ,REFERENCE,Explanation"),
        ),
        ("a.csv", ";".join(HEADER) + '\n5;4,5;good, cheap;"a 12"" rating"\n1;2,25;NA;\n'),
        ("a.tsv", "\t".join(HEADER) + '\n5\t4.5\tgood, cheap\ta 12" rating\n1\t2.25\tNA\t\n'),
        ("a.tsv", "\t".join(HEADER) + '\n5\t4.5\tgood, cheap\t"a 12"" rating"\n1\t2.25\tNA\t\n'),
        (
            "a.jsonl",
            '{"rating": 5, "predicted_rating": 4.5, "reference": "good, cheap", "x": [],'
            ' "explanation": "a 12\\" rating"}\n\n'
            '{"reference": "NA", "rating": "1", "predicted_rating": 2.25, "explanation": null}',
        ),
    ],
)
def test_a_table_as_people_save_it(read, name, text):
    predictions = read(text, name)
    assert predictions.table.rows() == ROWS
    assert not predictions.tokenised


@given(
    st.lists(st.text("ab \",;\t\n|'é", max_size=8), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_text_survives_a_csv_writer(tmp_path, texts, separator, quoting):
    # Text that holds both could pass for whole rows of an unquoted file.
    assume(not (separator == "\t" and any("\t" in text and "\n" in text for text in texts)))
    texts = ["first", *texts]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([("explanation", "rating"), *((text, 3) for text in texts)])
    table = read_predictions(tmp_path / "a.csv").table
    assert table["explanation"].to_list() == [text.strip() for text in texts]


def test_parquet(tmp_path):
    pl.DataFrame(ROWS, HEADER, orient="row").write_parquet(tmp_path / "run [1].parquet")
    assert read_predictions(tmp_path / "run [1].parquet").table.rows() == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "none of the columns"),
        ("a.csv", "stars,guess\n1,2\n", "It has: stars, guess"),
        ("a.csv", "rating,predicted_rating\n", "no rows"),
        ("a.csv", "rating,reference\n1,a\n", "nothing to score"),
        ("a.csv", "rating,Rating,explanation\n1,2,a\n", "more than one column named rating"),
        ("a.csv", CLEAN + "3,,a,b\n", "line 4: predicted_rating must be a number, but is empty"),
        ("a.csv", CLEAN + "3,nan,a,b\n", "line 4: predicted_rating must be a number"),
        ("a.csv", CLEAN + "9,3,a,b\n", "line 4: rating must be from 1 to 5, but is '9'"),
        ("a.csv", CLEAN + "3,3,,b\n", "line 4: reference must be given"),
        ("a.csv", CLEAN + "3,3,a,b,c\n", "line 4: the header has 4 fields and this row 5"),
        ("a.csv", CLEAN + '3,3,a,"b\n3,3,a,b\n', "line 4: unexpected end of data"),
        ("a.csv", CLEAN.replace("NA", "né").encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"explanation": "a"}\n[1]', "line 2: each line must be one JSON object"),
        ("a.jsonl", '{"explanation": ["a"]}', "line 1: explanation must be text"),
        ("a.parquet", CLEAN, "not a Parquet table"),
        ("a.txt", "\n", "is empty"),
        ("a.txt", "a\nb\n\n\n" * 3, "Either the second line is context words"),
        ("a.txt", "a\nb\nc\nd\n", "line 1: this record has 4 lines"),
        ("a.txt", "a\nb\nc\n\na\nb\n\na\nb\nc\n\n", "line 5: this record has 2 lines"),
        (
            "a.txt",
            "a 5.0\nb\nc 4.5\n\na 5.0\nb\nc\n\n",
            "line 5: predicted_rating must be a number",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(text, name)


def test_a_metric_that_does_not_apply_is_absent(read):
    assert set(score(read("rating,predicted_rating,explanation\n5,4,\n"))) == {"rmse", "mae"}
    of_outputs = {"usr", "distinct1", "distinct2", "commonest_sentence"}
    assert set(score(read("rating,predicted_rating,explanation\n5,,hi\n"))) == of_outputs
    of_features = {"fmr", "fmr_chance", "fmr_lift", "fcr", "div"}
    assert set(score(read("feature,explanation\na,b\nc,d\n"))) == of_outputs | of_features


def test_a_table_is_normalised_and_a_generated_txt_only_split(read):
    assert score(read("reference,explanation\nit's good.,it 's good .\n"))["rouge1"] == 100
    assert score(read("it's good.\nit 's good .\n\n", "generated.txt"))["rouge1"] == 0


sentence = st.lists(st.sampled_from(["good", "size", "5", "rating", ","]), max_size=4)


@given(
    st.lists(st.tuples(sentence.filter(bool), sentence), max_size=6),
    st.sampled_from(["plain", "context", "ratings"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_layout_of_generated_txt(read, records, layout, newline):
    # Some sentences must end in a word, or nothing could tell them from ratings.
    wordy = [(["the", "fit"], ["good", "fit"])] * (len(records) + 1)
    pairs = [(" ".join(reference), " ".join(output)) for reference, output in records + wordy]
    template = {
        "plain": "{}\n{}\n\n",
        "context": "{}\n<eos> the a\n{}\n\n",
        "ratings": "{} 4.0\n<eos> the a\n{} 3.25\n\n",
    }[layout]
    text = "".join(template.format(*pair) for pair in pairs).replace("\n", newline)
    table = read(text, "generated.txt").table
    assert table.rows() == [pair + ((4.0, 3.25) if layout == "ratings" else ()) for pair in pairs]


def test_a_model_that_wrote_nothing_scores_zero(read):
    assert score(read('{"reference": "a", "explanation": ""}', "a.jsonl"))["bleu1"] == 0
    assert score(read("a\n\n\nb\n\n\n", "generated.txt"))["bleu1"] == 0


@pytest.mark.parametrize(
    ("name", "text", "explanations"),
    [
        ("a.tsv", 'reference\texplanation\na\t"great\nb\tis 12"\n', ['"great', 'is 12"']),
        ("a.jsonl", '{"explanation": NaN}\n{"explanation": "a"}', ["", "a"]),
        ("a.csv", 'explanation\n"a\nrating,feature,b"\n', ["a\nrating,feature,b"]),
        ("a.csv", 'explanation\n""\n\na\n', ["", "a"]),
    ],
)
def test_stray_quotes_and_gaps_lose_no_row(read, name, text, explanations):
    assert read(text, name).table["explanation"].to_list() == explanations


def test_a_workbook_reads_as_its_csv_does(tmp_path):
    rows = [["Rating", "Predicted rating", "Explanation"], [5, 4.123456, 'a "b", c'], [1, 2, "42"]]

    def save(*sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            book.add_worksheet("blank")
            for name in sheets:
                page = book.add_worksheet(name)
                for number, row in enumerate(rows, start=1):
                    page.write_row(number, 0, row)
        return tmp_path / "a.xlsx"

    assert read_predictions(save("one")).table.rows() == [tuple(row) for row in rows[1:]]
    with pytest.raises(UserError, match="on the sheets one, two"):
        read_predictions(save("one", "two"))
    with pytest.raises(UserError, match="none of the columns"):
        read_predictions(save())
    (tmp_path / "a.xlsx").write_text("rating\n5\n")
    with pytest.raises(UserError, match="not a workbook"):
        read_predictions(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "tokens",
    [
        "['a', 'b']",
        "['a' 'b']",
        '["a", "b"]',
        "[3, 17]",
        "tensor([3, 17])",
        "[np.str_('a')]",
        "['a'\n 'b']",
        "b'a b'",
    ],
)
def test_lists_of_tokens_are_not_scored_as_words(read, tokens):
    table = pl.DataFrame({"reference": ["a b"] * 3, "explanation": [tokens, "", tokens]})
    with pytest.raises(UserError, match="line 2: explanation must be text, not a list of tokens"):
        read(table.write_csv())
    assert len(read("reference,explanation\na,[5]\nb,fine\n").table) == 2


def test_outputs_take_the_references_case_and_final_stop(read):
    header = "reference,feature,explanation\n"
    plain = score(read(header + "rooms were clean,rooms,rooms were very clean\n"))
    assert score(read(header + "rooms were clean,rooms,Rooms were VERY clean!\n")) == plain
    assert plain["bleu1"] == 75
    same = score(read(header + "a bed,bed,a bed\n" * 30 + "a TV!,TV,a TV!\n"))
    assert (same["bleu1"], same["fmr"], same["fcr"]) == (100, 100, 100)
    assert score(read(header + "Rooms were clean.,Rooms,rooms were clean\n"))["rouge1"] == 50


def test_parquets_numbers_keep_every_bit(tmp_path):
    table = pl.DataFrame({"rating": [5, 1], "predicted_rating": [0.1 + 0.2, 1e-300]})
    table.write_parquet(tmp_path / "a.parquet")
    assert read_predictions(tmp_path / "a.parquet").table.rows() == table.rows()
