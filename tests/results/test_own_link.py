import numpy as np

from jaxreg.results.prediction import apply_link


def test_a_link_sees_the_present_value_of_what_it_reads():
    scale = [2.0]

    def link(z):
        return scale[0] * z

    z = np.array([1 / 3, 1e-60])
    assert np.array_equal(apply_link(link, z), 2 * z)
    scale[0] = 4.0
    assert np.array_equal(apply_link(link, z), 4 * z)
