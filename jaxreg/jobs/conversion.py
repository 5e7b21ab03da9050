"""The same penalty, in the terms of other libraries."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import listing, read_nonnegative, read_numbers, read_weights
from jaxreg.model import Model
from jaxreg.penalties import Penalty, elastic_net, group_lasso, l2
from jaxreg.support.frames import require_aligned
from jaxreg.terms import ElasticNet, GroupLasso, key_of

# The models for which each library minimizes the same loss.
_MODELS = {
    "scikit-learn": ("linear", "logistic", "softmax", "poisson", "gamma", "tweedie"),
    "glmnet": ("linear", "logistic", "softmax", "poisson"),
    "glum": ("linear", "logistic", "poisson"),
}


class _Mixture(NamedTuple):
    """`scale` times an elastic net. If it is `multi_task`, a norm over the outputs stands for each |w|."""

    scale: float
    ratio: float
    weights: Any
    multi_task: bool

    def penalty(self, ratio: float) -> Penalty:
        if not (self.multi_task and ratio):
            return elastic_net(ratio, self.weights)
        return ratio * group_lasso() + (1 - ratio) * l2() if ratio < 1 else group_lasso()


def convert_lam(
    lam: Any,
    to: str,
    *,
    model: Model,
    m: float,
    y: Any = None,
    weights: Any = None,
    standardize: bool = False,
) -> dict[str, Any]:
    """The arguments that give `model`'s penalty at `lam` in "scikit-learn", "glmnet" or "glum".

    `lam` is a number or a list. `m` is the number of training rows, or their total weight. `standardize` is
    the fit's own setting. Give `y`, with any row `weights`, for glmnet's least squares with a ridge term,
    which depends on the spread of y, and for scikit-learn's softmax, which depends on the number of classes.

    scikit-learn's arguments are for `Ridge` (linear, L2), `ElasticNet` (linear, otherwise),
    `MultiTaskElasticNet` (linear, `group_lasso()`), `LogisticRegression`, `PoissonRegressor`,
    `GammaRegressor` or `TweedieRegressor`.
    """
    require_aligned(y=y, weights=weights)
    library, lam, m = _read_library(to, model), read_nonnegative(lam, "lam"), _read_rows(m)
    mixture = _read_mixture(model, library)
    lam, r, p = mixture.scale * lam, mixture.ratio, mixture.weights
    arguments: dict[str, Any]
    if library == "glmnet":
        k = r + (1 - r) * _ridge_scale(library, model, y, weights) if r < 1 else 1.0
        arguments = {"lambda": k * lam / m, "alpha": r / k, "standardize": bool(standardize)}
        if p is not None and p.any():  # glmnet rescales its factors to a mean of 1
            arguments |= {"lambda": k * lam / m * p.mean(), "penalty.factor": p.copy()}
        elif p is not None:
            arguments["lambda"] = 0 * lam
    elif library == "glum":
        arguments = {"alpha": lam / m, "l1_ratio": r}
        if p is not None:
            arguments |= {"P1": p.copy(), "P2": p.copy()}
        if standardize and not model.intercept:
            raise InputError("glum standardizes only beside an intercept. Scale X yourself, or use glmnet.")
        if standardize:
            arguments["scale_predictors"] = True
    elif standardize:
        raise InputError(
            "scikit-learn's linear models cannot standardize. Put a StandardScaler before the model, "
            "and convert with standardize=False."
        )
    else:
        arguments = _to_scikit_learn(lam, model, mixture, m, _ridge_scale(library, model, y, weights))
    if not model.intercept:
        arguments["intercept" if library == "glmnet" else "fit_intercept"] = False
    arguments |= _limits(model, library, mixture)
    return {name: _plain(value) for name, value in arguments.items()}


def recover_lam(
    arguments: dict[str, Any], library: str, *, model: Model, m: float, y: Any = None, weights: Any = None
) -> dict[str, Any]:
    """The inverse of `convert_lam`: the `model` and `lam` that give the penalty of a library's `arguments`.

    The share of L1 and any bounds are read from `arguments`, where they have them. All else stays as in
    `model`. Where the arguments ask to standardize, the result has `standardize=True` too.
    """
    library = _read_library(library, model)
    strength, share = {"glmnet": ("lambda", "alpha")}.get(library, ("alpha", "l1_ratio"))
    if not isinstance(arguments, dict):
        raise InputError(f"the arguments are {arguments!r:.60}. Give a dict with {library}'s {strength}.")
    # `get_params` lists the settings that are not in use too, as None or "deprecated".
    given = {name: value for name, value in arguments.items() if not isinstance(value, str | None)}
    if library == "scikit-learn" and model.classifies and "C" in given:
        with np.errstate(divide="ignore"):
            given[strength] = read_nonnegative(1 / np.asarray(given["C"], dtype=float), "1/C")
    if strength not in given:
        raise InputError(f"the arguments have no {strength!r}. Give a dict with {library}'s {strength}.")
    mixture = _read_mixture(model, library)
    if share in given:
        if (r := elastic_net(given[share]).ratio) < 1:
            r /= r + (1 - r) / _ridge_scale(library, model, y, weights)
        model = replace(model, penalty=mixture.penalty(r))
    unit = convert_lam(1.0, library, model=replace(model, bounds=None), m=m, y=y, weights=weights)[strength]
    if library == "scikit-learn" and model.name == "linear" and share in given:
        unit = 1 / m  # ElasticNet, even at l1_ratio=0, averages the loss that Ridge sums
    sides = [given.get(f"{side}.limits", given.get(f"{side}_bounds")) for side in ("lower", "upper")]
    if given.get("positive") or any(side is not None for side in sides):
        model = replace(model, bounds=(0, None) if given.get("positive") else sides)
    lam = read_nonnegative(given[strength], strength)
    scaling = {"standardize": True} if given.get("standardize") or given.get("scale_predictors") else {}
    return {"model": model, "lam": _plain(lam / unit if unit else 0 * lam), **scaling}


def _read_mixture(model: Model, library: str) -> _Mixture:
    penalty, nets = model.penalty, model.penalty.of_kind(ElasticNet)
    norms = [term for term in penalty.of_kind(GroupLasso) if term.partition is None and term.weights is None]
    is_known = len(nets) + len(norms) == len(penalty.terms) and len({key_of(t.weights) for t in nets}) <= 1
    if norms:
        is_known &= (library, model.name) == ("scikit-learn", "linear") and all(t.is_smooth for t in nets)
    if not is_known:
        raise InputError(
            f"{model!r} cannot be converted to {library}. Use l1, l2, their sums and multiples with one set "
            "of weights, or for scikit-learn linear(group_lasso())."
        )
    weights = nets[0].weights if nets else None
    if weights is not None and np.isinf(weights).any():
        raise InputError(
            "a weight of inf cannot be converted. Drop its column from X, and the weight with it."
        )
    scale = sum(term.scale for term in penalty.terms)
    kinked = sum(term.scale * term.ratio for term in nets) + sum(term.scale for term in norms)
    return _Mixture(scale, kinked / scale if scale else 0.0, weights, bool(norms))


def _limits(model: Model, library: str, mixture: _Mixture) -> dict[str, Any]:
    if model.bounds is None:
        return {}
    lower, upper = model.bounds
    if library == "glmnet" and (lower <= 0).all() and (upper >= 0).all():
        return {"lower.limits": lower.copy(), "upper.limits": upper.copy()}
    is_positive = not lower.any() and np.isinf(upper).all()
    if (library, model.name) == ("scikit-learn", "linear") and is_positive and not mixture.multi_task:
        return {"positive": True}
    raise InputError(
        f"the bounds of {model!r} cannot be converted to {library}. glmnet takes bounds that allow 0, and "
        "scikit-learn's Ridge and ElasticNet take (0, None). Convert the model without its bounds."
    )


def _to_scikit_learn(
    lam: np.ndarray, model: Model, mixture: _Mixture, m: float, ridge_scale: float
) -> dict[str, Any]:
    if mixture.weights is not None:
        raise InputError("scikit-learn has no per-feature penalty weights. Convert to glum or glmnet.")
    r = mixture.ratio
    k = r + (1 - r) * ridge_scale
    summed = model.classifies or (model.name == "linear" and not r)  # the others average the loss
    arguments = {"alpha": k * lam / (1 if summed else m)} | ({"l1_ratio": r / k} if r else {})
    return arguments | model.family.parameters


def _ridge_scale(library: str, model: Model, y: Any, weights: Any) -> float:
    """By how much the library's ridge term must be stronger than jaxreg's, beside its L1 term."""
    if (library, model.name) == ("glmnet", "linear"):
        return _glmnet_scale(model, y, weights)
    if (library, model.name) != ("scikit-learn", "softmax"):
        return 1.0
    if y is None and model.outputs is None:
        raise InputError("scikit-learn's penalty for softmax depends on whether y has two classes. Give y.")
    classes = model.outputs or len(np.unique(np.asarray(y)[read_weights(weights, len(y)) > 0]))
    return 0.5 if classes == 2 else 1.0  # it fits one vector d, where softmax has d/2 and −d/2


def _glmnet_scale(model: Model, y: Any, weights: Any) -> float:
    """What glmnet divides y by before it fits least squares, which weakens its ridge term by as much."""
    if y is None:
        raise InputError("glmnet's ridge penalty for least squares depends on the spread of y. Give y.")
    y = read_numbers(y, "y").astype(np.float64)
    s = np.ones(y.size) if weights is None else read_nonnegative(weights, "weights")
    if y.ndim != 1 or s.shape != y.shape or not s.any():
        raise InputError(
            f"y has shape {y.shape}. Give one target, and one weight per row, not all zero, if there are any."
        )
    if model.intercept:
        y = y - y[s.argmax()]  # a constant y becomes exactly 0
        y = y - np.average(y, weights=s)
    if not y[s > 0].any():
        raise InputError("y is constant, which glmnet cannot fit. Give the targets of the training rows.")
    return float(np.sqrt(np.average(y**2, weights=s)))


def _read_library(name: str, model: Model) -> str:
    library = "scikit-learn" if name == "sklearn" else name
    if not isinstance(library, str) or library not in _MODELS:
        raise InputError(f"the library is {name!r}. Give one of {listing(list(_MODELS))}.")
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r}. Give a model, such as jaxreg.logistic().")
    if model.name not in _MODELS[library]:
        raise InputError(f"{library} has no loss equal to {model!r}. Use {listing(_MODELS[library])}.")
    return library


def _read_rows(m: Any) -> float:
    rows = read_nonnegative(m, "m")
    if rows.ndim or rows == 0:
        raise InputError(f"m is {m!r}. Give the number of training rows, or their total weight.")
    return float(rows)


def _plain(value: Any) -> Any:
    """A Python number in place of a NumPy scalar."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 else value
