"""Find the object that a user names as FILE.py:NAME. Loading it runs the file."""

import sys
from contextlib import redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from jaxreg.errors import InputError


def load_object(spec: str, base: Path | str | None = None) -> Any:
    """Run FILE.py, found from the folder `base` (default: the current one), and return its NAME."""
    file, _, name = spec.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise InputError(f"{spec!r} does not name an object in a file. Write it as FILE.py:NAME.")
    path = Path(base or ".") / Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {str(path)!r}. Check the path before the colon.")
    module = _run(path.resolve())
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if _defined_in(module, value)]
        remedy = f"Name one of {', '.join(own)}" if own else "Define it at the top level of the file"
        raise InputError(f"{file} does not define {name!r}. {remedy}.")
    return getattr(module, name)


def _run(path: Path) -> ModuleType:
    """Import a file as Python runs a script: its neighbours can be imported. Its prints go to stderr."""
    name = f"_jaxreg_user_{crc32(bytes(path)):08x}"  # a file called numpy.py must not replace NumPy
    spec = spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)  # dataclasses look their module up
    sys.path.append(str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            # Not the loader's exec_module: its bytecode cache misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(
            f"running {path.name} raised {type(error).__name__}: {error}. Fix the file, and put anything "
            "that should run only as a script under `if __name__ == '__main__':`."
        ) from error
    finally:
        sys.path.remove(str(path.parent))
    return module


def _defined_in(module: ModuleType, value: Any) -> bool:
    return callable(value) and getattr(value, "__module__", None) == module.__name__
