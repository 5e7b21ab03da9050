"""New rows are read as the training file was, and each gets a prediction."""

import polars as pl
import pytest

from jaxreg import InputError
from jaxreg.preparation.encoding import encode
from jaxreg.tables.options import Reading
from jaxreg.tables.reading import read_like, read_table


@pytest.fixture
def features(loaded, tmp_path):
    def read(training, new):
        preparation, path = loaded(training).preparation, tmp_path / "new.csv"
        path.write_text(new)
        return encode(preparation, read_like(path, Reading(predicting=True), preparation))[0]

    return read


@pytest.mark.parametrize("new", ["Shell,0.1\nBP,0.2\nTotal,0.3\n", "BP,1\nBP Total,1\nShell,2\n"])
def test_a_label_from_training_is_a_row(new, features):
    training = "co,x,y\n" + "Total,1,2\nBP Total,7,1\nShell,2,5\nBP,4,3\n" * 2
    assert len(features(training, "co,x\n" + new)) == 3


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_an_unlabelled_row_is_never_taken_for_a_sum(name, tmp_path):
    frame = pl.DataFrame({"a": [0, 1, 1, 1, 0, 3], "b": [0, 0, 1, 1, 1, 3]})
    (frame.write_csv if name == "t.csv" else frame.write_parquet)(tmp_path / name)
    assert len(read_table(tmp_path / name, Reading(predicting=True))) == 6


def test_a_name_among_numbered_rows_is_no_note(features):
    assert len(features("x,z,y\n1,2,3\n2,1,5\n4,4,4\n", "id,x,z\n1,2,1\n2,2,4\nA3,,\n")) == 3


def test_one_column_suggests_no_decimal_mark(features):
    new = "x\n1.250\n980\n"
    with pytest.raises(InputError, match="--decimal"):
        features("x;y\n1;2\n2;5\n4;3\n", new)
    assert features("x,y\n1.5,2\n2,5\n4,3\n", new)[:, 0].tolist() == [1.25, 980]
    assert features("x;y\n1,5;2\n2;5\n4;3\n", new)[:, 0].tolist() == [1250, 980]


@pytest.mark.parametrize("name", ["x", "road length"])
def test_one_column_may_have_a_space_before_its_unit(name, features):
    training = f"{name},y\n" + "".join(f"{i} m,{i % 5}\n" for i in range(20))
    assert features(training, f"{name}\n5 m\n7 m\n")[:, 0].tolist() == [5, 7]
