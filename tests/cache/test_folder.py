"""Whatever is wrong with the folder or an entry, the job compiles and goes on."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from jaxreg.design.cache import executables
from jaxreg.design.cache import folder as files

COMPILED, LOADED = ([2, 4, 6], "compiled"), ([2, 4, 6], "loaded")
pytestmark = pytest.mark.filterwarnings("error")


def failing(error):
    def call(*_, **__):
        raise error

    return call


def test_the_folder_and_its_entries_are_private_under_any_umask(anew, folder):
    before = os.umask(0)
    try:
        assert [anew(), anew()] == [COMPILED, LOADED]
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_the_settings_name_another_folder_or_none(anew, folder, setting):
    setting("jax_compilation_cache_dir", "programs")
    assert [anew(), anew()] == [COMPILED, LOADED]
    assert len(os.listdir("programs")) == 1
    setting("jax_enable_compilation_cache", False)
    assert anew() == COMPILED and not folder.exists()


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]],
    ids=["empty", "cut short", "one bit"],
)
def test_a_damaged_entry_is_replaced(anew, folder, damage):
    anew()
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [anew(), anew()] == [COMPILED, LOADED]


def test_an_entry_under_the_name_of_another_is_replaced(anew, folder):
    anew()
    [entry] = folder.iterdir()
    anew(lambda z: -z)
    [other] = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert [anew(), anew()] == [COMPILED, LOADED]


@pytest.mark.parametrize("step", ["serialize", "deserialize_and_load", "environment"])
def test_a_failure_inside_jax_costs_only_the_compilation(anew, monkeypatch, step):
    monkeypatch.setattr(executables, step, failing(RuntimeError("another version")))
    assert [anew(), anew()] == [COMPILED, COMPILED]


@pytest.mark.parametrize(
    ("module", "call", "code"), [(files, "mkstemp", errno.EROFS), (os, "replace", errno.ENOSPC)]
)
def test_a_read_only_or_full_folder_is_read_and_left_as_it_was(anew, folder, monkeypatch, module, call, code):
    anew()
    before = list(folder.iterdir())
    monkeypatch.setattr(module, call, failing(OSError(code, os.strerror(code))))
    monkeypatch.setattr(os, "utime", failing(OSError(code, os.strerror(code))))
    assert [anew(lambda z: -z), anew()] == [([-1, -2, -3], "compiled"), LOADED]
    assert list(folder.iterdir()) == before


def test_a_folder_that_cannot_be_made_is_done_without(anew, folder, monkeypatch):
    folder.write_text("a file")
    assert anew() == COMPILED
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setattr(Path, "home", failing(RuntimeError("no home")))
    assert anew() == COMPILED


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777, None], ids=["group", "others", "sticky", "another's"])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(anew, folder, monkeypatch, mode):
    anew()
    if mode:
        folder.chmod(mode)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    anew(lambda z: -z)
    assert anew() == COMPILED and len(os.listdir(folder)) == 1


def test_an_entry_that_others_can_write_to_is_replaced(anew, folder):
    anew()
    next(folder.iterdir()).chmod(0o666)
    assert [anew(), anew()] == [COMPILED, LOADED]


def test_the_entries_used_longest_ago_go_and_other_files_stay(folder, setting):
    assert files.chosen_folder().most_bytes == 100_000_000
    setting("jax_compilation_cache_max_size", 3500)
    cache = files.chosen_folder()
    (folder / "notes").write_bytes(bytes(5000))
    for key in "abcade":
        time.sleep(0.02)  # a file's times are coarse
        if cache.read(key) is None:
            cache.write(key, bytes(1000))
    cache.write("too large", bytes(3500))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "d", "e", "notes"]


def test_writers_and_readers_at_once_see_whole_entries(folder):
    cache, contents = files.chosen_folder(), [bytes([i]) * 200_000 for i in range(4)]

    def use(content):
        return [cache.write("key", content) or cache.read("key") for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert all(found in contents for seen in pool.map(use, contents) for found in seen)
    assert len(os.listdir(folder)) == 1
