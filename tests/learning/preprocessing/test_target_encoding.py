"""The encoding of high-cardinality and text features retains signal and leaks no labels."""

import string

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.datasets.loading import load_dataset
from dmrun.utils.notices import NoticeCode
from tests.support.helpers import evaluate_errors, get_notice_codes

FAST_CLASSIFIERS = "nb,knn,tree,svm,mlp,logistic,boosting"


def make_product_frame(row_count, level_count, label_noise=0.0, column_name="product"):
    """Return rows whose label depends only on a product, coded as text or as an integer id."""
    rng = np.random.default_rng(level_count)
    levels = rng.integers(level_count, size=row_count)
    label_by_level = rng.random(level_count) < 0.5
    labels = label_by_level[levels] ^ (rng.random(row_count) < label_noise)
    codes = [f"p{level}" for level in levels] if column_name == "product" else levels + 100
    return pd.DataFrame({column_name: codes, "amount": rng.normal(size=row_count), "label": labels})


def make_review_frame(row_count, *, has_signal):
    """Return texts of 8 words, in which the first word determines the label if `has_signal`."""
    rng = np.random.default_rng(0)
    letters = list(string.ascii_lowercase)
    vocabulary = np.array(["".join(rng.choice(letters, 5)) for _ in range(400)])
    y = rng.integers(3, size=row_count)
    words = vocabulary[rng.integers(30, 400, (row_count, 8))]
    topics = y if has_signal else rng.permutation(y)
    words[:, 0] = vocabulary[topics * 10 + rng.integers(10, size=row_count)]
    return pd.DataFrame({"review": list(map(" ".join, words)), "label": y})


@pytest.mark.slow
@pytest.mark.parametrize("column_name", ["product", "product_id"])
def test_repeated_code_is_used_as_feature_and_grouped_error_is_reported(column_name):
    frame = make_product_frame(1000, 30, column_name=column_name)
    results = dmrun.evaluate(frame, classifiers=FAST_CLASSIFIERS)
    assert results.error.max() < 0.02
    expected_codes = {NoticeCode.GROUPS_SUSPECTED, NoticeCode.ALTERNATIVE_ESTIMATE}
    assert expected_codes <= set(get_notice_codes(results))
    alternative = load_dataset(frame).alternative_validation
    assert alternative.dataset.groups.max() + 1 == 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "level_count", "classifiers", "max_error"),
    [(2000, 120, FAST_CLASSIFIERS, 0.08), (12_000, 2000, "nb,logistic", 0.1)],
)
def test_all_levels_of_high_cardinality_feature_are_used(
    row_count, level_count, classifiers, max_error
):
    frame = make_product_frame(row_count, level_count, label_noise=0.05)
    assert evaluate_errors(frame, classifiers=classifiers).max() < max_error


@pytest.mark.slow
def test_text_feature_is_used_by_classifiers_measures_and_selection(cli):
    frame = make_review_frame(900, has_signal=True)
    errors = evaluate_errors(frame[:600], classifiers=FAST_CLASSIFIERS)
    assert errors.logistic < 0.02
    assert errors.max() < 0.22  # The baseline is 0.67.
    X = frame[["review"]]
    for name in ("logistic", "knn"):
        model = dmrun.Classifier(name).fit(X[:600], frame.label[:600])
        assert model.score(X[600:], frame.label[600:]) > 0.9
    assert dmrun.measure(frame, only="linear_error").value[0] < 0.6
    frame.assign(noise=np.random.default_rng(0).normal(size=900)).to_csv("a.csv", index=False)
    assert cli("select-features", "a.csv", "--format", "csv").frame().feature[0] == "review"


@pytest.mark.slow
def test_supervised_encoders_do_not_leak_random_labels():
    towns = [f"t{number}" for number in np.random.default_rng(1).integers(500, size=900)]
    frame = make_review_frame(900, has_signal=False).assign(town=towns)
    errors = evaluate_errors(frame, classifiers=FAST_CLASSIFIERS)
    assert list(errors) == pytest.approx([2 / 3] * 7, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("has_signal", [True, False])
def test_tree_uses_interaction_of_high_cardinality_features(has_signal):
    rng = np.random.default_rng(0)
    level_pairs = rng.integers(40, size=(2, 400))
    shops, items = level_pairs[:, rng.integers(400, size=3000)]
    y = (shops + items) % 2 if has_signal else rng.integers(2, size=3000)
    X = pd.DataFrame({"shop": shops, "item": items}).map("c{}".format).assign(x=rng.random(3000))
    model = dmrun.Classifier("tree").fit(X[:2000], y[:2000])
    expected_error = pytest.approx(0 if has_signal else 0.5, abs=0.05)
    assert model.error_ == expected_error
    assert 1 - model.score(X[2000:], y[2000:]) == expected_error
