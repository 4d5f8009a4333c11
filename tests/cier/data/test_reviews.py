import bz2
import csv
import gzip
import http.server
import io
import json
import lzma
import pickle
import threading
import zipfile
from datetime import UTC, date, datetime
from functools import partial
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pytest
import xlsxwriter
from hypothesis import example, given
from hypothesis import strategies as st

from cier import files
from cier.data.fetch import public_name
from cier.data.reviews import read_reviews
from cier.data.sample import synthetic_sample
from cier.data.times import kept_times, parse_times
from cier.errors import UserError
from tests.support import write_published

ROWS = [("007", "1e5", 5.0, 'A 12" café, wow'), ("NA", "0123", 2.5, "Bad; very")]
OURS = ["user", "item", "rating", "text"]


def separated(header=OURS, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def lines(keys, **more):
    return "\n".join(json.dumps(more | dict(zip(keys, row, strict=True))) for row in ROWS)


def unquoted(header):
    return "".join("\t".join(map(str, row)) + "\n" for row in [header, *ROWS])


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text)  # with no time in it
    return content.getvalue()


CLEAN = separated()
FRAME = pl.DataFrame(ROWS, OURS, orient="row")


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_reviews(str(tmp_path / name), **options)

    return read


def rows_of(reviews):
    return reviews.table["user", "item", "stars", "text"].rows()


