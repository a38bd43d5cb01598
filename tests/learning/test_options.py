"""scikit-learn's names for the metrics are accepted by every interface."""

import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import PredefinedSplit
from sklearn.naive_bayes import GaussianNB

import dmrun
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import METRIC_ALIASES
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.exceptions import InputError
from dmrun.utils.progress import Progress
from tests.support.helpers import make_blobs


def build_unit_ids(directory, metric_name):
    path = directory / "sweep.toml"
    path.write_text(f'[experiment.first]\ndatasets = "iris"\nmetric = "{metric_name}"')
    return [unit.id for unit in build_plan(path, Progress()).units_by_experiment["first"]]


@pytest.mark.parametrize("alias", METRIC_ALIASES)
def test_alias_selects_metric_that_equals_sklearn_scorer(alias):
    X, y = make_blobs(90, class_count=2 if alias == "roc_auc" else 3, class_separation=0.7)
    folds = PredefinedSplit([-1] * 50 + [0] * 40)
    options = {"folds": folds, "scale": "none", "weighting": "none"}
    model = dmrun.Classifier(GaussianNB(), metric=alias, **options).fit(X, y)
    metric = METRICS[METRIC_ALIASES[alias]]
    score = get_scorer(alias)(GaussianNB().fit(X[:50], y[:50]), X[50:], y[50:])
    expected_loss = -score if alias.startswith("neg_") else 1 - score
    assert model.scores_["low"] < model.scores_[metric.column] < model.scores_["high"]
    assert metric.to_loss(model.scores_[metric.column]) == pytest.approx(expected_loss)


def test_alias_has_same_result_ids_as_its_metric(tmp_path):
    unit_ids = build_unit_ids(tmp_path, "roc_auc")
    assert unit_ids == build_unit_ids(tmp_path, "auc")
    assert unit_ids != build_unit_ids(tmp_path, "accuracy")


def test_command_and_function_accept_alias(cli):
    expected = dmrun.evaluate("iris", classifiers="nb", metric="log_loss").low[0]
    assert dmrun.evaluate("iris", classifiers="nb", metric="neg_log_loss").low[0] == expected
    arguments = ["--classifiers", "nb", "--metric", "neg_log_loss", "--format", "csv"]
    assert cli("evaluate", "iris", *arguments).frame().low[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["f1_macro", "f1_weighted", "roc_auc_ovo", "precision"])
def test_scorer_that_differs_from_every_metric_is_rejected(cli, tmp_path, name):
    assert name in cli("evaluate", "iris", "--metric", name, status=2).err
    with pytest.raises(InputError, match=name):
        dmrun.evaluate("iris", metric=name)
    with pytest.raises(InputError, match=name):
        build_unit_ids(tmp_path, name)
