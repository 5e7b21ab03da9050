"""Where the tools are installed. Nothing here installs one."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
# The first two override OpenBLAS's choice of kernels, and the others the benchmark's choice of a cache.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE")


def peers_folder() -> Path:
    return Path(os.environ.get("JAXREG_PEERS", ROOT / ".peers")).absolute()


def rscript() -> str | None:
    return shutil.which("Rscript", path=peers_folder() / "r/bin") or shutil.which("Rscript")


def python_for(package: str) -> str:
    """The interpreter of the package's own environment, or of the peers' common one, or this one."""
    if package in ("jaxreg", "glmnet"):
        return sys.executable
    places = [peers_folder() / name / "bin/python" for name in (package, "python")]
    return str(next((place for place in places if place.exists()), sys.executable))


@cache
def version(package: str) -> str | None:
    """The installed version, or None."""
    if package == "glmnet":
        command = [rscript(), "-e", 'cat(format(packageVersion("glmnet")))']
    else:
        code = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
        command = [python_for(package), "-c", code, package]
    if command[0] is None:
        return None
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


def variables(package: str, scratch: Path) -> dict[str, str]:
    """The environment variables of a tool's process, which keeps its files and its cache in `scratch`."""
    kept = {name: value for name, value in os.environ.items() if name not in UNSET}
    threads = {"OPENBLAS_NUM_THREADS": "1"} if package == "glmnet" else {}  # it has a process on each core
    cache = {"XDG_CACHE_HOME": str(scratch / "cache")} if package == "jaxreg" else {}
    return kept | threads | cache | {"JAXREG_PEERS": str(peers_folder()), "TMPDIR": str(scratch)}