FILES = {
    "amazon2014.json": lines(["reviewerID", "asin", "overall", "reviewText"], helpful=[0, 1]),
    "amazon2023.jsonl": lines(["user_id", "parent_asin", "rating", "text"], asin="x", images=[{}]),
    "yelp.json": lines(["user_id", "business_id", "stars", "text"], review_id="r"),
    "us.tsv": unquoted(["customer_id", "product_id", "star_rating", "review_body"]),
    "recbole.inter": unquoted(
        ["user_id:token", "item_id:token", "rating:float", "review:token_seq"]
    ),
    "lines.txt": lines(OURS),
    "array.json": json.dumps(FRAME.to_dicts(), indent=2),
    "wrapped.json": json.dumps({"count": 2, "reviews": FRAME.to_dicts()}),
    "lists.json": json.dumps(FRAME.to_dict(as_series=False)),
    "pandas.json": FRAME.to_pandas().to_json(),
    "split.json": FRAME.to_pandas().to_json(orient="split"),
    "titled.CSV": "\ufeffReviews, 2024\n\n"
    + separated(["User ID", "ITEM", " Stars", "Review Text"]),
    "listed.csv": "Columns,user,item,rating\n" + CLEAN,
    "gaps.csv": CLEAN.replace("\r\n", "\r\n,,,\r\n\r\n"),
    "joined.csv": separated(rows=ROWS[:1]) + separated(rows=ROWS[1:]),
    "european.csv": separated(delimiter=";").replace("2.5", "2,5"),
    "worded.csv": CLEAN.replace("5.0", "5.0 out of 5 stars").replace("2.5", "2.5/5"),
    "savetxt.csv": CLEAN.replace("2.5", "2.500e+00"),
    "unicode.txt": separated(delimiter="\t").encode("utf-16"),
    "index.json": FRAME.to_pandas().to_json(orient="index"),
    "nested.jsonl": lines(OURS, title=["a"], date={"$date": 1}),
    "download": gzip.compress(lines(OURS).encode()),
    "a.csv.gz": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.jsonl.xz": lzma.compress(lines(OURS).encode()),
    "a.csv.zst": pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.zip": zipped(**{"in/a.csv": CLEAN, "__MACOSX/in/._a.csv": "x", "in/.DS_Store": "x"}),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_rows(read, name):
    assert rows_of(read(FILES[name], name)) == ROWS


def test_parquet_workbooks_and_the_published_layout(tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Reviews"], OURS, *ROWS, (12, 9780140449136, 1, "x")]):
            sheet.write_row(number, 0, row)
    assert rows_of(read_reviews(str(tmp_path / "a.parquet"))) == ROWS
    assert rows_of(read_reviews(str(tmp_path / "a.xlsx"))) == [
        *ROWS,
        ("12", "9780140449136", 1, "x"),
    ]

    dataset = synthetic_sample(records=20)
    table = read_reviews(str(write_published(tmp_path / "hotels", dataset))).table
    assert table["user", "item", "stars", "explanation", "feature"].rows() == dataset.records.rows()


def test_columns_can_be_named_or_left_out(read):
    text = separated(["Guest", "user", "Note", "Feature"])
    with pytest.raises(
        UserError, match=r"columns are: Guest, user, Note, Feature.*--columns item="
    ):
        read(text)
    chosen = {"user": "guest", "item": "user", "rating": "Note", "text": "Feature"}
    reviews = read(text, columns=chosen)
    assert (rows_of(reviews), reviews.table["feature"].count()) == (ROWS, 0)
    assert "time" not in read("user,item,rating,text,date\na,b,1,c,d", columns={"time": ""}).columns


@pytest.mark.parametrize(
    ("scale", "given", "stars"),
    [((0, 10), (0, 7.5), (1, 4)), ((1, 10), (10, "1/10"), (5, 1)), ((6, 1), (1, 6), (5, 1))],
)
def test_another_scale_is_refused_until_it_is_stated(read, scale, given, stars):
    text = separated(rows=[("u", "i", rating, "x") for rating in given])
    with pytest.raises(UserError, match=r"not the scale 1 to 5: line \d has .*--scale="):
        read(text)
    assert tuple(read(text, scale=scale).table["stars"]) == stars


# A gzip header holds the time, and parallel workers must collect the same test ids.
@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "a;b\n1;2", {}, "Its columns are: a, b"),
        ("a.csv", separated(rows=[]), {}, "has no rows"),
        ("a.csv", CLEAN, {"columns": {"stars": "x"}}, "--columns has no 'stars'"),
        ("a.csv", CLEAN, {"columns": {"time": "When"}}, r"no column for: time \(When\)"),
        ("a.csv", CLEAN, {"scale": (3, 3)}, "two different numbers"),
        ("a.csv", CLEAN, {"scale": (0, 4)}, "not the scale 0 to 4"),
        ("a.csv", CLEAN.replace("2.5", "2/10"), {}, "from 2 to 10"),
        ("a.csv", CLEAN, {"encoding": "rot13"}, "no encoding"),
        ("a.csv", CLEAN.encode("cp1252"), {}, "--encoding cp1252"),
        ("a.csv", CLEAN + "a,b,3,good, cheap\n", {}, "line 4: the header has 4 fields"),
        ("a.csv", CLEAN.replace("0123", "9.78014E+12"), {}, "line 3: item .* has rounded"),
        ("a.csv", CLEAN.replace("007", '"1,2E+15"'), {}, "line 2: user .* has rounded"),
        ("a.inter", "user_id:token\titem_id:token\trating:float", {}, "`cier sentiment-cf` takes"),
        ("a.csv", "Who,What,Points\nu,book,1", {}, "columns are: Who, What"),
        ("a.json", json.dumps(FRAME.to_dicts())[:-9], {}, "not valid JSON"),
        (
            "a.csv.gz",
            gzip.compress(CLEAN.encode(), mtime=0)[:-9],
            {},
            "a.csv.gz could not be unpacked",
        ),
        ("a.csv.gz", gzip.compress(b"a,b", mtime=0), {}, "a.csv.gz has no column"),
        ("a.zip", zipped(a="", b=""), {}, "must hold one file, and has: a, b"),
    ],
)
def test_a_mistake_is_named(read, name, content, options, message):
    with pytest.raises(UserError, match=message):
        read(content, name, **options)


def test_a_named_encoding_and_half_an_emoji_lose_nothing(read):
    assert rows_of(read(CLEAN.encode("cp1252"), encoding="cp1252")) == ROWS
    cut = '{"user": 1, "item": 2, "rating": 3, "text": "nice \\ud83d"}'
    assert rows_of(read(cut, "a.json")) == [("1", "2", 3, "nice \ufffd")]


def test_what_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2000)
    with pytest.raises(UserError, match=r"a\.csv\.gz is over the limit"):
        read(gzip.compress(b"\n" * 5000), "a.csv.gz")


