"""A guide is each fold's curvature at one point: it steers the descent, and measures the error near there."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxreg.rows.blocks import Blocks, aligned_zeros, padded
from jaxreg.rows.lanes import in_lanes
from jaxreg.rows.rows import Rows
from jaxreg.solvers import hessians
from jaxreg.solvers.accuracy import sizes
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.row_loss import RowLoss, Shape, curvatures

DRIFT = 4  # a guide is stale once some row's curvature has fallen by this factor
SINGLE_PRECISION_FROM = 3e6  # operations in a Hessian; from here float32 is tried first
POOLED_FROM = 10  # rows for each parameter; from here the folds' curvatures are much alike


class Bend(NamedTuple):
    """z, and s times the diagonal of L″ on the training rows: each (F, m, k)."""

    z: np.ndarray
    curvature: np.ndarray


class FoldGuide(NamedTuple):
    inverse: hessians.Inverse
    lam: float
    curvature: np.ndarray  # (m, k): what each row gave to the Hessian
    floor: float  # a row's curvature under this is nothing beside the penalty
    gains: np.ndarray  # (2, 2): how rounding in the gradient and in z reaches (b, w)
    single: bool  # float32 was enough


@dataclass
class Guide:
    folds: list[FoldGuide]
    on_device: Any

    def holds_at(self, bend: Bend) -> np.ndarray:
        """For each fold, whether the Hessian at `bend` is at least a fixed share of the guide's."""
        return np.array(
            [
                (now >= old.curvature - (1 - 1 / DRIFT) * np.abs(old.curvature) - old.floor).all()
                for now, old in zip(bend.curvature, self.folds, strict=True)
            ]
        )


