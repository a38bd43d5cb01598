import numpy as np
import pytest

from dmrun.measures.statistics.normality import run_henze_zirkler_test
from tests.support.helpers import compute_measure_values, make_blobs


@pytest.mark.slow
def test_henze_zirkler_statistic_and_p_value_match_pingouin():
    from pingouin import multivariate_normality

    rows_per_class = 100
    X, y = make_blobs(2 * rows_per_class, 3, 2)
    X[y == 1] = np.exp(X[y == 1] / 3)
    reference_results = [multivariate_normality(X[y == label]) for label in (0, 1)]
    expected = np.mean([result.hz / rows_per_class for result in reference_results])
    assert compute_measure_values(X, y, "non_normality").item() == pytest.approx(expected, rel=1e-4)
    p_value = run_henze_zirkler_test(X[y == 0]).p_value
    assert p_value == pytest.approx(reference_results[0].pval, rel=1e-3)
