"""The order in which to solve a grid of λ, and what a Hessian is worth on the way."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.solvers.iterative.costs import Form

LAST_CHANCES = 3  # failures in a row, where no other route is left
WIDTH = 6  # λ solved together
# In log λ, between nodes: interpolation from these is usually within tolerance already. With many rows for
# each parameter the path is smoother.
SPACING, SMOOTH_SPACING = 0.35, 0.45
SPAN = 6.3  # in spacings, of the nodes that share one Hessian
# With one λ at a time, a Hessian is made this factor ahead. An active set cannot correct its ridge term.
RIDGE_SPAN, PROXIMAL_SPAN = 3.5, 1.42
SPLITTING_SPAN = 1.6


class Plan(NamedTuple):
    """The arrays are padded, so that most grids share a compiled program."""

    lams: Any  # (F, L)
    windows: Any  # (W, A): positions in `lams`, in the order in which they are solved
    count: Any  # of the windows
    centres: Any  # (W,): the position of the λ at which to make a Hessian for a window and the next few
    is_node: Any  # (L,): later cells are predicted from it
    aim: Any  # the error at which to stop
    tol: Any
    price: Any  # of a Hessian, in passes
    usual: Any  # passes for a window under a new Hessian
    span: Any  # a Hessian serves λ within this factor of its own, whatever the ridge term's part in it
    terms: Any  # see `Inverse.step`
    pooled: Any  # the folds are alike enough to share their rows' curvature
    chances: Any  # failures in a row, after which a fold gives up its smaller λ
    budget: Any  # passes in one call, so that the caller can show progress and answer Ctrl-C


class Schedule(NamedTuple):
    """As in `Plan`."""

    windows: np.ndarray
    centres: np.ndarray
    is_node: np.ndarray
    span: float


def one_by_one(lams: Any, proximal: bool) -> Schedule:
    """Takes NumPy or JAX arrays."""
    span = PROXIMAL_SPAN if proximal else RIDGE_SPAN
    centres = lams.__array_namespace__().searchsorted(-lams, -lams / span, side="right") - 1
    return Schedule(np.arange(len(lams))[:, None], centres, np.ones(len(lams), bool), span)


def in_runs(lams: np.ndarray, is_wide: bool) -> Schedule:
    """For a path with kinks: neighbouring λ together. More on wide data, whose products wait for memory."""
    A = WIDTH * (1 + is_wide)
    windows = np.minimum(np.arange(-(-len(lams) // A) * A), len(lams) - 1).reshape(-1, A)
    return Schedule(windows, windows[:, A // 2], np.ones(len(lams), bool), SPLITTING_SPAN)


def in_windows(lams: np.ndarray, is_smooth: bool) -> Schedule:
    """For a path with no kinks: a few nodes together, and then the λ between them."""
    t, spacing = np.log(lams), SMOOTH_SPACING if is_smooth else SPACING
    groups = [[0]]
    for i in range(1, len(t)):
        if t[groups[-1][-1]] - t[i] >= spacing or i == len(t) - 1 or t[i] - t[i + 1] >= spacing:
            if len(groups[-1]) == WIDTH or not t[groups[-1][0]] - t[i] <= SPAN * spacing:
                groups.append([])
            groups[-1].append(i)
    is_node = np.isin(np.arange(len(t)), np.concatenate(groups))
    windows, centres, between = [], [], np.flatnonzero(~is_node)
    for nodes in groups:
        count = int(np.searchsorted(between, nodes[-1]))
        for window in [
            np.array(nodes),
            *(between[:count][i : i + WIDTH] for i in range(0, count, WIDTH)),
        ]:
            windows.append(window[np.minimum(np.arange(WIDTH), len(window) - 1)])
            centres.append(nodes[len(nodes) // 2])
        between = between[count:]
    return Schedule(np.array(windows), np.array(centres), is_node, float(np.exp(SPAN * spacing / 2)))


class Workload(NamedTuple):
    rows: int  # in a pass; 0 for a Gram matrix
    columns: int  # of each output
    outputs: int
    form: Form
    pooled: bool = False


def make_plan(
    lams: Any, order: Schedule, work: Workload, aim: float, tol: float, chances: int, seconds: float
) -> Plan:
    """For `lams` (F, L), of NumPy or JAX. A call should end within about `seconds` of one CPU core's work."""
    (m, size, k, form, pooled), (count, A), (F, L) = work, order.windows.shape, lams.shape
    P, width, xp = k * size, np.dtype(form.dtype).itemsize / 4, lams.__array_namespace__()
    terms = int(np.clip(m // (4 * P), 2, 6))  # while they cost less than a pass
    # In nanoseconds, roughly. Only their ratio matters much.
    each_pass = m * (size * (0.5 + 0.1 * F * A * k) + 6 * F * A * k) + 2e4
    each_pass += (
        0 if form.factored or form.splits else F * P**2 * width * (0.15 + 0.03 * A) * (terms if A > 1 else 1)
    )
    hessian = 0.04 * width * P**2 * (m * (1 if pooled else F) / min(k, 2) + P * F) + 2 * each_pass
    if form.rows:
        hessian = 0.04 * width * (k * form.rows) ** 2 * (P + k * form.rows) * F
    if form.splits:  # a pass brings some iterations with it
        each_pass += 10 * F * P * (0.3 * width * (2 * k * form.rows or P) + 20 * A)
    price = 4 * (1 + k // 4) if form.factored else round(hessian / each_pass)
    capacity = max(128 if P <= 2048 else 1, 2 ** (L - 1).bit_length()) if xp is np else L

    def padded(values: Any, dtype: Any) -> Any:
        return values[np.minimum(np.arange(capacity), len(values) - 1)].astype(dtype)

    number, whole = lams.dtype.type, np.int32
    return Plan(
        lams=lams.take(np.minimum(np.arange(capacity), L - 1), axis=1),
        windows=padded(order.windows, whole),
        count=whole(count),
        centres=padded(order.centres, whole),
        is_node=padded(order.is_node, bool),
        aim=number(aim / 4 if form.factored else aim),  # L-BFGS's own estimates run low there
        tol=number(tol),
        price=whole(price),
        usual=whole(20 if form.factored else 2 if A == 1 else 4),
        span=number(order.span),
        terms=whole(terms),
        pooled=np.bool_(pooled and F > 1),
        chances=whole(chances),
        budget=whole(np.clip(1e9 * seconds / each_pass, 4 * price + 16, 2**30)),
    )
