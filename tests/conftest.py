from pathlib import Path

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)  # for the tests of a mesh; the first stays the default


@pytest.fixture(scope="session")
def reference_data():
    """Published data sets. They are other people's, so they are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data folder is absent")
    return folder
