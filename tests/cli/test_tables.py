"""Tables as people save them give the clean file's tree, or a message that names the cause."""

import datetime as dt
import gzip
import re
import unicodedata

import pandas as pd
import pytest
from typer.testing import CliRunner

from gpuodt import OptimalTreeClassifier
from gpuodt.cli.app import app

pytest.importorskip("duckdb")

FRAME = pd.DataFrame(
    {
        "income": [None if at == 5 else 900.5 + 250 * (at % 4) for at in range(24)],
        "job": [["admin", "café", "#1 o'clock"][at % 3] for at in range(24)],
        "joined": [dt.datetime(2024, 1, 1) + dt.timedelta(days=at * 7 % 24) for at in range(24)],
        "member": [at % 5 < 2 for at in range(24)],
    }
)
LABELS = [
    ("a" if row.job == "café" else "b") if row.income > 1300 else "cd"[row.joined.day > 12]
    for row in FRAME.itertuples()
]
TABLE = FRAME.assign(label=LABELS)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines()


def saved(**options):
    return TABLE.to_csv(index=False, lineterminator="\n", **options)


def with_rows(*rows, at=3):
    return "\n".join([HEADER, *ROWS[:at], *rows, *ROWS[at:], ""])


@pytest.fixture(scope="module")
def tree():
    text = OptimalTreeClassifier(2, backend="numpy").fit(FRAME, LABELS).export_text()
    assert all(name in text for name in ("income <=", "job in", "joined <= 2024"))
    return text


@pytest.fixture
def fit(tmp_path):
    def run(content, *options, name="t.csv"):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        command = ["fit", str(path), "--target", "label", "--depth", "2", "--backend", "numpy"]
        return CliRunner().invoke(app, [*command, *options], catch_exceptions=False)

    return run


SAME = {
    "clean": CLEAN,
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 3),
    "blank rows": with_rows("", ",,,,", "  ") + "\n,,,,\n",
    "title": "Customers\n\n" + CLEAN,
    "padded title": "label,,,,\n,,,,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "target in capitals": CLEAN.replace("label", "LABEL"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "NA": saved(na_rep="NA"),
    "day first": saved(date_format="%d/%m/%Y"),
    "month first": saved(date_format="%m/%d/%Y"),
    "decimal comma": saved(sep=";", decimal=","),
    "thousands": saved(sep=";", float_format="{:,}".format),
    "no-break thousands": saved(sep=";", float_format=lambda x: f"{x:_}".replace("_", "\xa0")),
    "no-break spaces": CLEAN.replace(",", "\xa0,\xa0"),
    "month names": saved(date_format="%d %b %Y"),
    "month names first": saved(date_format="%B %d, %Y"),
    "month names and short years": saved(date_format="%d-%b-%y"),
    "day first with a time": saved(date_format="%d.%m.%Y %I:%M %p"),
    "a spreadsheet's error": saved(na_rep="#DIV/0!"),
    "ISO with a time": saved(date_format="%Y-%m-%dT%H:%M:%S"),
}


@pytest.mark.parametrize("variant", SAME)
def test_the_same_tree(fit, tree, variant):
    run = fit(SAME[variant])
    assert (run.stderr, run.stdout[: len(tree)]) == ("", tree)


