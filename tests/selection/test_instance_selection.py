import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import dmrun
from tests.support.helpers import make_blobs


def make_label_noise_dataset():
    """Return ``X``, ``y`` and a mask of the 10% of labels that are flipped."""
    row_indices = np.arange(1000)
    y_true = row_indices // 7 % 2
    X = np.random.default_rng(0).normal(size=(1000, 4)) + 4 * y_true[:, None]
    flipped_mask = row_indices % 10 == 0
    return X, np.where(flipped_mask, 1 - y_true, y_true), flipped_mask


def test_editing_removes_mislabelled_rows():
    X, y, flipped_mask = make_label_noise_dataset()
    selected_mask = np.isin(np.arange(len(y)), dmrun.RowSelector().fit(X, y).sample_indices_)
    assert selected_mask[flipped_mask].mean() <= 0.2
    assert selected_mask[~flipped_mask].mean() > 0.9


def test_condensing_returns_small_consistent_subset():
    X, y = make_blobs(600, class_separation=4)
    X = X / X.std(axis=0)
    X_selected, y_selected = dmrun.RowSelector("condense", scale="standard").fit_resample(X, y)
    assert len(X_selected) < 150
    assert KNeighborsClassifier(1).fit(X_selected, y_selected).score(X, y) == 1


@pytest.mark.parametrize("method", ["edit", "condense", "both"])
def test_row_selector_retains_every_class(method):
    X, y = make_blobs(100, class_count=2)
    # Classes 2 and 3 have one row each, and the row of class 2 duplicates a row of class 1.
    X[0] = X[1]
    y[0] = 2
    y[2] = 3
    _, y_selected = dmrun.RowSelector(method).fit_resample(X, y)
    assert set(y_selected) == {0, 1, 2, 3}


@pytest.mark.slow
def test_selectors_support_dataframe_pipeline():
    X, y, _ = make_label_noise_dataset()
    frame = pd.DataFrame(X).add_prefix("f").assign(town=np.resize(["a", "b", "c"], len(y)))
    pipeline = make_pipeline(
        dmrun.FeatureSelector(), dmrun.RowSelector("edit"), dmrun.Classifier("knn")
    )
    assert cross_val_score(pipeline, frame, y, cv=3).mean() > 0.87


@pytest.mark.slow
def test_editing_retains_rare_class_and_reports_baseline(cli):
    rare_row_count = 85
    y = np.arange(1500) < rare_row_count
    X = np.random.default_rng(0).normal(size=(1500, 5)) + 0.4 * y[:, None]
    pd.DataFrame(X).add_prefix("f").assign(label=y).to_csv("imbalanced.csv", index=False)
    result = cli("select-rows", "imbalanced.csv", "--format", "csv")
    assert result.frame().set_index("rows").kept[rare_row_count] == rare_row_count
    summary = " ".join(result.err.partition("1-NN")[2].split())
    assert f"baseline of {y.mean():.3f}" in summary
    assert "balanced error" in summary
