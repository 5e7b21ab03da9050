import csv

import numpy as np
import pytest

from jaxreg.tables.writing import csv_text


def test_formulas_become_text_and_numbers_keep_every_digit():
    labels = ["=1+1", "@a", " +x", "-1.5", "-", 'a,"b"']
    rows = list(csv.reader(csv_text({"=name": labels, "x": np.r_[-1 / 3, np.full(5, np.nan)]}).splitlines()))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@a", "' +x", "-1.5", "-", 'a,"b"']
    assert float(rows[1][1]) == -1 / 3 and rows[2][1] == ""


@pytest.mark.parametrize("separator", ",;\t")
def test_no_separator_makes_a_formula_of_a_label(separator):
    labels = ["a;=1+1", "a\t@b", 'a;"=1', "a\n-b", "＝1+1", "a; ＋1", "a;;=1;=2", "a; \t=1"]
    text = csv_text({"x": np.ones(len(labels)), "p;=1": labels})
    cells = [cell for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
    assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@＝＋"))] == []
    assert csv_text({"a;b": ["c;d-e"]}) == "a;b\nc;d-e\n"