OPTIONS = {
    "short years": (saved(date_format="%d-%m-%y"), "--date-format", "%d-%m-%y"),
    "a mark for no value": (saved(na_rep="unknown"), "--missing", "unknown"),
    "cp1252": (CLEAN.encode("cp1252"), "--encoding", "cp1252"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
}


@pytest.mark.parametrize("variant", OPTIONS)
def test_the_option_that_a_message_names_gives_the_same_tree(fit, tree, variant):
    content, option, value = OPTIONS[variant]
    refused = fit(content)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert re.search(f"{option}.*{re.escape(value)}", refused.stderr)
    assert fit(content, option, value).stdout.startswith(tree)


def test_delimiter_and_skip(fit, tree):
    assert "--delimiter" in fit(saved(sep="~")).stderr
    content = "one, two\nthree\n" + saved(sep="~")
    assert fit(content, "--delimiter", "~", "--skip", "2").stdout.startswith(tree)
    assert fit(saved(sep="\t"), "--delimiter", "\\t").stdout.startswith(tree)


def test_gzip_and_a_name_that_looks_like_a_pattern(fit, tree):
    packed = gzip.compress(saved(sep="\t").encode())
    assert fit(packed, name="t [1].TSV.GZ").stdout.startswith(tree)
    assert "not a whole gzip file" in fit(packed[:-20], name="t.csv.gz").stderr


def test_parquet(fit, tree):
    pytest.importorskip("pyarrow")
    shuffled_index = TABLE.set_axis([at * 5 % 24 for at in range(24)])
    run = fit(shuffled_index.to_parquet, name="t [1].parquet")
    assert run.stdout.startswith(tree)
    nested = TABLE.assign(tags=[[1]] * 24).to_parquet
    assert "'tags' holds lists" in fit(nested, name="t.parquet").stderr
    assert "not a Parquet file" in fit(CLEAN, name="t.parquet").stderr


def test_workbook(fit, tree):
    pytest.importorskip("openpyxl")
    pytest.importorskip("python_calamine")

    def write(path):
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"note": ["read me"], "by": ["me"]}).to_excel(
                book, sheet_name="Notes", index=False
            )
            TABLE.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
            typed = TABLE.assign(joined=TABLE.joined.dt.strftime("%d.%m.%Y"))
            typed.to_excel(book, sheet_name="Typed", index=False)

    assert fit(write, name="t.xlsx").stdout.startswith(tree)
    assert fit(write, "--sheet", "typed", "--decimal", ",", name="t.xlsx").stdout.startswith(tree)
    assert "Did you mean 'Data'?" in fit(write, "--sheet", "Dta", name="t.xlsx").stderr
    assert "not a workbook" in fit(CLEAN, name="t.xlsx").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no rows below its header"),
        (CLEAN.replace("label", "lable"), "no column 'label'. Did you mean 'lable'?"),
        (CLEAN.replace("job", "income"), "2 columns named 'income'"),
        (with_rows("1,admin,2024-01-01,a"), "Line 5 .* has fewer fields than the 5"),
        (with_rows("1,5,admin,2024-01-01,True,a"), "Line 5 .* has more fields than the 5"),
        (with_rows('1,"admin,2024-01-01,True,a'), "Line 5 .*quotation mark"),
        (with_rows("1,admin,2024-01-01,True,"), "'label' has no value in data row 4"),
        (with_rows("1,admin,2024-02-30,True,a"), "'2024-02-30' in data row 4.* unlike"),
        (with_rows("1,admin,2024-01-01 10:00:00Z,True,a"), "with and without a time zone"),
        (with_rows("EUR,,,,", at=0), "'EUR' in data row 1.*units"),
        ("x,label\n01/02/2024,a\n03/02/2024,b\n", "day or the month first.*'%m/%d/%Y'"),
        ("x;label\n1,234;a\n2,345;b\n", "--decimal '.' --thousands ',' or --decimal ','"),
        ("x,label\n$5,a\n$7,b\n", "a number with a unit"),
        ("x,label\n1,0.5\n2,1.5\n", "measurements"),
    ],
    ids=range(15),
)
def test_a_message_names_the_cause(fit, content, cause):
    run = fit(content)
    assert (run.exit_code, run.stdout) == (1, "")
    assert re.search(cause, run.stderr)


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("x;label\n987;a\n1.234;b\n", "--thousands '.'"),
        ("x,label\n1,yes\n2,Yes\n", "both 'Yes' and 'yes'"),
        ("x,label\n2,a\n3,a\n4,b\n5more,b\n", "read as categories"),
        (",x,label\n0,1,a\n1,2,b\n", "Column 1 has no name"),
    ],
)
def test_a_doubt_is_a_warning(fit, content, doubt):
    run = fit(content)
    assert run.exit_code == 0
    assert doubt in run.stderr


@pytest.mark.parametrize("options", [(), ("--missing", "absent")])
@pytest.mark.parametrize(
    ("low", "high", "question"),
    [("20", "60", "x <= 40 "), ("1e-9", "+3e-9", "x <= 2e-09 "), ("1_1", "1_2", "x in {")],
)
def test_plain_numbers_read_alike_with_and_without_options(fit, low, high, question, options):
    assert fit(f"x,label\n{low},a\n{high},b\n", *options).stdout.startswith(question)


def test_ctrl_c_inside_a_query(fit, monkeypatch):
    def interrupted(*arguments):
        raise RuntimeError("Query interrupted")

    monkeypatch.setattr("gpuodt.cli.opening.load_delimited", interrupted)
    assert fit(CLEAN).exit_code == 130


def test_text_and_ignore(fit):
    run = fit("id,zip,label\n1,10,a\n2,30,a\n3,20,b\n", "--ignore", "ID", "--text", "zip")
    assert run.stdout.startswith("zip in {20}")
    assert "text one-hot encoded" in " ".join(run.stdout.split())


@pytest.mark.parametrize("labels", [("yes", "no"), ("007", "7"), ("-1", "1"), ("NA", "EU")])
def test_labels_are_predicted_as_written(fit, labels):
    run = fit(f"x,label\n{2**60},{labels[0]}\n{2**60 + 1},{labels[1]}\n")
    assert tuple(re.findall(r"predict (\S+)", run.stdout)) == labels
