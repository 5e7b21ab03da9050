import sys

import pytest

from jaxreg import InputError
from jaxreg.user_code import load_object


def test_a_file_runs_as_a_module_beside_its_neighbours_and_prints_to_stderr(tmp_path, capsys):
    (tmp_path / "neighbour_of_mine.py").write_text("value = 3")
    source = "from neighbour_of_mine import value\nprint('hello')\nif __name__ == '__main__': value = 0"
    (tmp_path / "json.py").write_text(source)
    path = list(sys.path)
    assert load_object("json.py:value", tmp_path) == 3
    assert capsys.readouterr() == ("", "hello\n")
    assert sys.path == path
    assert hasattr(sys.modules["json"], "dumps")


def test_an_edit_is_seen_at_once(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(f"value = {value}")
        assert load_object(f"{tmp_path / 'mine.py'}:value") == value


@pytest.mark.parametrize(
    ("spec", "source", "words"),
    [
        ("mine.py", "", "FILE.py:NAME"),
        ("other.py:f", "", "no file"),
        ("mine.py:f", "def g(): pass", "Name one of g"),
        ("mine.py:f", "def f(:", "SyntaxError"),
        ("mine.py:f", "raise SystemExit(0)", "SystemExit"),
    ],
)
def test_what_cannot_be_loaded_is_refused_with_the_cause(tmp_path, spec, source, words):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=words):
        load_object(spec, tmp_path)
