"""The field's own files open, identifiers are left out, and no row or column goes in silence."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from gpuodt import load
from gpuodt.cli.app import app

pytest.importorskip("duckdb")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, content, name, options):
    if isinstance(content, list):
        book = pytest.importorskip("openpyxl").Workbook()
        for row in content:
            book.active.append(row)
        book.save(name := "t.xlsx")
    else:
        Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    return CliRunner().invoke(app, [*command, name, *options.split()], catch_exceptions=False)


def fit(content, options="--target y", name="t.csv"):
    return run(["fit"], content, name, f"--depth 1 --backend numpy --out m.json {options}")


def predict(content, options="", name="p.csv"):
    return run(["predict", "m.json"], content, name, options)


def predictions(content, options="", name="p.csv"):
    result = predict(content, options, name)
    assert result.exit_code == 0, result.stderr
    return result.stdout.split()[1:]


def tree():
    return load("m.json").tree_


def lines(*columns, sep=","):
    return "".join(sep.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


NOISE = [at * 7 % 5 for at in range(30)]
SORTED = ["a"] * 15 + ["b"] * 15


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", range(1, 31)),
        ("case", range(30)),
        ("PatientID", [at * at + 900 for at in range(30)]),
        ("code", [f"{at:04}" for at in range(30)]),
        ("user_id", [*range(100, 129), "x7"]),
        ("comment", [f"note {at} of many" for at in range(30)]),
    ],
)
def test_an_identifier_is_left_out_unless_kept(name, values):
    content = f"{name},v,y\n" + lines(values, NOISE, SORTED)
    said = fit(content).stderr
    assert f"{name!r} looks like an identifier" in said
    assert f"--keep {name}" in said
    assert tree().schema.names == ["v"]
    if name != "user_id":
        assert "identifier" not in fit(content, f"--target y --keep {name}").stderr
        assert tree().schema.names == [name, "v"]


def test_identifiers_in_a_short_file_and_alone():
    assert "left out" in fit("id,v,y\n1,0,a\n2,1,a\n3,0,b\n4,1,b\n").stderr
    assert "no other column" in fit("id,y\n1,a\n2,a\n3,b\n4,b\n").stderr
    assert "both" in fit("id,v,y\n1,0,a\n", "--target y --keep id --ignore id").stderr


@pytest.mark.parametrize("options", ["", "--target 3", "--target 0", "--target y"])
@pytest.mark.parametrize("labels", [[0] * 15 + [1] * 15, SORTED])
def test_a_file_without_a_header_names_the_option(options, labels):
    refused = fit(lines(range(1, 31), NOISE, labels), options)
    assert refused.exit_code == 1
    assert "--no-header" in refused.stderr


@pytest.mark.parametrize("sep", [",", ";", "\t", " ", "   ", "  \t"])
def test_without_a_header_every_row_is_read(sep):
    values = [at // 15 + at % 3 / 8 for at in range(30)]
    content = lines(range(1, 31), values, SORTED, sep=sep)
    assert "'1' looks like an identifier" in fit(content, "--no-header --target 3").stderr
    assert (tree().schema.names, tree().rows[0]) == (["2"], 30)
    assert predictions(content, "--no-header") == SORTED
    assert predictions(lines(values), "--no-header") == SORTED


def test_a_header_of_numbers_or_a_first_row_of_words():
    assert "--header" in fit("2019,2020\n1,5\n2,6\n", "--target 2020").stderr
    assert fit("2019,2020\n1,5\n2,6\n", "--target 2020 --header").stdout.startswith("2019 <= 1")
    assert fit("2019,2020,y\n1,5,a\n2,6,b\n").stdout.startswith("2019 <= 1")
    assert fit("0,1,2\n1,5,a\n2,6,b\n", "--target 2").stdout.startswith("0 <= 1")
    assert "--no-header" in fit("e,x,s\np,x,y\ne,b,s\np,b,y\n", "--target p").stderr


def test_columns_aligned_with_spaces():
    content = (
        'mpg   name        y\n 9.5  "ford t"    a\n18.0  "vw polo"\tb\n\n  ?   fiat        a\n'
    )
    assert fit(content, name="t.dat").exit_code == 0
    assert [each.levels for each in tree().schema.columns] == [(), ("fiat", "ford t", "vw polo")]
    assert fit("My cars\n\n" + content, name="t.dat").stdout.startswith("mpg <= ")
    assert "Line 6 " in fit(content + "1 b\n", name="t.dat").stderr


@pytest.mark.parametrize("name", ["t.txt", "t.txt.gz"])
@pytest.mark.parametrize("options", ["", "--no-header", "--target 1", "--no-header --target 1"])
def test_the_label_first_format(name, options):
    bits = np.random.default_rng(0).integers(0, 2, (3, 20))
    content, labels = lines(bits[1], *bits, sep=" ").replace("\n", " \n"), list(map(str, bits[1]))
    assert fit(content, options, name).stdout.startswith("3 <= 0")
    assert (tree().schema.names, tree().rows[0]) == (["2", "3", "4"], 20)
    assert predictions(content, name=name) == labels
    assert predictions(lines(*bits, sep=" "), "--no-header") == labels


ARFF = """% A comment
@RELATION 'a relation'
@ATTRIBUTE\t'petal width'\tREAL
@attribute count integer
@attribute grade {1, 2, 3}
@attribute place {'San José', Bonn}
@attribute seen date "yyyy-MM-dd"
@attribute note string
@attribute class {no, yes}

