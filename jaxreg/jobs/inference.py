"""A fit's degrees of freedom and standard errors, computed from the caller's rows when first asked for."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from jaxreg.design.precision import working_precision
from jaxreg.design.threads import in_threads
from jaxreg.errors import InputError
from jaxreg.jobs.task import Task
from jaxreg.model import Params
from jaxreg.results.fit import Inference
from jaxreg.solvers.problem import Moments
lazy from jaxreg.solvers.sensitivity.curvature import Surface
lazy from jaxreg.solvers.sensitivity.uncertainty import uncertainty

CHUNK_ENTRIES = 2**21  # summed in one call


def surface_of(task: Task, spread: Moments) -> Surface:
    """The cost on all rows."""
    return Surface(task.whole, spread)


@dataclass(frozen=True)
class Inferrer:
    """Holds the caller's arrays, not copies, with a checksum that shows whether they are still the same."""

    task: Task
    spread: Moments
    checksum: list

    @classmethod
    def of(cls, task: Task) -> Inferrer:
        return cls(replace(task), task.spread, _checksum(task))  # a new task has cached nothing on a device

    def __call__(self, params: Params, lam: float | np.ndarray) -> Inference:
        """For w of shape (outputs, n), and b of shape (outputs,)."""
        task, place = replace(self.task), self.task.placement
        with working_precision(place.dtype), place.scope(), np.errstate(all="ignore"):
            if _checksum(task) != self.checksum:
                raise InputError(
                    "X or y has been changed since the fit, and degrees of freedom and standard errors are "
                    "computed from them when first asked for. Fit again, and ask before changing the arrays."
                )
            surface = surface_of(task, self.spread)
            dof, errors = uncertainty(surface, params, np.broadcast_to(lam, len(params.b)))
        if errors is not None:
            errors = as_returned(errors, task.outputs)
        return Inference(dof if surface.squared and task.outputs else float(dof[0]), errors)


def as_returned(params: Params, outputs: tuple[int, ...]) -> Params:
    """From w (outputs, n) and b (outputs,) to the shapes that the caller sees."""
    return Params(params.w.T.copy().reshape(-1, *outputs), params.b.copy().reshape(outputs)[()])


def _checksum(task: Task) -> list:
    """Of X and y, far quicker than a hash. The weights are the job's own copy; a JAX array cannot change."""
    arrays = [a for a in (task.data.X, task.data.y) if isinstance(a, np.ndarray)]
    arrays = [a.T if a.flags.f_contiguous and a[0].size > len(a) else a for a in arrays]
    chunks = [part for a in arrays for part in np.array_split(a, -(-a.size // CHUNK_ENTRIES))]

    def digest(chunk: np.ndarray) -> tuple:
        values = chunk.reshape(len(chunk), -1)
        # Sums of bits see the last digit, but two changes of sign cancel there. The projection sees those.
        bits = values.view(f"u{chunk.itemsize}")
        waves = np.cos(np.arange(len(chunk), dtype=np.float32))
        sums = np.einsum("ij->i", bits, dtype=np.uint64), waves @ values
        return chunk.shape, *map(zlib.crc32, sums)

    return list(in_threads(digest, chunks, task.placement, 10 * chunks[0].size))
