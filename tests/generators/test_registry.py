import numpy as np
import pytest

import dmrun
from dmrun.generators import GENERATORS, CommonGeneratorParams, register_generator, registry


@pytest.mark.parametrize("generator_name", GENERATORS)
@pytest.mark.parametrize(
    ("row_count", "feature_count", "class_count"), [(150, 4, 3), (31, 1, 2), (101, 13, 9)]
)
def test_generator_returns_requested_shape_and_is_deterministic(
    generator_name, row_count, feature_count, class_count
):
    params = {"n_samples": row_count, "n_features": feature_count, "n_classes": class_count}
    X, y = dmrun.generate(generator_name, **params, seed=3)
    assert X.shape == (row_count, feature_count)
    assert np.isfinite(X).all()
    class_counts = np.bincount(y)
    assert len(class_counts) == class_count
    assert np.ptp(class_counts) <= 1

    X_same_seed, _ = dmrun.generate(generator_name, **params, seed=3)
    X_other_seed, _ = dmrun.generate(generator_name, **params, seed=4)
    assert np.array_equal(X, X_same_seed)
    assert not np.array_equal(X, X_other_seed)


@pytest.mark.parametrize("generator_name", GENERATORS)
def test_label_noise_changes_exact_fraction_of_labels(generator_name):
    X, y = dmrun.generate(generator_name, n_samples=200)
    X_noisy, y_noisy = dmrun.generate(generator_name, n_samples=200, label_noise=0.15)
    assert np.array_equal(X, X_noisy)
    assert (y != y_noisy).sum() == 30


def test_nuisance_features_are_standard_normal_in_every_class():
    X, y = dmrun.generate("gaussian", samples_per_class=6000, sd=0.1, n_features=5, nuisance=3)
    for label in np.unique(y):
        X_class = X[y == label]
        assert X_class[:, 2:].mean(axis=0) == pytest.approx(0, abs=0.05)
        assert X_class.std(axis=0) == pytest.approx([0.1, 0.1, 1, 1, 1], rel=0.04)


def test_imbalance_sets_class_size_ratio():
    _, y = dmrun.generate("broad", n_samples=1000, imbalance=9)
    assert list(np.bincount(y)) == [900, 100]


@pytest.mark.parametrize(
    "params",
    [
        {"nuisance": 3, "n_features": 2},
        {"n_samples": 4, "n_classes": 5},
        {"n_samples": 1_000_000, "n_features": 201},
    ],
)
def test_inconsistent_params_error_names_parameters_and_values(params):
    with pytest.raises(ValueError) as error_info:
        CommonGeneratorParams(**params)
    for name, value in params.items():
        assert f"{name}={value}" in str(error_info.value)


def test_register_generator_rejects_duplicate_name(monkeypatch):
    generators = {}
    monkeypatch.setattr(registry, "GENERATORS", generators)

    def sample_zeros(rng, class_counts, feature_count):
        return np.zeros((class_counts.sum(), feature_count))

    register_generator(version=1)(sample_zeros)
    with pytest.raises(ValueError, match="'sample_zeros'"):
        register_generator(version=2)(sample_zeros)
    assert generators["sample_zeros"].version == 1
