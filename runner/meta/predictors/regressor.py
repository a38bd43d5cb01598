"""A user's scikit-learn regressor as a meta-learner."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.regressors import build_regressor
from dmrun.utils.exceptions import InputError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


class RegressorPredictor:
    """Regresses each classifier's error on the median-imputed, standardized measures.

    Parameters
    ----------
    meta_dataset : MetaDataset
        The training datasets, which also determine the imputation and the scaling.
    input_names : list of str
        The measures to predict from. The regressor receives them as the columns of a DataFrame.
    plugin : Plugin
        The regressor. Unless it supports several outputs, one is fitted for each classifier.
    seed : int
        The value of each ``random_state`` that is None.

    Raises
    ------
    InputError
        If the regressor fails, here or in `predict_errors`.
    """

    def __init__(
        self, meta_dataset: MetaDataset, input_names: list[str], plugin: Plugin, seed: int
    ) -> None:
        from sklearn.impute import SimpleImputer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        self.meta_dataset = meta_dataset
        self._input_names = input_names
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        self._preprocessor = make_pipeline(imputer, StandardScaler()).set_output(transform="pandas")
        X = self._preprocessor.fit_transform(meta_dataset.measures[input_names])
        errors = meta_dataset.errors.to_numpy()
        self._regressors = []
        with _wrap_regressor_errors():
            for y in [errors] if _is_multi_output(build_regressor(plugin)) else errors.T:
                regressor = _build_seeded_regressor(plugin, seed)
                # Pass copies, because the regressor may modify its arguments.
                regressor.fit(X.copy(), y.copy())
                self._regressors.append(regressor)

    def predict_errors(self, measures: pd.DataFrame) -> np.ndarray:
        """Return errors of shape (dataset_count, classifier_count) for the rows of `measures`."""
        X = self._preprocessor.transform(measures[self._input_names])
        expected_shape = (len(X), self.meta_dataset.errors.shape[1])
        with _wrap_regressor_errors():
            errors = np.column_stack(
                [regressor.predict(X.copy()) for regressor in self._regressors]
            )
            if errors.shape != expected_shape or not np.isfinite(errors).all():
                raise ValueError("predict must return one finite number for each row and output")
        return errors.astype(float).clip(0, 1)


def _build_seeded_regressor(plugin: Plugin, seed: int) -> "BaseEstimator":
    from dmrun.learning.model_selection.splits import seed_splitter
    from dmrun.learning.models.estimator_params import find_params, seed_estimator

    regressor = build_regressor(plugin)
    seed_estimator(regressor, seed)
    for name, cv in find_params(regressor, "cv").items():
        if hasattr(cv, "get_n_splits"):
            regressor.set_params(**{name: seed_splitter(cv, seed)})
    return regressor


def _is_multi_output(regressor: object) -> bool:
    from sklearn.base import BaseEstimator
    from sklearn.utils import get_tags

    from dmrun.learning.models.estimator_params import get_params

    if not isinstance(regressor, BaseEstimator):
        return False
    # A composite has the tags of its final step, but an earlier one such as SelectKBest may take
    # only one output.
    is_composite = any(hasattr(value, "fit") for value in get_params(regressor).values())
    tags = get_tags(regressor).target_tags
    return tags.multi_output and not (is_composite and tags.single_output)


@contextmanager
def _wrap_regressor_errors() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"the estimator failed: {type(error).__name__}: {error}") from error
