import polars as pl
import pytest

from jaxreg.tables.options import Reading
from jaxreg.tables.reading import read_table

BODY = "g,x,y\na,1,2.5\nb,2,3.5\na,4,4\nb,3,9\n"


@pytest.mark.parametrize(
    "closing",
    [
        "Total,10,19\nAverage,2.5,4.75",
        "Sum:,10,19\nMean,2.5,4.75\nStd. dev.,1.3,2.9\nCount,4,4\n,,\nSource: a survey,,",
        "All regions total,10,19",
        "Gesamtergebnis,10,19",
        "Σ,10,19",
    ],
)
def test_a_closing_block_of_totals_and_statistics_is_not_fitted(closing, loaded):
    assert loaded(f"{BODY}{closing}\n").y.tolist() == [2.5, 3.5, 4, 9]


@pytest.mark.parametrize("closing", ["Max,5,1", "Max,5,1\nTotal,15,20", "Colgate Total,5,1"])
def test_a_name_that_only_sounds_like_a_statistic_is_fitted(closing, loaded):
    assert loaded(f"{BODY}{closing}\n").y.tolist() == [2.5, 3.5, 4, 9, 1]


def test_a_spreadsheets_group_totals_are_not_fitted(loaded):
    text = "g,x,y\na,1,2\na,2,3\na Total,3,5\nb,1,7\nb,4,1\nb Total,5,8\nGrand Total,8,13\n"
    assert loaded(text).y.tolist() == [2, 3, 7, 1]


@pytest.mark.parametrize(
    "text",
    [
        ",x,y\n0,2,3\n1,5,4\n2,1,9\n0,7,2\n1,4,4\n2,6,1\n",
        ",Unnamed: 0.1,Unnamed: 0,x,y\n0,0,0,2,3\n1,1,1,5,4\n2,2,2,1,9\n",
        "#,date,x,y\n1,20240101,2,3\n2,20240105,5,4\n3,20240201,1,9\n",
        "sold on,x,y\n45300,2,3\n45305,5,4\n45330,1,9\n",
        "x    y\n---  ---\n1    2\n3    4\n5    7\n",
        "| x | y |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n| 5 | 7 |\n",
    ],
)
def test_row_numbers_dates_and_rules_are_not_features(text, loaded):
    assert loaded(text).preparation.feature_names == ("x",)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("x,z\n1,2\nNA,NA\n3,4\n?,?\n", 4),
        ('x\n1\n""\n3\n\n', 3),
        ("g,x,z\na,1,2\nNew York,,\n", 2),
        ("g,x,z\na,1,2\n,,\nb,3,4\nSource: a survey,,\n", 2),
    ],
)
def test_a_row_of_gaps_is_a_row_to_predict(text, rows, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert len(read_table(tmp_path / "t.csv", Reading(predicting=True))) == rows


def test_parquet_has_no_spacing_rows(tmp_path):
    pl.DataFrame({"x": [None, 1.0, None], "g": [None, "a", None]}).write_parquet(tmp_path / "t.parquet")
    assert len(read_table(tmp_path / "t.parquet")) == 3


@pytest.mark.parametrize("predicting", [False, True])
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("firm,x\nShell,0.5\nTotal,0.7\nBP,0.1\nTotal,0.3\n", 4),
        ("firm,x\nShell,0.5\nBP,0.1\nTotal,0.3\n", 3),  # also the mean
        ("firm,x\nShell,0\nBP,1\nEni,0\nTotal,1\n", 4),
        (BODY + "Total Energies,3,1\n", 5),
        (BODY + "Max,5,1\nTotal,2,2\n", 6),
        ("g,x,y\nColgate,1,2\nColgate Total,5,1\nSubtotal,3,3\nb,4,4\n", 4),
        ("g,x,y\na,$1,5%\nb,$2,9%\nc,$4,1%\nd,$3,2%\nTotal,$10,3%\n", 4),
        ("g;x;y\na;1.000,5;1\nb;2.000;2\nTotal;3.000,5;3\n", 2),
    ],
)
def test_a_total_is_skipped_only_if_its_numbers_bear_it_out(text, rows, predicting, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert len(read_table(tmp_path / "t.csv", Reading(predicting=predicting))) == rows


def test_a_long_name_with_gaps_is_a_row_to_predict(tmp_path):
    (tmp_path / "t.csv").write_text(BODY + "Bank of New York,,\n")
    assert len(read_table(tmp_path / "t.csv", Reading(predicting=True))) == 5


@pytest.mark.parametrize("firm", ["Total", "Eni"])
def test_one_small_sum_does_not_outweigh_the_other_numbers(firm, loaded):
    rows = [f"{('Shell', 'BP', firm)[i % 3]},{int(i < 3)},{i}.5,{i % 9}\n" for i in range(29)]
    assert len(loaded("co,spills,x,y\n" + "".join(rows) + "Total,3,19.2,7.1\n").y) == 30


@pytest.mark.parametrize(
    "body", ["Total,1,2\nb,2,3\nTotal,3,5\n", "Oral Total,4,1\nOral,1,2\nb,4,4\nOral,0,0\nOral Total,9,7\n"]
)
def test_a_label_that_names_data_above_is_data_whatever_its_numbers(body, loaded):
    assert len(loaded("g,x,y\n" + body).y) == body.count("\n")
