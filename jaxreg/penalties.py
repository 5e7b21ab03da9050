"""A penalty P(w) is a sum of terms: built-in ones, and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError
from jaxreg.support.frames import entry_names, require_column_order, row_labels
from jaxreg.terms import ElasticNet, GroupLasso, Own, Term, key_of


@jax.tree_util.register_pytree_node_class
class Penalty:
    """P(w) = `value(w)`, for any JAX function of `Params.w`.

    If it is not smooth, `prox(w, step)` must give the v that minimizes step·value(v) + ½‖v − w‖².
    Penalties add and scale: `group_lasso(labels) + 0.1 * l1()`.
    """

    terms: tuple[Term, ...]
    __array_ufunc__ = None  # so that a NumPy number times a penalty is a penalty

    def __init__(self, value: Callable, prox: Callable | None = None) -> None:
        if not callable(value):
            raise InputError(f"the penalty's value is {value!r:.60}. Give a function of w.")
        if not (prox is None or callable(prox)):
            raise InputError(f"prox is {prox!r:.60}. Give a function prox(w, step), or leave it out.")
        self.terms = (Own(value, prox),)

    @classmethod
    def _of(cls, *terms: Term) -> Penalty:
        penalty = cls.__new__(cls)
        penalty.terms = terms
        return penalty

    def __call__(self, w: Any) -> Any:
        return sum(term(w) for term in self.terms)

    def __add__(self, other: Any) -> Penalty:
        if isinstance(other, Real) and other == 0:  # the start of `sum`
            return self
        if not isinstance(other, Penalty):
            raise InputError(f"{other!r:.60} is no penalty. Wrap a function of w in jaxreg.Penalty.")
        total = Penalty._of(*self.terms, *other.terms)
        kinked = [term for term in total.terms if not term.is_smooth]
        if len({term.partition for term in total.of_kind(GroupLasso)}) > 1 or (
            len(kinked) > 1 and any(isinstance(term, Own) for term in kinked)
        ):
            raise InputError(
                f"the prox of {total!r} is unknown. Smooth penalties add to any other, and l1 adds to a "
                "group_lasso. For another sum, write one Penalty(value, prox)."
            )
        return total

    __radd__ = __add__

    def __mul__(self, factor: Any) -> Penalty:
        if np.ndim(factor) or not isinstance(factor, jax.core.Tracer):
            is_number = np.ndim(factor) == 0 and np.asarray(factor).dtype.kind in "fiu"
            if not (is_number and 0 <= factor < np.inf):
                raise InputError(
                    f"a penalty is multiplied by {factor!r:.60}. Give one finite number, at least 0; "
                    "for a number on each feature, use weights=."
                )
            if (factor := float(factor)) == 0:
                return Penalty._of(ElasticNet(0.0, scale=0.0))
        return Penalty._of(*(replace(term, scale=factor * term.scale) for term in self.terms))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Penalty:
        is_traced = isinstance(divisor, jax.core.Tracer)
        if not (
            is_traced or (np.ndim(divisor) == 0 and np.asarray(divisor).dtype.kind in "fiu" and divisor > 0)
        ):
            raise InputError(f"a penalty is divided by {divisor!r:.60}. Give one number above 0.")
        return self * (1 / divisor)

    def of_kind[T](self, kind: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, kind)]

    def with_own(self, change: Callable[[Own], Own]) -> Penalty:
        return Penalty._of(*(change(term) if isinstance(term, Own) else term for term in self.terms))

    def with_default_groups(self, labels: Any) -> Penalty:
        """With these groups in a `group_lasso()` that was given neither groups nor weights."""
        if any(term.groups is not None or term.weights is not None for term in self.of_kind(GroupLasso)):
            return self
        groups = _read_groups(labels)[1]
        return Penalty._of(
            *(replace(t, groups=groups) if isinstance(t, GroupLasso) else t for t in self.terms)
        )

    def check_columns(self, n: int, names: Any) -> None:
        """Raise unless whatever is given for each column fits these."""
        for term in self.terms:
            if not isinstance(term, Own):
                term.per_feature(n)
                what = "penalty weight" if isinstance(term, ElasticNet) else "group"
                require_column_order(term.labels, names, what)

    def multipliers(self, n: int) -> tuple[Any, Any]:
        """What multiplies w_j²/2 and |w_j|, for n features. That is all of it if it `is_elementwise`."""
        ridge = lasso = np.zeros(n)
        for term in self.of_kind(ElasticNet):
            more = term.multipliers(n)
            ridge, lasso = ridge + more[0], lasso + more[1]
        for own in self.of_kind(Own):
            ridge = ridge + own.scale * own.quadratic if np.ndim(own.quadratic) == 1 else ridge
        return ridge, lasso

    def per_feature(self, n: int) -> Any:
        """The weights p_j of one that `is_elementwise`, with 0 in place of inf."""
        return sum(self.multipliers(n))

    def held(self, n: int) -> Any:
        """The features that an infinite weight holds at 0."""
        infinite = (term.per_feature(n) == np.inf for term in self.terms if not isinstance(term, Own))
        return sum(infinite, np.zeros(n, int)) > 0

    @property
    def functions(self) -> list[Own]:
        """The user's terms that `multipliers` does not cover."""
        return [term for term in self.of_kind(Own) if np.ndim(term.quadratic) != 1]

    @property
    def is_elementwise(self) -> bool:
        return len(self.functions) + len(self.of_kind(GroupLasso)) == 0

    @property
    def is_smooth(self) -> bool:
        """Whether it has a gradient everywhere. If not, it has a prox."""
        return all(term.is_smooth for term in self.terms)

    @property
    def is_quadratic(self) -> bool:
        """Whether it is known to be Σ wᵀQw/2 over the outputs."""
        return self.is_smooth and all(term.quadratic is not None for term in self.functions)

    @property
    def is_lasso(self) -> bool:
        """If so, some minimizer has at most a weight for each row and output."""
        return all(isinstance(term, ElasticNet) and term.ratio == 1 for term in self.terms)

    @property
    def name(self) -> str:
        return " + ".join(term.name for term in self.terms)

    @property
    def is_elastic_net(self) -> bool:
        """Whether it is what `l1`, `l2` or `elastic_net` gives, with a `ratio` and `weights`."""
        term, *others = self.terms
        return isinstance(term, ElasticNet) and not others and key_of(term.scale) == 1.0

    @property
    def ratio(self) -> float:
        return self._elastic_net.ratio

    @property
    def weights(self) -> Any:
        return self._elastic_net.weights

    @property
    def _elastic_net(self) -> ElasticNet:
        if not self.is_elastic_net:
            raise AttributeError(f"{self!r} has no one ratio and weights, as l1, l2 and elastic_net do")
        return self.of_kind(ElasticNet)[0]

    def _key(self) -> tuple:
        return tuple((type(term), term.key, key_of(term.scale)) for term in self.terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Penalty) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        def shown(term: Term) -> str:
            if not isinstance(term.scale, float):
                return f"<traced> * {term!r}"
            return f"{term.scale:g} * " * (term.scale != 1) + repr(term)

        return " + ".join(map(shown, self.terms))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.terms = state["terms"] if "terms" in state else (ElasticNet(**state),)  # as 0.1.0 stored it

    def tree_flatten(self) -> tuple[tuple[Term, ...], None]:
        return self.terms, None

    @classmethod
    def tree_unflatten(cls, _: None, terms: tuple[Term, ...]) -> Penalty:
        return cls._of(*terms)