def test_a_url_is_downloaded_and_its_secrets_are_not_shown(tmp_path):
    (tmp_path / "a b.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        try:
            assert rows_of(read_reviews(f"{root}/a%20b.csv.gz?key=hunter2")) == ROWS
            for path, message in (("b.csv", "answered 404"), ("", "a web page")):
                with pytest.raises(UserError, match=message) as refusal:
                    read_reviews(f"{root}/{path}?key=hunter2")
                assert "hunter2" not in str(refusal.value)
        finally:
            server.shutdown()


@pytest.mark.parametrize("secret", ["me:x@", "me:x/x@", "me:x#x@", "me:x?x@", "x@", ""])
def test_no_part_of_a_password_or_query_is_public(secret):
    assert public_name(f" ftp://{secret}a.test:21/r.csv?key=x") == "ftp://a.test:21/r.csv"


@pytest.mark.parametrize(
    "ascending",
    [
        ["999999999", "1393545600000", "1393545601"],
        ["20131231", "20140101"],
        ["2013-12-31", "2014-01-02 08:00:00", "2014-01-02T09:30:00Z", "2014-01-02T08:45:00-02:00"],
        ["31/01/2014", "01/02/2014"],
        ["12/31/13", "1/2/14 9:05"],
        ["12 30, 2013", "02 1, 2014"],
        ["May 5, 2013", "April 1, 2014"],
        ["31.12.2013", "02.01.2014"],
    ],
)
def test_times_sort_as_they_happened(ascending):
    times = parse_times(pl.Series([*ascending, None, "n/a"])).to_list()
    assert times[-2:] == [None, None]
    assert times[:-2] == sorted(set(times[:-2]))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "could begin"),
        (["24-03-13", "23-12-20"], "could begin"),
        (["12.2020", "01.2024"], "one form"),
        (["May"], "May"),
    ],
)
def test_times_that_are_unclear_are_refused(times, message):
    with pytest.raises(UserError, match=message):
        parse_times(pl.Series(times))


@pytest.mark.parametrize("write", ["write_ndjson", "write_parquet"])
def test_a_cell_past_the_limit_is_refused(tmp_path, write):
    path = tmp_path / {"write_ndjson": "a.jsonl", "write_parquet": "a.parquet"}[write]
    row = {"user": "a", "item": "b", "rating": 5, "text": "x" * 131_073}
    getattr(pl.DataFrame([row]), write)(path)
    with pytest.raises(UserError, match="text must be at most 131,072 characters"):
        read_reviews(str(path))


@pytest.mark.parametrize(
    ("name", "write"), [("a.xlsx", "write_excel"), ("a.parquet", "write_parquet")]
)
def test_a_table_that_unpacks_past_the_limit_is_refused_by_its_index(
    tmp_path, monkeypatch, name, write
):
    rows = [{"user": "a", "item": "b", "rating": 5, "text": f"{n:x>9999}"} for n in range(50)]
    getattr(pl.DataFrame(rows), write)(tmp_path / name)
    monkeypatch.setattr("cier.files.MAX_FILE_BYTES", 100_000)
    with pytest.raises(UserError, match="unpacked, is over the limit"):
        read_reviews(str(tmp_path / name))


@given(
    st.lists(
        st.text('a1 ,;|\n"$', min_size=1, max_size=14).filter(str.strip), min_size=1, max_size=5
    ),
    st.sampled_from(",;|"),
)
@example(["Good.\nPaid $1,200", "Fits.\nu,i,3,x", "user,item,rating,text,date,title\n"], ",")
def test_valid_csv_is_read_as_that_whatever_its_cells_hold(read, texts, separator):
    rows = [(f"u{n}", "i", 4.0, text) for n, text in enumerate(texts)]
    read_back = rows_of(read(separated(rows=rows, delimiter=separator)))
    assert read_back == [(*row[:3], row[3].strip()) for row in rows]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_long_cell_matters_only_in_a_column_that_is_used(tmp_path, name):
    write = {"a.csv": "write_csv", "a.jsonl": "write_ndjson", "a.parquet": "write_parquet"}[name]
    long = pl.lit("x" * 200_000)
    getattr(FRAME.with_columns(html=long, summary=long), write)(tmp_path / name)
    assert rows_of(read_reviews(str(tmp_path / name))) == ROWS
    with pytest.raises(UserError, match=r"headline must be at most 131,072 .* has 200,000"):
        read_reviews(str(tmp_path / name), needs_headline=True)


