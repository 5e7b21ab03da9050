import logging
import os
from pathlib import Path

import jax
import pytest

from jaxreg.design.cache.executables import LOADED

jax.config.update("jax_num_cpu_devices", 4)  # for the tests of a mesh; the first stays the default
# Compiling takes most of the tests' time. The processes that they start read these too.
QUICK_COMPILER = " --xla_backend_optimization_level=0 --xla_cpu_use_new_xtile_lowering=false"
os.environ["XLA_FLAGS"] = (os.environ.get("XLA_FLAGS", "") + QUICK_COMPILER).strip()


@pytest.fixture(scope="session", autouse=True)
def shared_programs(tmp_path_factory):
    """The workers of one run, and the processes that they start, share a cache outside the user's home."""
    own = tmp_path_factory.getbasetemp()
    run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    (folder := run / "jaxreg").mkdir(mode=0o700, exist_ok=True)
    # Naming the folder also turns on JAX's own cache there, for the programs of the tests themselves.
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        patch.setenv("XDG_CACHE_HOME", str(run))
        yield


@pytest.fixture(scope="session", autouse=True)
def loading_counts_as_compiling():
    """A test that watches `jax.log_compiles` must see a new program, though another has left it on disk."""

    def log(event, seconds, fun_name=None, **_):
        if event == LOADED and jax.config.jax_log_compiles:
            logging.getLogger("jax").warning("Compiling %s, or rather loading it", fun_name)

    jax.monitoring.register_event_duration_secs_listener(log)


@pytest.fixture(autouse=True)
def temporary_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))  # for `experiments`, in a new process


@pytest.fixture(scope="session")
def reference_data():
    """Published data sets. They are other people's, so they are kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data folder is absent")
    return folder
