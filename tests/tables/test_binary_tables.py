import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from jaxreg import InputError

X, Y = [1 / 3, 1.25e-13, 123456789.125, 1.234], [1.0, 2.5, 4.0, 3.0]


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i + 2, 1, row)


def test_a_workbook_keeps_its_digits_and_loses_its_title_dates_and_total(tmp_path, loaded):
    body = [[datetime.date(2024, 1, 1 + i), X[i], i % 2 == 0, Y[i]] for i in range(4)]
    rows = [["Report"], [], ["day", "x", "ok", "y"], *body, ["Total", 1, None, 10.5]]
    workbook(tmp_path / "t.XLSX", {"blank": [], "notes": [["Read me"]], "data": rows})
    data = loaded(None, "t.XLSX")
    assert data.preparation.feature_names == ("x", "ok=true")
    assert data.X.T.tolist() == [X, [1, 0, 1, 0]] and data.y.tolist() == Y


def test_a_sheet_is_chosen_by_name_and_a_stray_cell_by_its_row(tmp_path, loaded):
    rows = [["x", "y"], [1, 2], [2, 3], ["three", 5], [4, 1]]
    workbook(tmp_path / "t.xlsx", {"first": rows, "second": rows[:3]})
    assert loaded(None, "t.xlsx", reading={"sheet": "Second"}).y.tolist() == [2, 3]
    with pytest.raises(InputError, match="row 6: column 'x' holds 'three'"):
        loaded(None, "t.xlsx")
    with pytest.raises(InputError, match="'first', 'second'"):
        loaded(None, "t.xlsx", reading={"sheet": "third"})


@pytest.mark.parametrize("decimal", [None, ","])
def test_decimal_commas_typed_as_text_leave_a_sheets_true_numbers_alone(decimal, tmp_path, loaded):
    rows = [["typed", "y"], ["1,5", 1.234], ["2.000,5", 2.345], ["3,25", 4.125]]
    workbook(tmp_path / "t.xlsx", {"data": rows})
    data = loaded(None, "t.xlsx", reading={"decimal": decimal})
    assert data.X[:, 0].tolist() == [1.5, 2000.5, 3.25] and data.y.tolist() == [1.234, 2.345, 4.125]


@pytest.mark.parametrize("decimal", [None, ","])
def test_true_numbers_and_typed_ones_share_a_column(decimal, tmp_path, loaded):
    x = [1.234, "1,5", "2,25", -0.05, "1.234", 1.25e-13, 7]
    workbook(tmp_path / "t.xlsx", {"data": [["x", "y"], *zip(x, [2.345] * 6 + ["n/a"], strict=True)]})
    data = loaded(None, "t.xlsx", reading={"decimal": decimal})
    assert data.X[:, 0].tolist() == [1.234, 1.5, 2.25, -0.05, 1234, 1.25e-13] and set(data.y) == {2.345}


def test_true_numbers_do_not_settle_the_mark_of_a_typed_one(tmp_path, loaded):
    workbook(tmp_path / "t.xlsx", {"data": [["x", "y"], [1.5, 1], ["1,234", 2], [2.125, 4]]})
    with pytest.raises(InputError, match=r"row 5: column 'x' holds '1,234'.*--decimal"):
        loaded(None, "t.xlsx")
    assert loaded(None, "t.xlsx", reading={"decimal": ","}).X[:, 0].tolist() == [1.5, 1.234, 2.125]
    assert loaded(None, "t.xlsx", reading={"decimal": "."}).X[:, 0].tolist() == [1.5, 1234, 2.125]


def test_a_cell_in_the_far_corner_of_a_sheet_is_refused(tmp_path, loaded, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**10))
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write("XFD1048576", 1)
    with pytest.raises(InputError, match="1,048,576 rows and 16,384 columns"):
        loaded(None, "t.xlsx")


