"""Small, seeded versions of ``python -m benchmarks.placebo_measures``."""

import numpy as np
import pandas as pd

from dmrun.runner.meta.measure_comparison import compare_measure_sets
from dmrun.runner.meta.metrics import compute_error_profiles, score_families
from dmrun.runner.meta.permutation_tests import compute_association_p_values
from dmrun.utils.intervals import compute_t_interval_half_width
from tests.support.meta_datasets import make_meta_dataset

FAMILY_COUNT = 15
TEST_MASK = np.ones(FAMILY_COUNT, bool)


def make_errors(signal, rng):
    """Return the errors of three classifiers, whose order depends on `signal`."""
    noise = rng.normal(0, 0.01, (len(signal), 3))
    return 0.3 + 0.1 * np.outer(signal, [-1, 0, 1]) + noise


def test_placebos_that_regularize_the_predictor_are_not_gains():
    # The baseline overfits two useless measures. Placebos dilute it, so they do improve the score.
    uncorrected_gain_count = 0
    gain_count = 0
    for seed in (1, 2):
        rng = np.random.default_rng(seed)
        errors = np.array([0.25, 0.3, 0.35]) + rng.normal(0, 0.08, (FAMILY_COUNT, 3))
        meta_dataset = make_meta_dataset(rng.normal(size=(FAMILY_COUNT, 42)), errors.clip(0))
        measure_sets = {"baseline": ["m0", "m1"], "placebos": list(meta_dataset.measures)}
        errors_by_set, table = compare_measure_sets(meta_dataset, measure_sets, TEST_MASK)
        gain_count += table.set_index("score").low["pearson"] > 0
        baseline, placebos = (
            score_families(meta_dataset, e).pearson for e in errors_by_set.values()
        )
        gains = placebos - baseline
        half_width = compute_t_interval_half_width(gains.std(), FAMILY_COUNT)
        uncorrected_gain_count += gains.mean() > half_width
    assert gain_count < uncorrected_gain_count == 2


def test_informative_measure_is_a_gain():
    rng = np.random.default_rng(0)
    measures = rng.normal(size=(FAMILY_COUNT, 2))
    meta_dataset = make_meta_dataset(measures, make_errors(np.tanh(measures[:, 1]), rng))
    measure_sets = {"baseline": ["m0"], "informative": ["m0", "m1"]}
    table = compare_measure_sets(meta_dataset, measure_sets, TEST_MASK).table.set_index("score")
    assert 0 < table.low["pearson"] < table.difference["pearson"] < table.high["pearson"]


def test_association_test_rejects_placebos_that_are_constant_within_families():
    rng = np.random.default_rng(0)
    family_codes = np.repeat(np.arange(FAMILY_COUNT), 6)
    measures = pd.DataFrame(rng.normal(size=(FAMILY_COUNT, 30))[family_codes])
    profiles = compute_error_profiles(make_errors(np.tanh(measures[0].to_numpy()), rng))
    p_values = compute_association_p_values(measures, profiles, family_codes)
    assert list(np.flatnonzero(p_values <= 0.05)) == [0]

    # Positive control: if the datasets are treated as independent, placebos are significant.
    p_values = compute_association_p_values(measures, profiles, np.arange(len(measures)))
    assert (p_values[1:] <= 0.05).any()


def test_association_test_detects_measure_that_varies_only_within_families():
    rng = np.random.default_rng(0)
    family_codes = np.repeat(np.arange(FAMILY_COUNT), 3)
    grid_values = np.tile([-1.0, 0.0, 1.0], FAMILY_COUNT)
    measures = pd.DataFrame({"grid": grid_values, "constant": 1.0, "undefined": np.nan})
    profiles = compute_error_profiles(make_errors(grid_values, rng))
    p_values = compute_association_p_values(measures, profiles, family_codes)
    assert list(p_values <= 0.05) == [True, False, False]
