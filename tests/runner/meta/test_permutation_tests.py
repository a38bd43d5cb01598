import numpy as np
import pytest

from dmrun.runner.meta import permutation_tests
from dmrun.runner.meta.metrics import compute_error_profiles
from dmrun.runner.meta.permutation_tests import (
    compute_association_p_values,
    iterate_family_permutations,
)
from tests.support.simulated_studies import UNEQUAL_FAMILY_SIZES, simulate_study


def test_each_family_receives_values_of_exactly_one_family():
    family_codes = np.array([2, 0, 1, 2, 2, 1, 2])
    for row_indices in iterate_family_permutations(family_codes, 20):
        pairs = set(zip(family_codes, family_codes[row_indices]))
        assert len(pairs) == len({source for _, source in pairs}) == 3


@pytest.mark.slow
def test_association_test_holds_its_level_if_family_sizes_differ(monkeypatch):
    monkeypatch.setattr(permutation_tests, "ASSOCIATION_PERMUTATION_COUNT", 99)

    def has_significant_measure(seed, effect):
        rng = np.random.default_rng(seed)
        study = simulate_study(rng, effect, family_sizes=UNEQUAL_FAMILY_SIZES)
        profiles = compute_error_profiles(study.errors.to_numpy())
        p_values = compute_association_p_values(study.measures, profiles, study.family_codes)
        return p_values.min() <= 0.05

    assert sum(has_significant_measure(seed, 0) for seed in range(30)) <= 4
    assert has_significant_measure(0, 0.8)
