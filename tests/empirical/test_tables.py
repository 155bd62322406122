"""Tables, in the ways that spreadsheets and people save them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from torch import nn

import empirical
from empirical import InputError
from empirical._inputs.data.columns import TableOptions
from empirical._inputs.data.files import ReadOptions, read_data
from empirical._inputs.data.label_files import with_labels_from
from empirical._inputs.data.sentences import read_sentences
from empirical._inputs.data.source import from_array, in_order_of

POINTS, LABELS = [[1.5, -2000.25], [3.0, 4.0]], ["cat", "dog"]


@pytest.fixture
def table(tmp_path):
    """Read this text as a table."""

    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_data(tmp_path / "t.csv", ReadOptions(table=TableOptions(**options)))

    return read


def contents(source):
    rows = np.arange(source.count)
    return source.points(rows).tolist(), source.read_labels and source.read_labels(rows).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,-2000.25,cat\n3,4,dog",
        "1.5,-2000.25,cat\n3,4,dog\n",
        "\ufeffa,b,kind\r\n1.5,-2000.25,cat\r\n3,4,dog\r\n",
        "a,b,kind\r1.5,-2000.25,cat\r3,4,dog\r",
        "sep=;\na;b;label\n1,5;-2.000,25;cat\n3;4;dog\n",
        "a\tb\tlabel\n1,5\t−2\u00a0000,25\tcat\n3\t4\tdog\n",
        "a|b|label\n+1.5|-2'000.25|cat\n3.|.4E1|dog\n",
        '"a", "b", "label"\n"1.5", "-2,000.25", "cat"\n"3", "4", "dog"\n',
        "  1.5   -2000.25  cat\n  3 \t 4    dog  \n",
        '1.5 -2000.25\t"cat"\n3   4\t"dog"\n',
        "1,5\t-2 000,25\tcat\n3\t4\tdog\n",
        "1,5 -2000,25 cat\n3,0 4,0 dog\n",
        "# a b label\n1.5 -2000.25 cat\n3 4 dog\n",
        "Results; May,,,\n\n,a,b,label,,\n0,1.5,-2000.25,cat,,\n,,,,,\n1,3,4,dog,,\n\n",
        ",,,\n,a,b,label\n,1.5,-2000.25,cat\n,3,4,dog\n",
        'a,b,label,remarks\n1.5,-2000.25,cat,"one, ""two""\n\nthree; 4"\n3,4,dog\n',
        'remarks,a,b,label\n5" tall,1.5,-2000.25,cat\n,3,4,dog\n',
        "Flowers, second batch\na,b,kind\n1.5,-2000.25,cat\n3,4,dog\n",
        "Iris, measured by Anderson, 1935\na,b,label\n1.5,-2000.25,cat\n3,4,dog\n",
        "Flowers: big, small, wild, tame\n\na,b,Label\n1.5,-2000.25,cat\n3,4,dog\n",
        "Iris, from Ann, March\n,a,b,label\n0,1.5,-2000.25,cat\n1,3,4,dog\n",
        "0,1,label\n1.5,-2000.25,cat\n3,4,dog\n",
    ],
)
def test_saved_forms_give_the_clean_table(table, text):
    assert contents(table(text)) == (POINTS, LABELS)


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("a,b,place", ["1st", "2nd"]),
        ("a,b,survived", ["True", "False"]),
        ("X,U,Y", ["1", "0"]),
        ("2002,2003,kind", ["1st", "2nd"]),
    ],
)
def test_labels_that_look_like_numbers_or_coordinates(table, header, labels):
    assert contents(table("{}\n1.5,-2000.25,{}\n3,4,{}\n".format(header, *labels))) == (
        POINTS,
        labels,
    )


def test_a_first_name_may_begin_with_a_hash(table):
    source = table("# rooms,area,kind\n1.5,-2000.25,cat\n3,4,dog\n", features=["# rooms", "area"])
    assert contents(source) == (POINTS, LABELS)


@pytest.mark.parametrize(
    "text",
    ["file,label\nu,a|b\nv,a|c\n", "label\na|b\na|c\n", 'Notes\nid|label\n1|"a|b"\n2|"a|c"\n'],
)
def test_bars_within_labels(tmp_path, text):
    (tmp_path / "y.csv").write_text(text)
    source = with_labels_from(tmp_path / "y.csv", from_array(np.array(POINTS)), ReadOptions())
    assert contents(source)[1] == ["a|b", "a|c"]


def test_units_below_a_header_do_not_make_it_a_title(table):
    assert table("length,width,kind\ncm,cm,class\n1,2,a\n3,4,b\n").columns == ["length", "width"]


def test_years_head_their_columns(table):
    source = table("id,2002,2003\n1,1.5,-2000.25\n2,3,4\n", columns=["2-3"])
    assert contents(source)[0] == POINTS


@pytest.mark.parametrize("cell", ["", "NaN", "?", "#DIV/0!", "about 5"])
def test_flaw_in_a_first_row_is_as_in_any_other(table, cell):
    source = table(f"{cell},3.5,1.4\n4.9,3,1.25\n6.3,3.3,6.5\n")
    # A missing value is NaN, which some models accept. Any other flaw is infinity.
    expected = [
        [np.inf if cell == "about 5" else np.nan, 3.5, 1.4],
        [4.9, 3, 1.25],
        [6.3, 3.3, 6.5],
    ]
    np.testing.assert_array_equal(contents(source)[0], expected)
    with pytest.raises(InputError, match=r"Line 1 .*--points"):
        empirical.boundary_distance(nn.Linear(3, 2), source)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1.5,-2000.25,7\n3,4,8\n", {"label_column": "-1"}),
        (",7,,1.5,-2000.25\n,8,,3,4\n", {"label_column": "2"}),
        ("id,a,b,n\n1,1.5,-2000.25,7\n2,3,4,8\n", {"label_column": "N", "columns": ["2-3"]}),
        ("b,a,y\n-2000.25,1.5,7\n4,3,8\n", {"columns": ["a", "1"]}),
        ("b,n,a\n-2000.25,7,1.5\n4,8,3\n", {"features": ["a", "b"]}),
        ("400,410,420\n1.5,-2000.25,7\n3,4,8\n", {"header": True, "label_column": "420"}),
    ],
)
def test_options_choose_the_columns(table, text, options):
    source = in_order_of(table(text, **options), options.get("features"))
    assert contents(source) == (POINTS, ["7", "8"])


def test_command_names_the_option_that_settles_a_table(plane, plane_files, measure_files, tmp_path):
    rows = np.column_stack([plane.points, plane.labels])
    np.savetxt(path := tmp_path / "t.txt", np.vstack([np.nan * rows[:1], rows]))
    arguments = plane_files[0], path, "--points", "1:"
    assert "--label-column" in measure_files(*arguments, refused=True)
    plane.check(measure_files(*arguments, "--label-column", "-1"))


def test_wide_table(table):
    values = np.random.default_rng(0).normal(size=(2, 20_000)).tolist()
    assert contents(table("\n".join(",".join(map(repr, row)) for row in values)))[0] == values


@pytest.mark.parametrize(
    "text",
    ["1\n0\n", "Labels for May\n\n1\n0\n", "My labels\nid;Label\n5;1\n6;0\n", "digit\r\n1\r\n0"],
)
def test_titles_above_a_file_of_labels(tmp_path, text):
    (tmp_path / "y.txt").write_bytes(text.encode())
    source = with_labels_from(tmp_path / "y.txt", from_array(np.array(POINTS)), ReadOptions())
    assert contents(source) == (POINTS, ["1", "0"])


@pytest.mark.parametrize(
    "more", [{}, {"day": [datetime.date(2024, 1, 2)] * 2}, {"tags": [[1], [2]]}, {"kind": LABELS}]
)
def test_parquet_takes_only_names_for_labels(tmp_path, more):
    frame = pd.DataFrame({"a": [1.5, 3], "b": [Decimal("-2000.25"), Decimal(4)]} | more)
    frame.to_parquet(tmp_path / "t.parquet")
    assert contents(read_data(tmp_path / "t.parquet", ReadOptions())) == (POINTS, more.get("kind"))


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.csv", 'text\n"Fine; −5, I guess"\nDull; long\n', None),
        ("a.csv", "text\nFine; −5, I guess\nDull; long\n", None),
        ("a.csv", 'text,stars\n"Fine; −5, I guess",1\nDull; long,0\n', ["1", "0"]),
        ("a.tsv", '"","text","n"\n1,"Fine; −5, I guess",1\n2,"Dull; long",0\n', ["1", "0"]),
    ],
)
def test_sentences_keep_their_punctuation(tmp_path, name, text, labels):
    (tmp_path / name).write_bytes(text.encode())
    source = read_sentences(tmp_path / name, TableOptions(label_column=labels and "-1"))
    rows = np.arange(source.count)
    assert source.read(rows).tolist() == ["Fine; −5, I guess", "Dull; long"]
    assert (source.read_labels and source.read_labels(rows).tolist()) == labels


def test_stray_quotes_do_not_merge_sentences(tmp_path):
    (tmp_path / "a.tsv").write_text('sentence\tlabel\nfine\t1\n"so bad\t0\nit is good"\t1\n')
    with pytest.raises(InputError, match=r"Line 3 .* quote"):
        read_sentences(tmp_path / "a.tsv", TableOptions())


def test_other_encodings_are_refused(tmp_path):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        (tmp_path / "t.csv").write_text("Länge,b\n1,2\n", encoding)
        with pytest.raises(InputError, match="UTF-8"):
            read_data(tmp_path / "t.csv", ReadOptions())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;2\n5,678;3\n", "Line 2 .* '1,234'.* --decimal"),
        ("a;b\n1,5;2.5\n", "--decimal"),
        ("a,b\n1,2\n3,\n4,5\n", "Line 3 .* column 'b'"),
        ("a,b\n1,2\n3\n4,5\n", "Line 3 "),
        ("a,b\n", "no rows"),
        (" \n,,\n", "is empty"),
        ("a,b\n1,2\n3,4,5\n", "Line 3 .* 3 cells"),
        ("a,b\n" + "1,2\n" * 1000 + "3," * 9000, "Line 1002 .* 9000 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "never closed, on line 3"),
        ('a,b,y,note\n1,2,0,"x\n\ny"\n\n3,5%,1,z\n', "Line 6 .* '5%'"),
        ("a,b,day\n1,2,2024-01-02\n", "Labels come from column 'day'"),
        ("a,b\n#N/A,2\n3,4\n5,6\n", "Line 2 .* '#N/A'"),
        ("a,kind,note\n1,x,y\n", "'kind', 'note'.*--label-column"),
    ],
)
def test_ambiguous_tables_name_the_line(table, text, message):
    with pytest.raises(InputError, match=message):
        empirical.boundary_distance(nn.Linear(2, 2), table(text))


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_decimal_option_settles_the_ambiguity(table, decimal, value):
    assert contents(table("a;b\n1,234;2\n", decimal=decimal))[0] == [[value, 2]]


@pytest.mark.parametrize("text", ['a,b\n"1,200.5",x\n', "a;b\n1.200,5;x\n", "a;b\n1 200,5;x\n"])
def test_thousands_separators(table, text):
    assert contents(table(text))[0] == [[1200.5]]
