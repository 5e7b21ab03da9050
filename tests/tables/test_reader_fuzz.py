"""Whatever the bytes, a reader gives finite rows or an InputError. FUZZ_CASES lengthens the run."""

import csv
import io
import os
import random

import numpy as np
import polars as pl
import pytest

from jaxreg import InputError

CASES = int(os.environ.get("FUZZ_CASES", 250))
TEXT = "a,b,c,y\n1.5,u,2024-01-01,1\n2.5,v,2024-01-02,3\n,u,2024-01-03,2\n4,v,2024-01-04,7\n"
PIECES = [
    *',;\t| "\n\r\0.-#$%()\ufeff\x1f\u0663²é',
    *[
        "Total",
        "NA",
        "inf",
        "1e999",
        "1,234",
        "9" * 30,
        "y",
        "\n\n",
        '""',
        "sep=",
        ",,,",
        "kg",
        "  ",
        "12:30",
    ],
]


def outcome(loaded, content, name, rng):
    options = rng.choice(
        [{}, {}, {"missing": "drop"}, {"groups": "b"}, {"categorical": ("a",)}, {"weights": "a"}]
    )
    try:
        data = loaded(content, name, target=(rng.choice("yyyb2"),), **options)
    except InputError:
        return False
    assert np.isfinite(data.X).all() and data.X.shape == (len(data.y), data.preparation.feature_count)
    return True


def test_mutated_text(loaded):
    rng, read = random.Random(0), 0
    for _ in range(CASES):
        text = TEXT.replace(",", rng.choice(",,;\t "))
        for _ in range(rng.choice([1, 1, 2, 4, 12])):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.choice([0, 0, 1, 3, 20, 200]) :]
        read += outcome(loaded, text, "t.csv", rng)
    assert 0 < read < CASES


@pytest.mark.parametrize("name", ["t.xlsx", "t.npy", "t.npz", "t.txt", "t.parquet"])
def test_mutated_bytes(name, loaded):
    frame, file, rng = pl.read_csv(TEXT.encode()).fill_null(0), io.BytesIO(), random.Random(1)
    records = np.rec.fromarrays([np.array(column.to_list()) for column in frame], names=frame.columns)
    {
        "t.xlsx": frame.write_excel,
        "t.npy": lambda file: np.save(file, records),
        "t.npz": lambda file: np.savez(file, **{column: records[column] for column in frame.columns}),
        "t.txt": frame.write_csv,
        "t.parquet": frame.write_parquet,
    }[name](file)
    read = 0
    for _ in range(CASES // 5):
        content = bytearray(file.getvalue())
        content[rng.randrange(len(content))] = rng.randrange(256)
        read += outcome(loaded, bytes(content[: rng.choice([None] * 5 + [len(content) // 2])]), name, rng)
    assert 0 < read < CASES // 5


def saved_by_someone(rng):
    """A random table, as columns of values and as text in a random style."""
    m, separator = rng.choice([4, 7, 30]), rng.choice(",;\t| ")
    makers = [
        lambda i: rng.randrange(-50, 9000),
        lambda i: round(rng.gauss(0, 3000), 2),
        lambda i: round(rng.random(), 3),
        lambda i: ["New York", "Oslo"][i % 2],
        lambda i: ["a, b", "7 c"][i % 2],
    ]
    chosen = {f"col {j}": rng.choice(makers) for j in range(rng.randrange(1, 5))} | {"y": makers[1]}
    columns = {
        name: [make(i) for i in range(m)] for name, make in rng.sample(list(chosen.items()), len(chosen))
    }
    marks, grouping = str.maketrans(",.", rng.choice([",.", ".,", " ,"])), rng.choice(["", ","])
    rows = [list(columns)] + [
        [cell if isinstance(cell, str) else format(cell, grouping).translate(marks) for cell in row]
        for row in zip(*columns.values(), strict=True)
    ]
    totalled = rng.random() < 0.3
    if totalled:
        sums = ["" if isinstance(values[0], str) else round(sum(values), 3) for values in columns.values()]
        rows.append([total and format(total, grouping).translate(marks) for total in sums])
    if rng.random() < 0.2:
        rows = [[str(i or ""), *row] for i, row in enumerate(rows)]
    if totalled:
        rows[-1] = ["Total", *(cell or "-" for cell in rows[-1][1:])]
    pad = [""] * (len(rows[0]) - 1) * (separator != " " and rng.random() < 0.5)
    rows = rng.choice([[], [["Sales in 2024", *pad]], [["2024", *pad], ["Made by us", *pad], []]]) + rows
    file, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(
        file, delimiter=separator, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])
    ).writerows(rows)
    return columns, file.getvalue()


def test_a_table_in_any_style_is_read_rightly_or_refused(loaded):
    rng, refused = random.Random(2), 0
    for _ in range(CASES):
        columns, text = saved_by_someone(rng)
        try:
            data = loaded(text)
        except InputError:
            refused += 1
            continue
        assert data.y.tolist() == columns.pop("y"), text
        for x, values in zip(data.X.T, columns.values(), strict=True):
            expected = [value == max(values) for value in values] if isinstance(values[0], str) else values
            assert x.tolist() == expected, text
    assert refused <= CASES / 50
