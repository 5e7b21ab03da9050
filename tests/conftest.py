from pathlib import Path

import jax
import pytest

from jaxreg.solvers import compact

jax.config.update("jax_num_cpu_devices", 4)  # for the tests of a mesh; the first stays the default


@pytest.fixture(scope="session")
def reference_data():
    """Published data sets. They are other people's, so they are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data folder is absent")
    return folder


@pytest.fixture(params=["as routed", "without the compact solver"])
def either_route(request, monkeypatch):
    """Small problems seldom reach the general solvers, unless the compact one is taken out."""
    if request.param != "as routed":
        monkeypatch.setattr(compact, "suits", lambda problem: False)
