import pytest

from dmrun.measures import MEASURES, context
from tests.support.helpers import make_blobs, make_measure_context


@pytest.mark.parametrize(
    ("measure_name", "expected_construction_count"),
    [("fisher_ratio", 0), ("correlation", 0), ("loo_1nn_error", 1)],
)
def test_distances_are_computed_lazily_and_once(
    measure_name, expected_construction_count, monkeypatch
):
    constructed_objects = []
    original_init = context.PairwiseDistances.__init__

    def record_construction(self, *args, **kwargs):
        constructed_objects.append(self)
        original_init(self, *args, **kwargs)

    monkeypatch.setattr(context.PairwiseDistances, "__init__", record_construction)
    measure_context = make_measure_context(*make_blobs())
    for _ in range(2):
        assert MEASURES[measure_name](measure_context).value > 0
    assert len(constructed_objects) == expected_construction_count