def test_json_of_one_line_or_with_a_mangled_first_line(read):
    row = dict(zip(OURS, ROWS[0], strict=True), images=[{"url": "x"}])
    assert rows_of(read(json.dumps(row), "a.json")) == ROWS[:1]
    reviews = read("\n".join(['{"user": "cut', *[json.dumps(row)] * 200]), "a.jsonl")
    assert (len(reviews.table), [line.place for line in reviews.broken]) == (200, ["line 1"])


def test_tables_in_memory_and_columns_that_are_no_text(tmp_path):
    pandas = FRAME.to_pandas().assign(mixed=[1, "a"], image=[b"\xff", None], tags=[["a"], []])
    pandas[7] = pd.to_timedelta([1, 2], "s")
    pandas = pandas.assign(
        month=pd.period_range("2020-01", periods=2, freq="M"), product_name=[{"en": "a"}] * 2
    )
    pandas.drop(columns=["mixed", 7]).to_parquet(tmp_path / "a.parquet")
    for table in (
        FRAME,
        FRAME.lazy(),
        pandas,
        pandas.set_index(["user", "item"]),
        tmp_path / "a.parquet",
    ):
        assert rows_of(read_reviews(table)) == ROWS
    odd = pandas.assign(big=[2**70, 1], time=pd.Timestamp("2020-01-01T05:30+05:30"))
    odd["text"] = pd.Series(["a\ud83d"] * 2, dtype=object)
    table = read_reviews(odd.assign(user=[UUID(int=1), 7.0])).table
    assert table["user", "text"].rows() == [(str(UUID(int=1)), "a\ufffd"), ("7", "a\ufffd")]
    assert table["time"][0] == datetime(2020, 1, 1, tzinfo=UTC)
    with pytest.raises(UserError, match="The table has no column for: text"):
        read_reviews(FRAME.drop("text"))
    with pytest.raises(UserError, match="not a list"):
        read_reviews(ROWS)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_of_numpy_scalars_is_plain_data(read, protocol):
    template = np.str_("bed"), np.str_(""), "the bed", np.int8(1)
    reviews = [
        {"user": np.int64(7), "item": np.float64(8), "rating": rating, "template": template}
        for rating in (np.float32(4.1), np.uint8(2), np.float64(3.5))
    ]
    table = read(pickle.dumps(reviews, protocol), "a.pkl").table
    assert table["user", "item", "stars", "feature"].rows() == [
        ("7", "8", stars, "bed") for stars in (4.1, 2, 3.5)
    ]
    with pytest.raises(UserError, match="plain data"):
        read(pickle.dumps([{"user": np.array([print], dtype=object)}], protocol), "a.pkl")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["1393545600", "1393545600250"], [(2014, 2, 28), (2014, 2, 28, 0, 0, 0, 250_000)]),
        (["20131231"], [(2013, 12, 31)]),
        (["20131231235900"], [(2013, 12, 31, 23, 59)]),
        (["201312312359"], [(2013, 12, 31, 23, 59)]),
        (["2013-12-31 23:59:00 UTC"], [(2013, 12, 31, 23, 59)]),
        (["2014-01-02T08:45:00-02:00"], [(2014, 1, 2, 10, 45)]),
        (["12/31/13", "1/2/14"], [(2013, 12, 31), (2014, 1, 2)]),
        ([date(2014, 1, 2)], [(2014, 1, 2)]),
    ],
)
def test_times_are_kept_in_utc(given, kept):
    times = kept_times(pl.Series([*given, None])).to_list()
    assert times == [*(datetime(*each, tzinfo=UTC) for each in kept), None]


def test_a_date_is_not_kept_by_a_guess_though_its_order_is_clear():
    dates = pl.Series(["01/02/2023", "01/02/2024"])
    assert parse_times(dates).is_sorted()
    with pytest.raises(UserError, match="could begin"):
        kept_times(dates)


def test_marks_for_a_missing_time_leave_the_others_dates():
    assert kept_times(pl.Series(["20131231", "20140101", "0"]))[1].date() == date(2014, 1, 1)
    assert kept_times(pl.Series(["1393545600", "1393545601", "inf"])).count() == 2
