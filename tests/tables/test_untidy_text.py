import numpy as np
import pytest

from jaxreg import InputError
from jaxreg.preparation.cells import read_numbers
from jaxreg.tables.reading import read_table

HEADER = ["size", "city", "count", "y"]
SIZES, COUNTS = [1234.5, 2.25, -30.125, 4000.75, 5.5, 61.5], [1200, 3, 45, -2600, 7, 18]
CITIES, Y = ["Oslo", "New York"] * 3, [1.5, 2.5, 0.25, 4.5, 8.5, 3.75]
ROWS = [list(row) for row in zip(SIZES, CITIES, COUNTS, Y, strict=True)]
X = np.column_stack([SIZES, [1, 0] * 3, COUNTS])


def text(separator=",", number=str, header=HEADER, rows=ROWS):
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in [header, *rows]]
    return "".join(separator.join(row) + "\n" for row in cells if row)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


CLEAN = text()
SAME = {
    "clean": CLEAN,
    "tabs": text("\t"),
    "bars": text("|"),
    "decimal commas": text(";", lambda value: str(value).replace(".", ",")),
    "thousands points": text(";", german),
    "thousands points and tabs": text("\t", german),
    "thousands spaces": text(";", lambda value: german(value).replace(".", "\u202f")),
    "thousands apostrophes": text(";", lambda value: f"{value:,}".replace(",", "'")),
    "thousands commas": text(",", lambda value: f'"{value:,}"'),
    "quoted decimal commas": text(",", lambda value: f'"{german(value)}"'),
    "accountants' negatives": text(",", lambda value: f"({-value})" if value < 0 else str(value)),
    "typographic minus": CLEAN.replace("-", "−"),
    "currency": text(",", lambda value: f"${value}"),
    "aligned": "".join("".join(f"{cell:>11}" for cell in row) + "\n" for row in [HEADER, *ROWS]),
    "spaces and quotes": text(" ").replace("New York", '"New York"'),
    "spaces round values": text(" , "),
    "space before a quote": text(", ").replace("Oslo", '"Oslo"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 3),
    "no last line end": CLEAN.rstrip(),
    "UTF-8 mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": text("\t").encode("utf-16"),
    "UTF-32": CLEAN.encode("utf-32"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\nYear,2024,,\nMonth,3,,\n" + CLEAN,
    "comments": "# made: 2024-01-01\n# " + CLEAN,
    "group names": "Place,,Figures,\n" + CLEAN,
    "units row": text(rows=[["m", "", "-", "kg"], *ROWS]),
    "separator line": "sep=;\n" + text(";"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "empty columns": "".join(f",{line.replace(',', ',,', 1)},\n" for line in CLEAN.splitlines()),
    "separator after data only": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
    "row numbers": text(header=["", *HEADER], rows=[[i + 1, *row] for i, row in enumerate(ROWS)]),
    "R's row names": text(rows=[[i + 1, *row] for i, row in enumerate(ROWS)]),
    "total": CLEAN + "5274.375,TOTAL,-1327,21\n",
    "total among numbers": CLEAN + "Grand total:,,-1327,21\n\nSource: our own\n",
    "mean": CLEAN + "879.1,Mean,-221,3.5\n",
    "short total": CLEAN + "Total,21\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "label spacing": CLEAN.replace("New York", "New  York", 1),
    "no target": CLEAN + "1,Rome,2,\n3,Oslo,4,n/a\n",
}


@pytest.mark.parametrize("name", SAME)
def test_an_untidy_file_gives_the_clean_files_rows(name, loaded):
    data = loaded(SAME[name])
    assert data.preparation.feature_names == ("size", "city=Oslo", "count")
    assert np.array_equal(data.X, X) and data.y.tolist() == Y


@pytest.mark.parametrize("start", ["", "\ufeff", "Sales\n\n"])
@pytest.mark.parametrize(("separator", "number"), [(",", str), (";", german), (" ", str), (" ", german)])
def test_columns_without_a_header_are_numbered(start, separator, number, loaded):
    rows = [[size, count, y] for size, _, count, y in ROWS]
    data = loaded(start + text(separator, number, [], rows), target=("3",))
    assert data.preparation.feature_names == ("1", "2") and np.array_equal(data.X, X[:, [0, 2]])


def test_spellings_of_a_label_are_merged_only_on_request(loaded):
    content = CLEAN.replace("Oslo", "OSLO", 1).replace("New York", "New  York.", 1)
    with pytest.raises(InputError, match=r"line 3: column 'city'.*'New York'.*--spellings merge"):
        loaded(content)
    data = loaded(content, spellings="merge")
    assert data.preparation.feature_names == ("size", "city=Oslo", "count") and np.array_equal(data.X, X)
    assert len(loaded(content, spellings="keep").preparation.columns[1].levels) == 4


@pytest.mark.parametrize(
    "content", ["x^2,x,y\n1,1,2\n4,2,3\n", "g x y\nx^a 1 2\nb 2 3\n", "xڀ,x,y\n1,1,2\n4,2,3\n"]
)
def test_text_that_starts_as_compressed_data_does_is_read(content, loaded):
    data = loaded(content)
    assert data.X[:, 1].tolist() == [1, 2] and data.y.tolist() == [2, 3]


def test_names_may_be_numbers_or_in_another_case(loaded):
    assert loaded("2019,2020,Y\n1,2,3\n4,5,7\n5,1,2\n").preparation.feature_names == ("2019", "2020")
    years = loaded("2019,2020\n1,2\n4,5\n5,1\n", target=("2020",), reading={"header": True})
    assert years.y.tolist() == [2, 5, 1]


def test_a_table_of_text_has_a_header_unless_its_first_row_recurs(loaded):
    body = "red,yes\nblue,no\n" * 4
    assert len(loaded("Title\ncolour,y\n" + body).y) == len(loaded(body, target=("2",)).y) == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("5.5", "about 5.5"), "line 6: column 'size' holds 'about 5.5'"),
        ("Title\n\n" + CLEAN.replace("Oslo", '"Os\nlo"', 1).replace("5.5", "x"), "line 9: column 'size'"),
        (CLEAN.replace("5.5", "inf"), "line 6.*too large"),
        (CLEAN.replace("5.5", "5,5"), "line 6 has 5 cells"),
        (CLEAN.replace("5.5,", ""), "line 6 has 3 cells"),
        (CLEAN[:-9], "line 7 has 2 cells"),
        (CLEAN.replace("5.5", '"5.5'), "line 6 opens a quote"),
        (text(";").replace("5.5", "5,5"), "line 6.*decimal mark"),
        ("x;y\n1.200;3\n2.500;4\n950;6\n", "line 2.*'1.200'.*--decimal"),
        ("x\ty\n950\t3\n2.500\t4\n12\t6\n", "line 3.*'2.500'.*--decimal"),
        ("x\ty\n950\t3\n2,500\t4\n12\t6\n", "line 3.*'2,500'.*--decimal"),
        ("x,y\n1,5,2,5\n3,5,4,5\n3,1,4,2\n", "line 2 has 4 cells"),
        ("x,y\n1,5,2,5,1,5\n3,5,4,5,2,5\n3,1,4,2,7,5\n", "line 1 has 2 names"),
        (CLEAN.replace("Oslo", "Malmö").encode("cp1252"), "line 2 is not utf-8.*--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le"),
        (CLEAN.replace("count", "size"), "2 columns .* are named 'size'"),
        (CLEAN.replace(",y", ",yy"), "no column 'y'.*Did you mean 'yy'"),
        ("", "is empty"),
        ("a,y\n", "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_or_a_doubt_is_named(content, message, loaded):
    with pytest.raises(InputError, match=message):
        loaded(content)


def test_options_settle_what_the_file_does_not(loaded):
    doubtful = "x;y\n1.200;3\n2.500;4\n950;6\n"
    assert loaded(doubtful, reading={"decimal": ","}).X[:, 0].tolist() == [1200, 2500, 950]
    assert loaded(doubtful, reading={"decimal": "."}).X[:, 0].tolist() == [1.2, 2.5, 950]
    swedish = text(":").replace("Oslo", "Örebro").encode("cp1252")
    data = loaded(swedish, reading={"encoding": "cp1252", "separator": ":"})
    assert data.preparation.feature_names[1] == "city=Örebro"


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("7;?;1", 5),
        ("7; 5 ;1", 5),
        ("7;1,5;1", 1.5),
        ("7,5;1.500;1", "line 3002.*--decimal"),
        ("7;five;1", "line 3002: column 'b'"),
        ("7;1", "line 3002 has 2 cells"),
        ("7;1;1;1", "line 3002 has 4 cells"),
    ],
)
def test_a_surprise_far_down_a_file_is_treated_as_one_near_the_top(last, outcome, loaded):
    content = "a;b;y\n" + "".join(f"{i};5;{i % 7}\n" for i in range(3000)) + last + "\n"
    if isinstance(outcome, str):
        with pytest.raises(InputError, match=outcome):
            loaded(content)
    else:
        assert loaded(content).X[-1, 1] == outcome


def test_a_last_row_with_a_level_called_average_is_data(loaded):
    assert len(loaded("grade,x,y\n" + "good,1,2\npoor,3,3\n" * 3 + "average,4,1\n").y) == 7


def test_an_unlabelled_last_row_of_sums_is_skipped(loaded):
    data = loaded("x;shop;y\n" + "300,5;a;2\n400,5;b;3\n" * 3 + "2.103,0;;15\n")
    assert data.y.tolist() == [2, 3] * 3 and "Skipped line 8, a sum." in data.notes


def test_a_last_row_that_only_happens_to_be_a_sum_is_data(loaded):
    assert len(loaded("x,y\n1,3\n1,3\n2,6\n4,12\n8,24\n").y) == 5
    assert len(loaded("x,z,y\n" + "1,1,1\n2,2,2\n" * 3 + "9,9,4\n").y) == 7


def test_subtotals_are_skipped_wherever_they_stand(loaded):
    data = loaded("shop,x,y\n" + "a,1,2\nb,3,3\nSubtotal,4,5\n" * 2)
    assert data.y.tolist() == [2, 3, 2, 3] and "Skipped 2 subtotals, from line 4." in data.notes


def test_a_single_column_may_have_decimal_commas(tmp_path):
    (tmp_path / "t.csv").write_text("dose\n1,5\n2,25\n")
    assert read_numbers(read_table(tmp_path / "t.csv"), "dose").values.to_list() == [1.5, 2.25]


def test_a_small_file_that_stands_for_a_huge_table_is_refused(loaded):
    with pytest.raises(InputError, match="Delete its empty lines"):
        loaded(("1," * 49_999 + "1\n") * 12 + "\n" * 10_000_000)


def test_a_stray_inch_mark_is_text(loaded):
    data = loaded("pipe,y\n" + '5" wide,1\nthin,2\nthin,4\n' * 3)
    assert data.preparation.columns[0].levels == ('5" wide', "thin") and len(data.y) == 9


@pytest.mark.parametrize(
    ("name", "target", "options", "rows", "expected"),
    [
        ("Advertising.csv", "Sales", {}, 200, [2.93888937, 0.04576465, 0.18853002, -0.00103749]),
        (
            "Auto.csv",
            "mpg",
            {"features": ("horsepower",), "missing": "drop"},
            392,
            [39.93586102, -0.15784473],
        ),
        ("winequality-red.csv", "quality", {}, 1599, {0: 21.96520845, 2: -1.08359026, 11: 0.27619770}),
        ("AirQualityUCI.csv", "AH", {"features": ("T,RH",)}, 9357, [-23.23313143, 0.60674326, 0.26497420]),
        ("ENB2012_data.xlsx", "Y1", {"features": ("X1,X7",)}, 768, [-27.84316289, 59.35905261, 20.43796832]),
        ("titanic.csv", "Survived", {}, 891, {}),
    ],
)
def test_published_tables_give_their_answers(name, target, options, rows, expected, reference_data, loaded):
    data = loaded((reference_data / "untidy" / name).read_bytes(), name, target=(target,), **options)
    theta = np.linalg.lstsq(np.c_[np.ones(rows), data.X], data.y)[0]
    for j, value in expected.items() if isinstance(expected, dict) else enumerate(expected):
        assert theta[j] == pytest.approx(value, abs=1e-7)
