"""Where a job computes, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxreg.errors import InputError
from jaxreg.rows.precision import exact_arithmetic, read_dtype, working_precision

_EXTRAS = {"gpu": "cuda", "cuda": "cuda", "tpu": "tpu"}


@dataclass(frozen=True)
class Placement:
    device: Any
    dtype: np.dtype

    @property
    def on_host(self) -> bool:
        return self.device.platform == "cpu"

    @property
    def name(self) -> str:
        return "cpu" if self.on_host else f"{self.device.platform} ({self.device.device_kind})"

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def put(self, array: Any, dtype: Any = None) -> jax.Array:
        """A small array on the device; floats take the working precision unless told."""
        array = np.asarray(array)
        if array.dtype.kind == "f":
            array = array.astype(dtype or self.dtype, copy=False)
        return jax.device_put(array, self.device)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """JAX's settings hold for one thread, so every thread of a job enters this."""
        with exact_arithmetic(self.dtype), jax.default_device(self.device):
            yield


@contextmanager
def placed(X: Any = None, device: Any = None, dtype: Any = None, mesh: Any = None) -> Iterator[Placement]:
    """The scope of a whole job: on `device`, or else where X already is, or else on JAX's default."""
    if mesh is not None:
        raise InputError("mesh is not supported yet. Leave it out.")
    chosen = _read_device(X, device)
    placement = Placement(chosen, read_dtype(dtype, chosen.platform))
    with working_precision(placement.dtype), placement.scope():
        yield placement


def _read_device(X: Any, device: Any) -> Any:
    if isinstance(device, jax.Device):
        return device
    if device is None:
        if isinstance(X, jax.Array) and not isinstance(X, jax.core.Tracer):
            return X.addressable_shards[0].device
        device = jax.config.jax_default_device
        return jax.local_devices()[0] if device is None else _read_device(X, device)
    if device not in ("cpu", *_EXTRAS):
        raise InputError(f"device is {device!r}. Give 'cpu', 'gpu', 'tpu' or one of jax.devices().")
    try:
        return jax.local_devices(backend=device)[0]
    except RuntimeError:
        raise InputError(
            f"JAX finds no {device} on this machine. If there is one, install its support with "
            f'pip install ".[{_EXTRAS.get(device)}]" in the jaxreg checkout; otherwise use device="cpu".'
        ) from None