def test_parquet_columns_are_used_by_their_type(tmp_path, loaded):
    columns = {
        "x": X,
        "code": pl.Series(["1", "2", "1", "2"], dtype=pl.Categorical),
        "day": [datetime.date(2024, 1, 1)] * 4,
        "list": [[1], [2], [3], []],
        "y": Y,
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "t[1].parquet")
    data = loaded(None, "t[1].parquet")
    assert data.preparation.feature_names == ("x", "code=2") and data.X[:, 0].tolist() == X


@pytest.mark.parametrize("start", [4, 30, -40])
def test_a_damaged_parquet_file_gives_an_input_error_and_prints_nothing(start, tmp_path, loaded, capfd):
    pl.DataFrame({"x": X, "y": Y}).write_parquet(tmp_path / "t.parquet", compression="uncompressed")
    content = bytearray((tmp_path / "t.parquet").read_bytes())
    content[start : start + 30] = b"\xff" * 30
    with pytest.raises(InputError, match="damaged"):
        loaded(bytes(content), "t.parquet")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7, 3, 3, 7]),
        pd.Index([0.5, 9, 2, 4], name="key"),
        pd.MultiIndex.from_arrays([list("aabb"), [1, 2, 1, 2]]),
    ],
)
def test_a_pandas_index_in_parquet_is_no_feature(index, tmp_path, loaded):
    pd.DataFrame({"x": X, "y": Y}, index).to_parquet(tmp_path / "t.parquet")
    assert loaded(None, "t.parquet").preparation.feature_names == ("x",)


def test_numpy_files_have_numbered_or_named_columns(tmp_path, loaded):
    np.save(tmp_path / "plain.npy", np.c_[X, Y].astype(">f8"))
    np.save(tmp_path / "fields.npy", np.rec.fromarrays([X, Y], names="x,y"))
    np.savez(tmp_path / "arrays.npz", X=np.c_[X, X], y=Y)
    for name, target, features in [
        ("plain.npy", "2", ("1",)),
        ("fields.npy", "y", ("x",)),
        ("arrays.npz", "y", ("X1", "X2")),
    ]:
        data = loaded(None, name, target=(target,))
        assert (data.preparation.feature_names, data.X[:, 0].tolist(), data.y.tolist()) == (features, X, Y)


def test_pickled_arrays_are_refused(tmp_path, loaded):
    np.savez(tmp_path / "t.npz", y=np.array([{}, {}]))
    with pytest.raises(InputError, match="cannot read"):
        loaded(None, "t.npz")


def test_a_table_past_the_width_limit_is_refused(tmp_path, loaded):
    np.save(tmp_path / "t.npy", np.zeros((1, 100_001), bool))
    with pytest.raises(InputError, match="limit is 100,000"):
        loaded(None, "t.npy")


def test_long_columns_keep_their_rows_together(tmp_path, loaded):
    x = np.arange(150_000.0)
    y = np.where(x % 1000 == 7, np.nan, x)
    np.savez(tmp_path / "t.npz", x=x, odd=x % 2 == 1, y=y)
    data = loaded(None, "t.npz")
    assert len(data.y) == 149_850 and np.array_equal(data.X, np.c_[data.y, data.y % 2])


@pytest.mark.parametrize("writer", ["pandas", "arrow"])
def test_numbers_that_parquet_marks_as_a_category_are_levels(writer, tmp_path, loaded):
    site, y, path = [1, 1, 2, 2, 30, 30], [1, 1, 5, 5, 2, 2.0], tmp_path / "t.parquet"
    if writer == "pandas":
        pd.DataFrame({"site": pd.Categorical(site), "y": y}).to_parquet(path)
    else:
        parquet.write_table(pa.table({"site": pa.array(site).dictionary_encode(), "y": y}), path)
    assert loaded(None, path.name).preparation.feature_names == ("site=1", "site=2", "site=30")
    as_target = loaded(None, path.name, target=("site",))
    assert as_target.model_name == "linear" and as_target.y.tolist() == site
