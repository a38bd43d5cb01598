import pytest

import dmrun
from tests.support.helpers import compute_measure_values


def test_pair_details_have_class_names_and_average_to_value():
    details = dmrun.measure("iris", only="fisher_ratio", by="pair")
    hardest_pair = details.loc[details.value.idxmin(), ["class", "other"]]
    assert list(hardest_pair) == ["Iris-versicolor", "Iris-virginica"]
    expected = compute_measure_values("iris", only="fisher_ratio").item()
    assert details.value.mean() == pytest.approx(expected)


def test_feature_details_have_feature_names():
    details = dmrun.measure("iris", only="lorena.F1", by="feature")
    assert details.feature[details.value.idxmin()] == "petallength"
