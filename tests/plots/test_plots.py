import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, softmax

from jaxreg import InputError, plots


@pytest.fixture
def ax():
    return Figure().subplots()


def contour_points(contours):
    return np.concatenate([path.vertices for path in contours.get_paths()])


def test_fitted_curves_share_axes_and_a_legend(ax):
    for label, power in [("_square", 2), ("$cube_$", 3)]:
        assert (
            plots.fitted_curve(lambda x, p=power: x[:, 0] ** p, [0, 1, 2], [0, 1, 4], label=label, ax=ax)
            is ax
        )
    np.testing.assert_allclose(ax.lines[1].get_ydata(), ax.lines[1].get_xdata() ** 3)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_square", "$cube_$"]


def test_the_boundary_lies_where_the_probability_meets_the_threshold(ax):
    X = np.array([[-2.0, -2.0], [2.0, 2.0]])
    plots.decision_boundary(
        lambda X: expit(1 - (X**2).sum(axis=1)), X, ["a", "b"], threshold=expit(-1), ax=ax
    )
    np.testing.assert_allclose((contour_points(ax.collections[1]) ** 2).sum(axis=1), 2, atol=1e-3)


def test_three_classes_get_a_boundary_between_each_pair(ax):
    X = np.array([[-2.0, 0.0], [0.0, 1.0], [2.0, 0.0]])
    plots.decision_boundary(lambda X: softmax(X[:, :1] * [-1, 0, 1] + [0, 1, 0], axis=1), X, [0, 1, 2], ax=ax)
    assert set(contour_points(ax.collections[1])[:, 0].round(2)) == {-1, 1}


def test_a_boundary_needs_two_features(ax):
    with pytest.raises(InputError, match="room for 2"):
        plots.decision_boundary(expit, np.ones((4, 3)), [0, 1, 0, 1], ax=ax)


def test_the_surface_has_w_across_and_b_up(ax):
    grid = np.linspace(-3, 3, 31)
    plots.cost_surface(lambda w, b: (w - 1) ** 2 + (b + 2) ** 2, grid, grid, path=([0, 1], [0, -2]), ax=ax)
    innermost = ax.collections[0].get_paths()[1].vertices
    np.testing.assert_allclose(innermost.mean(axis=0), [1, -2], atol=0.1)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0, 0], [1, -2]])


def test_on_3d_axes_the_path_lies_on_the_surface():
    ax = Figure().add_subplot(projection="3d")
    plots.cost_surface(lambda w, b: w + 2 * b, [0, 1], [0, 1], path=([0, 1], [1, 1]), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_data_3d()[2], [2, 3])


def test_negative_costs_keep_a_linear_axis(ax):
    assert plots.cost_curve([100.0, 1.0, -1.0], ax=ax).get_yscale() == "linear"
    assert plots.cost_curve([100.0, 1.0, 0.1], ax=Figure().subplots()).get_yscale() == "log"


def test_differences_reach_a_right_gradient_and_not_a_wrong_one():
    def least_errors(gradient):
        ax = Figure().subplots()
        plots.finite_difference_error(lambda p: np.exp(p["a"]).sum(), {"a": np.ones(3)}, gradient, ax=ax)
        return [np.median(np.sort(line.get_ydata())[:5]) for line in ax.lines]

    forward, central, fourth = least_errors({"a": np.full(3, np.e)})
    assert 1e-6 > forward > central > fourth
    assert min(least_errors({"a": np.full(3, 2 * np.e)})) > 1e-2


def test_text_labels_stand_in_sorted_order_beside_the_probability(ax):
    plots.fitted_curve(expit, [2, -2, 1], ["yes", "no", "yes"], ax=ax)
    assert ax.collections[0].get_offsets()[:, 1].tolist() == [1, 0, 1]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["no", "yes"]


@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", "b", "c"]])
def test_predicted_labels_give_every_class_its_region(ax, labels):
    X = np.array([[-2.0, 0.0], [0.0, 1.0], [2.0, 0.0]])
    plots.decision_boundary(lambda X: np.take(labels, np.digitize(X[:, 0], [-1, 1])), X, labels, ax=ax)
    assert set(contour_points(ax.collections[1])[:, 0].round(1)) == {-1, 1}
    with pytest.raises(InputError, match="3 classes"):
        plots.decision_boundary(lambda X: expit(X[:, 0]), X, labels, ax=ax)


def test_the_paths_of_several_runs_are_not_joined(ax):
    w, b = np.arange(6.0).reshape(2, 3, 1), np.ones((2, 3))
    plots.cost_surface(lambda w, b: w**2 + b**2, [0, 3, 6], [0, 1, 2], path=(w, b), ax=ax)
    assert [line.get_xdata().tolist() for line in ax.lines] == [[0, 1, 2], [3, 4, 5]]