@dataclass
class Guides:
    """Makes the guides of one problem."""

    problem: Problem
    rows: Rows  # scaled
    blocks: Blocks
    used: np.ndarray  # the row numbers in `blocks`
    columns: list[Columns]
    shape: Shape
    weights: np.ndarray = field(init=False)  # (F, m)

    def __post_init__(self) -> None:
        self.weights = self.problem.weights * self.problem.train
        self.loss = RowLoss(self.problem.model.loss, self.problem.outputs)

    def bend(self, theta: np.ndarray) -> Bend:
        """At θ of shape (F, k, padded d)."""
        found = np.asarray(curvatures(self.loss, self.blocks, self.rows.placement.put(theta)))
        z, curvature = np.zeros((2, *self.weights.shape, self.problem.k))
        z[:, self.used], curvature[:, self.used] = found[: len(self.used)].transpose(1, 2, 0, 3)
        trained = self.weights[..., None]
        return Bend(np.where(trained > 0, z, 0), np.where(trained > 0, trained * curvature, 0))

    def make(self, bend: Bend, lams: np.ndarray, wanted: np.ndarray, old: Guide | None, pool: bool) -> Guide:
        """New Hessians for the `wanted` folds, at one λ each; the others keep their `old` ones.

        With `pool`, many rows and several folds, each row gives the least curvature that it has in any
        fold. All the Hessians then cost one pass, and each is a lower bound, which overstates the error.
        """
        problem, place = self.problem, self.rows.placement
        m, size = self.weights.shape[1], problem.k * self.rows.width
        folds = np.flatnonzero(wanted) if old else np.arange(len(lams))
        floors = [self._floor(f, lams[f], bend) for f in range(len(lams))]
        large = m * size**2 > SINGLE_PRECISION_FROM
        single = {f: large and (old is None or old.folds[f].single) for f in folds}

        pooled: dict[int, np.ndarray] = {}
        if pool and len(folds) > 1 and m > POOLED_FROM * size and self.shape.convex:
            unweighted = bend.curvature.sum(axis=2) / self.weights
            least = np.where(self.weights > 0, unweighted, np.inf).argmin(axis=0), np.arange(m)
            shared = np.nan_to_num(bend.curvature[least] / problem.train[least][:, None])
            dtype = np.float32 if all(single.values()) else place.dtype
            sums = self._sum(bend.z[least], shared, problem.train[folds], min(floors), dtype)
            pooled = dict(zip(folds, sums, strict=True))

        def one(f: int) -> FoldGuide:
            own = bend.curvature[f] / np.maximum(problem.train[f], 1)[:, None]
            for dtype in [np.float32] * (single[f] and place.dtype != np.float32) + [place.dtype]:
                if f in pooled:
                    H, used, dtype = (
                        pooled.pop(f),
                        shared,
                        np.float32 if all(single.values()) else place.dtype,
                    )
                    inverse = self._invert(f, H, lams[f], dtype, repair=False)
                    if inverse is not None:
                        break
                    dtype = place.dtype
                (H,), used = self._sum(bend.z[f], own, problem.train[f : f + 1], floors[f], dtype), own
                inverse = self._invert(f, H, lams[f], dtype, repair=dtype == place.dtype)
                if inverse is not None:
                    break
            assert inverse is not None
            used = used * problem.train[f][:, None]
            return FoldGuide(inverse, lams[f], used, floors[f], self._gains(f, inverse.matrix, used), dtype == np.float32
            )

        made = dict(zip(folds, in_lanes(one, folds, place, size**2 * (size + m * (not pooled))), strict=True))
        guides = [made[f] if f in made else old.folds[f] for f in range(len(lams))]  # type: ignore[union-attr]
        k, d, width = problem.k, self.rows.width, padded(self.rows.width)
        matrices = aligned_zeros((len(guides), k, width, k, width), place.dtype)
        for matrix, guide in zip(matrices, guides, strict=True):
            matrix[:, :d, :, :d] = guide.inverse.matrix.reshape(k, d, k, d)
        matrices = place.put(matrices.reshape(len(guides), k * width, -1))
        terms = 1 if problem.lams.shape[1] == 1 else 3 if m > 3 * size else 2  # while they cost less than a pass
        return Guide(guides, hessians.Inverses(matrices, place.put([g.lam for g in guides]), place.put(np.int32(terms))))

    def _floor(self, fold: int, lam: float, bend: Bend) -> float:
        columns = self.columns[fold]
        least = lam * columns.ridge[1:][columns.live[1:]].min(initial=np.inf) / len(columns.live)
        return 1e-3 * min(least, float(np.abs(bend.curvature[fold]).max())) if self.shape.convex else 0.0

    def _sum(
        self, z: np.ndarray, curvature: np.ndarray, counts: np.ndarray, floor: float, dtype: Any
    ) -> list:
        problem = self.problem
        weights = curvature[:, 0] if problem.k == 1 else problem.weights
        counts = counts * (np.abs(curvature).max(axis=1) > floor)
        return hessians.data_hessians(self.rows, self.loss, problem.y, z, weights, counts, dtype)

    def _invert(
        self, fold: int, H: np.ndarray, lam: float, dtype: Any, repair: bool
    ) -> hessians.Inverse | None:
        columns, k, d = self.columns[fold], self.problem.k, self.rows.width
        ridge = lam * columns.ridge
        if self.problem.model.name == "huber" and self.problem.basis is not None:
            # Huber's loss can be flat along free columns, and then any point of the flat is a minimizer.
            ridge = np.where(
                ridge > 0, ridge, np.sqrt(self.rows.placement.eps) * columns.total * columns.rms**2
            )
        np.einsum("ii->i", H)[:] += np.tile(ridge, k)
        if self.shape.shift_free:  # stiffen the direction that changes nothing, then project it out
            stiffness = np.diag(H).reshape(k, d).mean(axis=0) / k
            np.einsum("ajbj->abj", H.reshape(k, d, k, d))[:] += stiffness
        inverse = hessians.invert(H, np.tile(columns.live, k), dtype, repair)
        if inverse is not None and self.shape.shift_free:
            matrix = inverse.matrix.reshape(k, d, k, d)
            matrix = matrix - matrix.mean(axis=0)
            return inverse._replace(matrix=(matrix - matrix.mean(axis=2, keepdims=True)).reshape(H.shape))
        return inverse

    def _gains(self, fold: int, inverse: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        columns, k, d = self.columns[fold], self.problem.k, self.rows.width
        read = (columns.gauge @ inverse.reshape(k, d, k * d)).reshape(k, -1, k, d)
        of_gradient = sizes((read * columns.noise).swapaxes(1, 3), (0, 1, 2))
        variance = np.abs(np.einsum("aqad,qd->q", read, columns.gauge)) * np.abs(curvature).max()
        return np.array([of_gradient, sizes(np.sqrt(variance))])
