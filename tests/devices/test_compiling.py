"""A long-lived process keeps a bounded number of compiled programs."""

import gc
import weakref

import numpy as np

from jaxreg.rows.compiling import MOST_PROGRAMS, compiled


class Factor:
    pass


def test_the_program_used_longest_ago_is_dropped_and_the_others_are_reused():
    traced = []

    @compiled(1)
    def double(factor, x):
        traced.append(len(x))
        return 2 * x

    first, other = Factor(), Factor()
    assert double(first, np.ones(1)) == 2
    first = weakref.ref(first)
    for n in [*range(2, MOST_PROGRAMS + 2)] * 2:
        double(other, np.ones(n))
    gc.collect()
    assert first() is None
    assert traced == list(range(1, MOST_PROGRAMS + 2))
