"""Whatever the bytes, a reader gives finite rows or an InputError. FUZZ_CASES lengthens the run."""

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


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.npy", "t.npz", "t.txt"])
def test_mutated_bytes(name, loaded):
    frame, file, rng = pl.read_csv(TEXT.encode()).fill_null(0), io.BytesIO(), random.Random(1)
    records = np.rec.fromarrays([np.array(column.to_list()) for column in frame], names=frame.columns)
    {
        "t.parquet": frame.write_parquet,
        "t.xlsx": frame.write_excel,
        "t.npy": lambda file: np.save(file, records),
        "t.npz": lambda file: np.savez(file, **{column: records[column] for column in frame.columns}),
        "t.txt": frame.write_csv,
    }[name](file)
    read = 0
    for _ in range(CASES // 5):
        content = bytearray(file.getvalue())
        content[rng.randrange(len(content))] = rng.randrange(256)
        read += outcome(loaded, bytes(content[: rng.choice([None] * 5 + [len(content) // 2])]), name, rng)
    assert 0 < read < CASES // 5
