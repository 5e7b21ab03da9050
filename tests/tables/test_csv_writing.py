import csv

import numpy as np

from jaxreg.tables.writing import csv_text


def test_formulas_become_text_and_numbers_keep_every_digit():
    labels = ["=1+1", "@a", " +x", "-1.5", "-", 'a,"b"']
    rows = list(csv.reader(csv_text({"=name": labels, "x": np.r_[-1 / 3, np.full(5, np.nan)]}).splitlines()))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@a", "' +x", "-1.5", "-", 'a,"b"']
    assert float(rows[1][1]) == -1 / 3 and rows[2][1] == ""
