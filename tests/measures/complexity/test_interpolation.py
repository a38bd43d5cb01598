from scipy import stats

from dmrun.measures.complexity.interpolation import get_interpolation
from tests.support.measure_references import CONTEXT, Y


def test_interpolated_points_are_uniform_between_same_class_rows():
    interpolation = get_interpolation(CONTEXT)
    assert (Y[interpolation.start_indices] == Y).all()
    assert (Y[interpolation.end_indices] == Y).all()
    assert stats.kstest(interpolation.fractions, "uniform").pvalue > 0.01
