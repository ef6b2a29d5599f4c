"""Fisher's test against SciPy's, and the test over strata against enumeration."""

import itertools

import numpy as np
import pytest
from scipy.stats import hypergeom

from sevenlink.stats.association import Fisher


def test_the_strongest_trait_and_its_p():
    chance, fisher = np.random.default_rng(0), Fisher(500)
    for _ in range(20):
        having = chance.integers(3, 480, 300)
        both = chance.hypergeometric(60, 440, having)
        tails = hypergeom.sf(both - 1, 500, 60, having)
        best = fisher.strongest(500, 60, having, both)
        assert fisher.p([(500, 60, having[best], both[best])]) == pytest.approx(tails.min())


def test_strata():
    marked = itertools.product(itertools.combinations(range(6), 2), itertools.combinations(range(5), 4))
    totals = [sum(unit < 3 for unit in first + second) for first, second in marked]
    assert Fisher(6).p([(6, 2, 3, 2), (0, 0, 0, 0), (5, 4, 3, 2)]) == pytest.approx(np.mean(np.array(totals) >= 4))
