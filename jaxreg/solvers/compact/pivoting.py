"""Minimize a quadratic plus Σ l |x| exactly, one pivot at a time, inside a compiled loop."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

UNBALANCED = 3e-4  # of the fall so far: what may be left of it where the tableau's ridge is not the cell's


class Tableau(NamedTuple):
    """A Hessian swept on the variables in `base`, as in `sparse.quadratic`, and a point with that support."""

    T: Array
    base: Array
    x: Array

    @classmethod
    def of(cls, H: Array, base: Array, x: Array) -> Tableau:
        """It is NaN unless H is positive definite on `base`."""
        eye = jnp.eye(len(x), dtype=H.dtype)
        root = lax.linalg.cholesky(jnp.where(base[:, None] & base, H, eye), symmetrize_input=False)
        right = jnp.where(base, -eye, H) * base[:, None]
        V = lax.linalg.triangular_solve(root, right, left_side=True, lower=True)
        return cls(jnp.where(base[:, None] | base, 0, H) - V.T @ V, base, x)


class _Descent(NamedTuple):
    T: Array
    base: Array
    x: Array
    slope: Array  # of the quadratic at x
    fall: Array
    pivot: Array  # the variable that has joined or left the base, and on which T is yet to be swept; or −1
    busy: Array
    turns: Array


class Terms(NamedTuple):
    """Each has an entry for every variable."""

    lasso: Array
    slack: Array  # a zero moves only if its slope passes `lasso` by more than this
    other_ridge: Array  # the quadratic's Hessian is the tableau's plus this
    floor: Array  # on the diagonal of the tableau's, though it is no part of the cost
    origin: Array  # of the quadratic


def minimize(start: Tableau, slope: Array, terms: Terms) -> tuple[Tableau, Array]:
    """The minimum, or NaN, and the quadratic's slope there, given its `slope` at the start.

    A zero moves before it joins the base. So a column that depends on the base pushes another out first, and
    no pivot is smaller than the problem makes it.
    """
    lasso, slack, other_ridge, floor, origin = terms
    root = jnp.sqrt(floor)
    index = jnp.arange(len(slope), dtype=jnp.int32)

    def advance(s: _Descent) -> _Descent:
        T = _pivoted(s.T, s.pivot, s.base[s.pivot])
        pull = jnp.where(s.base, -s.slope - lasso * jnp.sign(s.x), 0)
        answer = T @ pull
        ahead = s.slope + answer
        tilt = 4 * jnp.sum(root * jnp.abs(s.x - answer * s.base - origin))  # the floor must break no tie
        excess = jnp.where(s.x != 0, jnp.inf, (jnp.abs(ahead) - lasso - slack) / root - tilt)
        most, j = _largest(jnp.where(s.base, -1, excess))
        sign = jnp.where(s.x != 0, jnp.sign(s.x), -jnp.sign(ahead))
        row = T[j]
        rise = jnp.where(most > 0, -(ahead + lasso * sign)[j] / jnp.maximum(row[j], floor[j]), 0)
        answer += rise * row
        move = jnp.where(s.base, -answer, jnp.where(index == j, rise, 0))
        bend = jnp.where(s.base, pull, answer)

        over, first = _largest(jnp.where((lasso > 0) & (s.x != 0), -move / s.x, 0))
        blocked = over >= 1
        length = 1 / jnp.maximum(over, 1)
        x = jnp.where(blocked & (index == first), 0, s.x + length * move)
        pivot = jnp.where(blocked, jnp.where(s.base[first], first, -1), jnp.where(most > 0, j, -1))
        fall = s.fall + length * (move @ bend)
        busy = blocked | (most > 0) | (jnp.abs(other_ridge) @ move**2 > UNBALANCED * fall)
        slope = s.slope + length * (bend + other_ridge * move)
        return _Descent(T, s.base ^ (index == pivot), x, slope, fall, pivot, busy, s.turns + 1)

    first = _Descent(*start, slope, jnp.zeros(()), jnp.int32(-1), jnp.array(True), jnp.int32(0))
    last = lax.while_loop(lambda s: s.busy & (s.turns < 50 + 5 * len(slope)), advance, first)
    return Tableau(last.T, last.base, jnp.where(last.busy, jnp.nan, last.x)), last.slope


def _pivoted(T: Array, j: Array, joins: Array) -> Array:
    """A loop of one turn or none, given T's row from outside: in any other form XLA copies T."""

    def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        T, row, _ = carry
        at = jnp.arange(len(row)) == j
        edge = jnp.where(at, jnp.where(joins, -1, 1), row)
        scaled = edge / row[j]
        return jnp.where(at[:, None] | at, 0, T) - edge[:, None] * scaled, scaled, jnp.array(False)

    return lax.while_loop(lambda carry: carry[2], sweep, (T, T[j], j >= 0))[0]


def _largest(values: Array) -> tuple[Array, Array]:
    """The greatest value and its position, in one reduction."""

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(b[0] > a[0], b[0], a[0]), jnp.where(b[0] > a[0], b[1], a[1])

    index = jnp.arange(len(values), dtype=jnp.int32)
    return lax.reduce((values, index), (-jnp.inf, jnp.int32(0)), better, (0,))