def l2(weights: Any = None) -> Penalty:
    """The ridge penalty ½ Σ p_j w_j². A weight of 0 frees a feature, and one of inf holds it at 0."""
    return elastic_net(0.0, weights)


def l1(weights: Any = None) -> Penalty:
    """The lasso penalty Σ p_j |w_j|. A weight of 0 frees a feature, and one of inf holds it at 0."""
    return elastic_net(1.0, weights)


def elastic_net(ratio: float, weights: Any = None) -> Penalty:
    """`ratio` times the lasso penalty plus 1 − `ratio` times the ridge penalty."""
    if not (isinstance(ratio, Real) and 0 <= float(ratio) <= 1):
        raise InputError(f"the elastic-net ratio is {ratio!r}. Give a number from 0 (L2) to 1 (L1).")
    return Penalty._of(ElasticNet(float(ratio), _read_weights(weights, "column"), entry_names(weights)))


def group_lasso(groups: Any = None, weights: Any = None) -> Penalty:
    """Σ p_g ‖w_g‖, which selects whole groups of columns. A group spans all outputs.

    groups: a label for each column. By default each column is a group, which is the multi-task lasso.
    weights: the p_g, by label or in the labels' sorted order; by default √(columns in the group).
    """
    if groups is None:
        return Penalty._of(GroupLasso(None, _read_weights(weights, "column"), entry_names(weights)))
    labels, numbers = _read_groups(groups)
    if row_labels(weights) is not None and (entry_names(weights) or set(labels) == set(range(len(labels)))):
        weights = dict(weights.items())
    if isinstance(weights, Mapping):
        if set(weights) != set(labels):
            odd = sorted(set(weights) ^ set(labels), key=str)[0]
            raise InputError(f"the groups and their weights differ in {odd!r}. Give a weight for each label.")
        weights = [weights[label] for label in labels]
    weights = _read_weights(weights, "group")
    if weights is not None and weights.shape != (len(labels),):
        raise InputError(
            f"there are {len(labels)} groups but {weights.size} weights. Give one for each group, by label "
            "or in the labels' sorted order."
        )
    return Penalty._of(GroupLasso(numbers, weights, entry_names(groups)))


def _read_groups(groups: Any) -> tuple[list, tuple[int, ...]]:
    """The labels in sorted order, and each column's position among them."""
    remedy = "Give a flat list with a label for each column, such as [0, 0, 1] or ['age', 'age', 'sex']."
    if isinstance(groups, str | Mapping | set | jax.core.Tracer) or not np.iterable(groups):
        raise InputError(f"groups is {groups!r:.60}. {remedy}")
    given = np.asarray(groups).tolist() if hasattr(groups, "__array__") else list(groups)
    try:
        for j in (j for j, label in enumerate(given) if label is None or label != label):
            raise InputError(f"column {j} has no group. {remedy}")
        labels = sorted(set(given), key=lambda label: (isinstance(label, str), label))
    except TypeError:
        labels = []
    if not labels:
        raise InputError(f"groups is {groups!r:.60}. {remedy}")
    position = {label: i for i, label in enumerate(labels)}
    return labels, tuple(position[label] for label in given)


def _read_weights(weights: Any, each: str) -> Any:
    if weights is None:
        return None
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(weights)):
        return jnp.asarray(weights)
    try:
        values = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the penalty weights are not numbers ({error}). Give one per {each}.") from None
    if values.ndim != 1:
        raise InputError(f"the penalty weights have shape {values.shape}. Give a list, one per {each}.")
    for j in np.flatnonzero(~(values >= 0))[:1]:
        raise InputError(f"penalty weight {j} is {values[j]}. Each must be at least 0.")
    values.setflags(write=False)
    return values
