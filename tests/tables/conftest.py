import pytest

from jaxreg.tables.dataset import load_dataset
from jaxreg.tables.options import Reading, Source


@pytest.fixture
def loaded(tmp_path):
    """Write text or bytes to a file, and load it with the target y."""

    def load(content, name="t.csv", model=None, reading=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        source = Source(tmp_path / name, reading=Reading(**reading or {}), **{"target": ("y",)} | options)
        return load_dataset(source, model)

    return load
