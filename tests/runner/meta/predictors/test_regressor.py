import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import BayesianRidge, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.model_selection import cross_val_predict as sklearn_cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dmrun.runner.meta.predictors.cross_validation import FOLD_COUNT, cross_val_predict
from dmrun.runner.meta.predictors.regressor import RegressorPredictor
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.regressors import check_regressor_plugin
from dmrun.utils.exceptions import InputError
from tests.support.meta_datasets import make_meta_dataset


@pytest.fixture(scope="module")
def meta_dataset():
    rng = np.random.default_rng(0)
    measures = pd.DataFrame({"signal": rng.random(40), "noise": 1e6 * rng.random(40)})
    errors = 0.3 + np.outer(measures.signal, [-0.2, 0, 0.2]) + rng.normal(0, 0.002, (40, 3))
    measures.loc[::3, "noise"] = np.nan
    return make_meta_dataset(measures.assign(missing=np.nan), errors, family=np.arange(40) // 2)


def fit_predictor(meta_dataset, regressor, seed=0):
    plugin = Plugin(in_memory_object=regressor)
    return RegressorPredictor(meta_dataset, list(meta_dataset.measures), plugin, seed)


def test_held_out_predictions_equal_those_of_scikit_learn(meta_dataset):
    errors = cross_val_predict(
        meta_dataset, lambda train: fit_predictor(train, KNeighborsRegressor()), np.ones(40, bool)
    )
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    expected_errors = sklearn_cross_val_predict(
        make_pipeline(imputer, StandardScaler(), KNeighborsRegressor()),
        meta_dataset.measures,
        meta_dataset.errors,
        cv=PredefinedSplit(meta_dataset.assign_family_folds(FOLD_COUNT)),
    )
    np.testing.assert_allclose(errors, expected_errors)


@pytest.mark.parametrize(
    "regressor",
    [BayesianRidge, MultiTaskLasso(1e-4), make_pipeline(SelectKBest(f_regression, k=2), Ridge())],
    ids=["single_output", "multi_output_only", "single_output_step"],
)
def test_regressor_predicts_each_classifier(meta_dataset, regressor):
    errors = fit_predictor(meta_dataset, regressor).predict_errors(meta_dataset.measures)
    assert np.abs(errors - meta_dataset.errors.to_numpy()).mean() < 0.02


def test_factory_may_return_a_shared_instance(meta_dataset):
    regressor = BayesianRidge()
    errors = fit_predictor(meta_dataset, lambda: regressor).predict_errors(meta_dataset.measures)
    assert np.abs(errors - meta_dataset.errors.to_numpy()).mean() < 0.02


def test_predictions_depend_only_on_seed(meta_dataset):
    regressor = ExtraTreesRegressor(2, max_depth=2)
    errors, repeated_errors, reseeded_errors = (
        fit_predictor(meta_dataset, regressor, seed).predict_errors(meta_dataset.measures)
        for seed in (1, 1, 2)
    )
    assert (errors == repeated_errors).all()
    assert (errors != reseeded_errors).any()
    assert regressor.random_state is None


def test_failure_of_regressor_is_input_error(meta_dataset):
    predictor = fit_predictor(meta_dataset, KNeighborsRegressor(100))
    with pytest.raises(InputError, match="n_neighbors"):
        predictor.predict_errors(meta_dataset.measures)


@pytest.mark.parametrize(
    ("source", "settings", "error_pattern"),
    [
        (LogisticRegression, {}, "is a classifier"),
        (StandardScaler, {}, "fit and predict"),
        (Ridge, {"alpah": 1}, "alpah"),
        (make_pipeline(Ridge()), {"ridge__alpha": -1}, "'alpha' parameter"),
    ],
)
def test_check_rejects_invalid_regressor(source, settings, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        check_regressor_plugin(Plugin(in_memory_object=source, settings=settings))
