import contextlib
import re
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import dmrun
from dmrun.learning.numerics.threads import map_parallel, use_thread_budget
from dmrun.selection.feature_selection import FeatureSearchConfig, select_features
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs, make_measure_context, wait_until


def make_sparse_signal_dataset(seed):
    """Return ``X``, ``y`` and the indices of the 3 informative features among 20."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 20))
    y = np.arange(400) % 2
    informative_indices = rng.permutation(20)[:3]
    X[:, informative_indices] += 1.2 * y[:, None]
    return X, y, set(informative_indices)


@pytest.mark.extended
def test_feature_selector_recovers_informative_features():
    recovery_count = 0
    selected_counts = []
    for seed in range(100):
        X, y, informative_indices = make_sparse_signal_dataset(seed)
        selected_indices = set(dmrun.FeatureSelector().fit(X, y).order_)
        recovery_count += informative_indices <= selected_indices
        selected_counts.append(len(selected_indices))
    assert recovery_count >= 95
    assert np.mean(selected_counts) < 4.5


@pytest.mark.parametrize(("direction", "feature_count"), [("forward", 25), ("backward", 10)])
def test_feature_selector_selects_xor_pair(direction, feature_count):
    X = np.random.default_rng(0).normal(size=(400, feature_count))
    y = X[:, 3] * X[:, 7] > 0
    assert set(dmrun.FeatureSelector(direction=direction).fit(X, y).order_) == {3, 7}


@pytest.mark.parametrize(
    "criterion", ["mahalanobis", "linear_error", "neighbour_distance_ratio", "review.N1"]
)
def test_feature_selector_supports_criterion_with_fixed_count(criterion):
    X, y, informative_indices = make_sparse_signal_dataset(0)
    X[:, list(informative_indices)] += 0.8 * y[:, None]
    selector = dmrun.FeatureSelector(3, criterion=criterion).fit(X, y)
    assert set(selector.order_) == informative_indices


def test_interacting_pair_ranking_is_independent_of_column_order():
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 0.3)
    ranking = dmrun.FeatureSelector(2).fit(X, y).order_
    reversed_column_ranking = dmrun.FeatureSelector(2).fit(X[:, ::-1], y).order_
    assert ranking == [3 - index for index in reversed_column_ranking]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_feature_selector_passes_sklearn_estimator_checks():
    check_estimator(dmrun.FeatureSelector())


@pytest.mark.parametrize(("has_failure", "expected_result_count"), [(True, 0), (False, 1)])
def test_exception_in_sibling_thread_cancels_search(has_failure, expected_result_count):
    context = make_measure_context(*make_blobs())
    sibling_started = threading.Event()
    initial_thread_count = threading.active_count()
    results = []

    def run_task(task_index):
        if task_index == 1:
            sibling_started.set()
            if has_failure:
                raise ValueError("sibling task failed")
            return
        sibling_started.wait(60)
        wait_until(lambda: threading.active_count() <= initial_thread_count)
        results.append(select_features(context, FeatureSearchConfig(), Progress()))

    expectation = contextlib.nullcontext()
    if has_failure:
        expectation = pytest.raises(ValueError, match="sibling task failed")
    with use_thread_budget(2), expectation:
        map_parallel(run_task, range(2))
    assert len(results) == expected_result_count


def test_invalid_criterion_error_uses_caller_option_syntax(cli):
    error_text = cli("select-features", "iris", "--criterion", "n_samples", status=2).err
    assert "--criterion n_samples" in error_text
    with pytest.raises(dmrun.InputError, match=r"criterion='n_samples'.*neighbourhood_brier"):
        dmrun.FeatureSelector(criterion="n_samples").fit(*make_blobs())


def test_invalid_feature_count_error_uses_caller_option_syntax(cli):
    assert "--count 5" in cli("select-features", "iris", "--count", 5, status=2).err
    with pytest.raises(dmrun.InputError, match=r"n_features=5.* 1 to 4"):
        dmrun.FeatureSelector(5).fit(*make_blobs(feature_count=4))


@pytest.mark.slow
def test_select_features_reports_chance_level_error_on_noise(cli):
    X = np.random.default_rng(0).normal(size=(100, 150))
    pd.DataFrame(X).add_prefix("f").assign(y=np.arange(100) % 2).to_parquet("noise.parquet")
    summary = cli("select-features", "noise.parquet").out.partition("5-NN")[2]
    # The first error is without selection. Selecting outside the folds would lower the second.
    selection_error = float(re.findall(r"\d\.\d{3}", summary)[1])
    assert selection_error > 0.38