@data
0.5, 1, 1, 'San José', 2024-01-01, 'a, b', no
% Another
?,2.5,2,Bonn,2024-01-02,c,no
2.5,?,?,Bonn,?,c,yes
"""


def test_arff():
    assert fit(ARFF, "", "t.arff").stdout.startswith("petal width <= ")
    kinds = [each.kind for each in tree().schema.columns]
    assert kinds == ["number", "number", "category", "category", "datetime", "category"]
    assert tree().schema.columns[3].levels == ("Bonn", "San José")
    assert predictions(ARFF, name="p.arff.gz") == ["no", "no", "yes"]
    assert "line 16" in fit(ARFF + "1,2\n", "", "t.arff").stderr
    sparse = "@relation r\n@attribute a numeric\n@attribute y {n,p}\n@data\n{0 4, 1 p}\n{}\n"
    assert fit(sparse, "", "t.arff").stdout.startswith("a <= 2")


@pytest.mark.parametrize(
    ("low", "high", "rule", "new"),
    [
        ("08:15", "13:40", "x <= 10:00", "9:59\n1:00 PM"),
        ("12,5", "17,5", "x <= 15", "14,5\n15,5"),
        ("4 May 2023", "6 May 2023", "x <= 2023-05-05", "1 May 2023\n1 June 2023"),
        ("12.5%", "17.5%", "x <= 15%", "3%\n20%"),
        ("007", "7", "x in {007}", "007\n7"),
        ("New York", "San José", "x in {New York}", "new\xa0york \nSan José"),
        ("North", "South", "x in {North}", "north \nSOUTH"),
    ],
)
def test_values_that_need_no_option(low, high, rule, new):
    result = fit(f"x;y\n{low};yes\n{high};no\n{high};no \n")
    assert result.stdout.startswith(f"{rule}  (")
    assert tree().classes.tolist() == ["no", "yes"]
    result = predict(f"x\n{new}\n")
    assert (result.stdout.split()[1:], result.stderr) == (["yes", "no"], "")


@pytest.mark.parametrize("sep", [";", "\t"])
@pytest.mark.parametrize("top", ["", "x;v;y\n", "Sales\nx;v;y\n"])
def test_decimal_commas_in_every_field_are_no_delimiters(top, sep):
    content = (top + "1,5;2,5;0,5\n2,5;2,5;1,5\n3,5;2,5;1,5\n").replace(";", sep)
    fit(content, "--task regression " + ("--target y" if top else "--no-header --target 3"))
    assert tree().predictions[tree().children[0]].tolist() == [1.5, 0.5]


def test_a_semicolon_in_every_row_of_a_comma_file_is_text():
    assert fit("tags,y\na;b,y\nc;d,n\nc;d,n\n").stdout.startswith("tags in {a;b}")


def test_a_repeated_header_is_left_out():
    assert "repeat the header" in fit("x,y\n1,p\n2,q\nx,y\n3,q\n").stderr
    assert (tree().rows[0], tree().schema.columns[0].kind) == (3, "number")


def test_one_column_settles_the_decimal_mark_of_another():
    assert fit("x;v;y\n1,250;0,5;a\n1,750;0,5;b\n").stdout.startswith("x <= 1.5 ")
    assert fit("x;v;y\n1,250;0.5;a\n1,750;0.5;b\n").stdout.startswith("x <= 1500 ")


@pytest.mark.parametrize("negative", ["(1.5)", "1.5-"])
def test_an_accountants_negative_number_is_named(negative):
    result = fit(f"x,y\n{negative},a\n2.5,b\n0,b\n")
    assert result.exit_code == 1
    assert "negative number" in result.stderr


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (['"a', "b", "c", "d"], "Line 2 .*never closed"),
        (["a", '"b', "c", 'd"'], "Line 3 .*joins 3 rows"),
        (["a", '"b', 'c"d', "e"], "Line 3 .*never closed"),
        (["a", "b", "c", '"d'], "Line 5 .*never closed"),
        (["a", "b", "c" * 3_000_000, "d"], "Line 4 .*too long"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_faulty_line_is_named(cells, cause, place):
    columns = [("v", "1122"), ("y", "abab")]
    columns.insert(place, ("w", cells))
    result = fit(lines(*([name, *values] for name, values in columns)))
    assert result.exit_code == 1
    assert re.search(cause, result.stderr)


def test_quotes_and_line_breaks_inside_a_cell_stay():
    fit('w,v,y\n5" pipe,1,a\n"two\nlines, here",2,b\nc,3,b\n')
    assert tree().schema.columns[0].levels == ('5" pipe', "c", "two\nlines, here")


def test_formulas_without_values_are_refused_by_name():
    rows = [["v", "twice", "y"], [1, "=A2*2", "a"], [2, "=A3*2", "b"]]
    result = fit(rows)
    assert result.exit_code == 1
    assert "'twice' has no values" in result.stderr
    assert fit(rows, "--target y --ignore twice").exit_code == 0
    assert "'w' is empty" in fit([["v", "w", "y"], [1, None, "a"], [2, None, "b"]]).stderr


def test_a_row_of_totals_is_not_learned():
    result = fit("shop,v,y\nA,1,10\nB,2,20\nTotal,3,30\n", "--target y --task regression")
    assert "row of totals" in result.stderr
    assert tree().rows[0] == 2
    assert "read as data" in fit("firm,v,y\nShell,1,a\nBP,2,a\nTotal,7,b\n").stderr
    assert tree().rows[0] == 3


class TestPredict:
    @pytest.fixture(autouse=True)
    def _model(self):
        fit("x,y\n1,low\n2,low\n9,high\n")

    def test_a_used_column_that_is_empty(self):
        assert "'x' is empty" in predict("x,v\n,1\n,2\n").stderr

    @pytest.mark.parametrize("table", ["shop,x\nA,1\nB,9\nTotal,10\n", "x,v\n1,1\n9,1\nTotal,\n"])
    def test_a_closing_total(self, table):
        result = predict(table)
        assert result.stdout.split()[1:] == ["low", "high"]
        assert "row of totals" in result.stderr

    def test_a_row_of_units(self):
        fit("a,b,y\n0,0,p\n0,1,p\n1,0,p\n1,1,q\n", "--target y --depth 2")
        assert "Data row 1 (1 in all) has no value" in predict("a,b\n-,-\n0,1\n").stderr

    def test_dates_as_serial_numbers(self):
        fit("x,y\n2024-01-01,a\n2024-03-01,b\n")
        assert "serial number" in predict("x\n45292\n45352\n").stderr

    @pytest.mark.parametrize(
        "table",
        [
            "x\n9\n#DIV/0!\n9\n#N/A\n",
            'x\n9\n\n9\n""\n\n',
            [["x"], [9], ["#DIV/0!"], [9], ["#N/A"]],
        ],
    )
    def test_one_column_gets_a_prediction_for_each_row(self, table):
        assert predictions(table) == ["high", "low", "high", "low"]

    def test_a_last_row_of_errors_is_counted(self):
        assert "no prediction: 1" in predict([["x", "v"], [9, 1], ["#N/A", "#N/A"]]).stderr

    def test_a_rare_training_value_is_not_unknown(self):
        towns = ["Bonn"] * 50 + ["Ulm"] * 50 + [f"town {at}" for at in range(40)]
        content = "x,y\n" + lines(towns, [town == "Ulm" for town in towns])
        fit(content)
        result = predict(content)
        assert (result.stdout.count("True"), result.stderr) == (50, "")


def test_cluster_takes_the_same_options():
    pytest.importorskip("pysat")
    content = lines(range(1, 31), NOISE)
    assert "--keep 1" in run(["cluster"], content, "t.csv", "--no-header --depth 1").stderr
    result = run(["cluster"], content, "t.csv", "--no-header --keep 1 --depth 1")
    assert (result.exit_code, result.stderr) == (0, "")
