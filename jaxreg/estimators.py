"""`fit` and `sweep` as scikit-learn estimators."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from sklearn.metrics import accuracy_score, r2_score

from jaxreg.errors import InputError
from jaxreg.families import CUSTOM, FAMILIES, PARAMETERS, make_family
from jaxreg.frontend.choices import choose_model
from jaxreg.frontend.penalty_choices import Features, PenaltyChoice
from jaxreg.inputs.arrays import by_name, only_used, read_data, read_features, read_weights
from jaxreg.jobs.fit import fit
from jaxreg.jobs.sweep import sweep
from jaxreg.model import Model, Params, linear, logistic, softmax
from jaxreg.penalties import Penalty
from jaxreg.results.fit import with_offset
from jaxreg.results.prediction import apply_link, linear_predictor, margin
from jaxreg.support.frames import (
    column_labels,
    column_names,
    entry_names,
    numeric,
    require_aligned,
    require_column_order,
)
from jaxreg.support.named import Named

__all__ = ["Classifier", "Regressor"]

# Formats whose entries scikit-learn can check for NaN. It converts the others to the first.
_SPARSE = ("csr", "csc", "coo")
_FLOATS = (np.float64, np.float32)
MOST_PICKLED = 250_000  # weights on the path of `sweep_`


class _Lasso(Penalty):
    """A fitted L1 penalty, which also equals "l1"."""

    def __eq__(self, other: object) -> bool:
        return other == "l1" if isinstance(other, str) else super().__eq__(other)

    __hash__ = Penalty.__hash__


class _PenaltyParameter:
    """`SelectFromModel` keeps every nonzero weight only if `estimator.penalty == "l1"`.

    So after any fit of the lasso this reads as `_Lasso`. The value as it was given stays in `vars`.
    """

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return None
        given, fitted = vars(estimator)["penalty"], vars(estimator).get("fit_")
        if fitted is None or fitted.model.penalty.name != "l1" or given == "l1":
            return given
        return _Lasso._of(*fitted.model.penalty.terms)

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)["penalty"] = value


@dataclass(repr=False, eq=False)
class _Estimator(BaseEstimator):
    """As a dataclass, it has the plain `__init__` that scikit-learn asks for."""

    lam: Any = None
    _: KW_ONLY
    model: Any = None
    penalty: Any = _PenaltyParameter()
    l1_ratio: float | None = None
    bounds: Any = None
    fit_intercept: bool = True
    standardize: bool = False
    lams: Any = None
    cv: Any = 5
    criterion: Any = "loss"
    one_se: bool = False
    fold_lam: str = "same"
    random_state: Any = 0
    tol: float | None = None
    dtype: Any = None
    device: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"penalty": vars(self)["penalty"]}

    def get_metadata_routing(self) -> Any:
        """Like scikit-learn's own CV estimators, ask for the groups that the splitter asks for."""
        routing = super().get_metadata_routing()
        splitter = get_routing_for_object(self.cv)
        if (
            self.lam is None
            and routing.fit.requests["groups"] is None
            and splitter.consumes("split", ["groups"])
        ):
            routing.fit.add_request(param="groups", alias=True)
        return routing

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out a large path, which is a hundred times the size of the coefficients."""
        state = super().__getstate__()
        path = state.get("sweep_")
        if path is None or len(path.lams) * self.fit_.params.w.size <= MOST_PICKLED:
            return state
        return state | {"sweep_": path._without_path()}

    def __deepcopy__(self, memo: dict) -> Self:
        """Unlike a pickle, a copy keeps the whole path."""
        copy = memo[id(self)] = object.__new__(type(self))
        copy.__dict__.update(deepcopy(vars(self), memo))
        return copy

    def _validated(
        self, X: Any, y: Any, weights: Any, groups: Any, offset: Any, **rules: Any
    ) -> tuple[Any, Any]:
        """scikit-learn's checks, after those on what its conversion to arrays would hide."""
        require_aligned(X=X, y=y, sample_weight=weights, groups=groups, offset=offset, cv=self.cv)
        self._names, X = column_names(X), numeric(X, "X")  # scikit-learn keeps only names that are text
        require_column_order(entry_names(self.lam), column_labels(y), "lam", "y")
        if weights is not None and y is not None and not issparse(y):
            targets = np.asarray(y)
            if targets.ndim and not (used := read_weights(weights, len(targets)) > 0).all():
                y, rules = only_used(targets, used), rules | {"ensure_all_finite": False}
        return validate_data(self, X, y, accept_sparse=_SPARSE, dtype=_FLOATS, **rules)

    def _model(self, default: Model) -> Model:
        parameters = {name: getattr(self, name, None) for name in PARAMETERS}
        if isinstance(self.model, str) and self.model in FAMILIES:
            model = choose_model(self.model, parameters)
        elif not (self.model is None or isinstance(self.model, Model)):
            raise InputError(f"model is {self.model!r}. Give one of {', '.join(FAMILIES)}, or a Model.")
        else:
            make_family(CUSTOM.name, parameters)  # they go with a model's name
            model = self.model or default
        penalty = vars(self)["penalty"]
        if not isinstance(penalty, str | Penalty | None):
            raise InputError(
                f"penalty is {penalty!r}. Give 'l2', 'l1', 'elasticnet' or one such as jaxreg.l1(), "
                "or wrap a function of w in jaxreg.Penalty."
            )
        if penalty == "elasticnet" or (penalty is None and self.l1_ratio is not None):
            penalty = "elastic-net"
        model = model if self.bounds is None else replace(model, bounds=self.bounds)
        return PenaltyChoice(penalty, self.l1_ratio, intercept=self.fit_intercept).applied(model, Features())

    def _family(self, default: Model) -> Any:
        """For the tags, which must not raise: a family, or the class of one."""
        model = self.model if isinstance(self.model, Model) else default
        return FAMILIES.get(self.model, model.family) if isinstance(self.model, str) else model.family

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _solve(self, model: Model, X: Any, y: Any, weights: Any, offset: Any, **choosing: Any) -> None:
        if self._names is not None:
            X = Named(read_features(X, weights=weights), self._names)
        shared = dict(weights=weights, offset=offset, standardize=self.standardize, tol=self.tol)
        shared |= dict(dtype=self.dtype, device=self.device)
        if self.lam is None:
            choosing |= dict(score=self.criterion, fold_lam=self.fold_lam, seed=self._seed())
            self.sweep_: Any = sweep(model, X, y, self.lams, **choosing, **shared)
            result = self.sweep_.at(self.sweep_.one_se_lam if self.one_se else self.sweep_.best_lam)
        elif self.lams is not None:
            raise InputError("lam fixes λ, so lams would be ignored. Leave out one of them.")
        else:
            result, self.sweep_ = fit(model, X, y, self.lam, **shared), None
        self.fit_, self.lam_ = result, result.lam
        self.coef_: np.ndarray = result.params.w.T
        self.intercept_: Any = result.params.b

    def _z(self, X: Any, offset: Any) -> np.ndarray:
        """A sparse X is multiplied as it stands, so that prediction has no limit on its size."""
        check_is_fitted(self, "fit_")
        require_aligned(X=X, offset=offset)
        if not hasattr(self, "feature_names_in_"):
            X = by_name(X, "X", self.fit_.feature_names)
        dtype = np.float64 if issparse(X) else _FLOATS
        X = validate_data(self, numeric(X, "X"), reset=False, accept_sparse=_SPARSE, dtype=dtype)
        z = linear_predictor(Params(self.coef_.T, self.intercept_), X)
        known = with_offset(self.fit_, np.zeros((len(z), *np.shape(self.fit_.params.b))), offset)
        # Of two outputs for two classes, `coef_` holds the difference.
        return z + (np.diff(known) if known.size > z.size else known.reshape(z.shape))


@dataclass(repr=False, eq=False)
class Regressor(RegressorMixin, _Estimator):
    """Regularized regression, at `lam` or, if that is None, at the λ that a sweep chooses.

    Args:
        model: "linear" (the default), "binomial", "poisson", "gamma", "negative_binomial" with `theta`,
            "tweedie" with `power`, "huber" with `delta`, or a `Model`.
        penalty: "l2", "l1", "elasticnet" with `l1_ratio`, or a `Penalty`, such as `group_lasso(labels)`.
            None keeps the model's own, which is L2 unless it is a `Model` that says otherwise.
        bounds: (lower, upper) on the weights, as for a `Model`. None keeps the model's own.
        criterion: the `score` of `sweep`, by which λ is chosen.
        one_se: take the largest λ within one standard error of the best.
        random_state: seeds the shuffle into folds.

    The other arguments are those of `sweep`. Fitting sets `coef_`, of shape (n,) or (targets, n),
    `intercept_`, `lam_`, `fit_` (the `Fit`) and `sweep_` (the `Sweep`, or None at a given `lam`).
    """

    _: KW_ONLY
    delta: float | None = None
    power: float | None = None
    theta: float | None = None
    per_target: bool = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> Self:
        """A weight of 3 counts as three rows. Rows of one of the `groups` stay in one fold."""
        model = self._model(linear())
        if model.classifies:
            raise InputError(f"{model!r} predicts classes. Use Classifier.")
        X, y = self._validated(
            X,
            numeric(y, "y"),
            sample_weight,
            groups,
            offset,
            y_numeric=True,
            multi_output=self.__sklearn_tags__().target_tags.multi_output,
            ensure_min_samples=2 if self.lam is None else 1,
        )
        self._solve(model, X, y, sample_weight, offset, cv=self.cv, groups=groups, per_target=self.per_target)
        return self

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The predicted value, or rate, of each row."""
        z = self._z(X, offset)
        return apply_link(self.fit_.model.inverse_link, z)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R² of the predictions for X."""
        return r2_score(y, self.predict(X, offset), sample_weight=_score_weights(X, y, sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        family = self._family(linear())
        tags.target_tags.multi_output = family.is_quadratic or family.name == CUSTOM.name
        tags.target_tags.positive_only = family.log_link
        return tags


@dataclass(repr=False, eq=False)
class Classifier(ClassifierMixin, _Estimator):
    """Regularized classification, at `lam` or, if that is None, at the λ that a sweep chooses.

    Args:
        model: "logistic", "softmax" or a `Model`. By default, logistic for two classes and softmax for
            more. A loss of your own gets the class's number, from 0, as y.
        class_weight: "balanced", or a dict from label to weight. It multiplies `sample_weight`.

    The other arguments and attributes are those of `Regressor`. `coef_` is (1, n) for two classes, where
    it favours the second of `classes_`, and otherwise (classes, n).
    """

    _: KW_ONLY
    class_weight: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> Self:
        """A weight of 3 counts as three rows. Rows of one of the `groups` stay in one fold."""
        X, y = self._validated(X, y, sample_weight, groups, offset)
        check_classification_targets(y)
        data = read_data(softmax(), X, y, sample_weight)
        if self.class_weight is not None:
            data = read_data(softmax(), data.X, y, self._weighted_by_class(y, data.weights))
        classes = np.unique(y[data.weights > 0])
        model = self._model(logistic() if len(classes) == 2 else softmax())
        if model.family.is_built_in and not model.classifies:
            raise InputError(f"{model!r} predicts numbers. Use Regressor.")
        if len(classes) > 2 and not model.family.output_per_class and model.outputs is None:
            raise InputError(
                f"Only binary classification is supported by {model!r}, and y has {len(classes)} classes. "
                "Use softmax, or a Model with an output for each class."
            )
        model = replace(model, classifier=not model.family.is_built_in)
        self._solve(model, data.X, y, data.weights, offset, cv=self.cv, groups=groups)
        w, b = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        self.coef_, self.intercept_ = (np.diff(w, axis=0), np.diff(b)) if len(b) == 2 else (w, b)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """For two classes, z in favour of the second. For more, z for each."""
        z = self._z(X, offset)
        return z[:, 0] if z.shape[1] == 1 else z

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest label of each row; of equals, the first."""
        if (z := self.decision_function(X, offset)).ndim > 1:
            return self.classes_[z.argmax(axis=1)]
        lead = margin(self.fit_.model, z[:, None], lambda: self.predict_proba(X, offset))
        return self.classes_[(lead > 0).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy of the predictions for X."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=_score_weights(X, y, sample_weight))

    def _has_probabilities(self) -> bool:
        return not isinstance(self.model, Model) or self.model.inverse_link is not None

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """A column for each of `classes_`. A loss of your own needs an `inverse_link` that gives them."""
        z, model = self.decision_function(X, offset), self.fit_.model
        if model.family.is_built_in:
            return np.exp(_log_probabilities(z))
        if model.outputs == 2:
            z = with_offset(self.fit_, linear_predictor(self.fit_.params, read_features(X)), offset)
        p = apply_link(model.inverse_link, z)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else p

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`. For a built-in model it is finite even where that is 0."""
        z = self.decision_function(X, offset)
        built_in = self.fit_.model.family.is_built_in
        return _log_probabilities(z) if built_in else np.log(self.predict_proba(X, offset))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        outputs = getattr(self.model, "outputs", None) or 2
        tags.classifier_tags.multi_class = self._family(softmax()).output_per_class or outputs > 2
        return tags

    def _weighted_by_class(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        used, product = weights > 0, np.zeros(len(y))
        classes, numbers = np.unique(y[used], return_inverse=True)
        if self.class_weight == "balanced":
            totals = np.bincount(numbers, weights[used])
            factors = totals.mean() / totals
        else:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y[used])
        product[used] = weights[used] * factors[numbers]
        return product


def _score_weights(X: Any, y: Any, weights: Any) -> np.ndarray | None:
    require_aligned(X=X, y=y, sample_weight=weights)
    return None if weights is None else read_weights(weights, len(np.asarray(y)))


def _log_probabilities(z: np.ndarray) -> np.ndarray:
    return log_softmax(np.column_stack([np.zeros_like(z), z]) if z.ndim == 1 else z, axis=1)
