"""A sweep's meta-learning step: tune the weights, predict the test datasets, score each method."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, get_args

import numpy as np
import pandas as pd

from dmrun.datasets.option_types import PredictedMetric
from dmrun.runner.meta.atlas.pretrained import predict_with_pretrained_models
from dmrun.runner.meta.contributions import compute_contributions
from dmrun.runner.meta.measure_comparison import compare_measure_sets
from dmrun.runner.meta.meta_dataset import (
    MIN_FAMILY_COUNT,
    MetaDataset,
    read_meta_dataset,
    read_source_files,
)
from dmrun.runner.meta.metrics import (
    SCORE_NAMES,
    compute_error_profiles,
    predict_mean_profile,
    score_families,
    score_predictions,
)
from dmrun.runner.meta.permutation_tests import compute_association_p_values
from dmrun.runner.meta.predictors.cross_validation import (
    cross_val_predict,
    cross_val_predict_knn,
    subsample_training_datasets,
)
from dmrun.runner.meta.predictors.knn import DistanceWeightSearch
from dmrun.runner.meta.predictors.regressor import RegressorPredictor
from dmrun.runner.meta.predictors.thesis import (
    CandidatePool,
    build_candidate_pool,
    tune_thesis_weights,
)
from dmrun.runner.meta.stored_plugins import load_registered_plugin, read_stored_estimators
from dmrun.runner.unit_names import select_measures
from dmrun.utils.errors import format_count
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot
    from dmrun.runner.sweep.spec import SweepSpec

# The thesis's weights are tuned leave-one-family-out, up to this many families.
MAX_THESIS_FOLD_COUNT = 20
# The method of a set in ``compare`` is its name with this prefix.
MEASURE_SET_METHOD_PREFIX = "measures:"
# The method of ``[meta] estimator``.
ESTIMATOR_METHOD = "estimator"


class MethodPredictions(NamedTuple):
    """One method's errors for the test datasets. `split` is "in_sample" or "held_out"."""

    method: str
    split: str
    errors: np.ndarray
    nearest_dataset_names: list[str] | None = None


def evaluate_meta_learning(
    snapshot: "StoreSnapshot", spec: "SweepSpec", progress: Progress
) -> dict[str, list[Record]]:
    """Run the ``[meta]`` section of a sweep.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    spec : SweepSpec
        The sweep, which must have a ``meta`` section.
    progress : Progress
        Receives stages and notices.

    Returns
    -------
    dict
        The records of ``weights``, ``contributions``, ``predictions``, ``meta_scores`` and
        ``comparisons``. It is empty if the training or test datasets are unfinished.
    """
    meta_spec = spec.meta
    assert meta_spec is not None
    error_column = meta_spec.error or spec.get_error_column(meta_spec.test)
    meta_dataset = read_meta_dataset(snapshot, [*meta_spec.train, meta_spec.test], error_column)
    train_experiments = set(meta_spec.train) - {meta_spec.test}
    train = meta_dataset.select_experiments(train_experiments)
    test = meta_dataset.select_experiments([meta_spec.test])
    if train.metadata.matched_to.notna().any():
        test = test.select_by_mask(test.metadata.dataset.isin(train.metadata.matched_to))
    if meta_dataset.unfinished_count:
        unfinished_text = format_count(meta_dataset.unfinished_count, "unfinished dataset")
        message = f"meta-learning excludes {unfinished_text}"
        progress.report_notice(Notice.warning(NoticeCode.META_DATASETS_UNFINISHED, message))
    if not len(test) or (train_experiments and not len(train)):
        message = "meta-learning was skipped: it requires finished train and test datasets"
        progress.report_notice(Notice.warning(NoticeCode.META_LEARNING_SKIPPED, message))
        return {}

    measure_names = _resolve_measure_names(meta_spec.measures, spec, meta_dataset)
    predictions = list(_predict_baselines(test))
    tables: dict[str, list[Record]] = {}
    weight_columns: dict[str, np.ndarray] = {}
    if len(train):
        pools = _build_candidate_pools(snapshot, train, test, measure_names)
        weights = tune_thesis_weights(pools, test.errors.to_numpy(), len(measure_names))
        weight_columns["weight"] = weights.astype(int)
        predictions += _predict_with_thesis_method(pools, weight_columns["weight"], test)

    # The other methods train on the test experiment too, with each family held out in turn.
    metadata = meta_dataset.metadata
    combined = meta_dataset.select_by_mask(
        metadata.experiment.ne(meta_spec.test) | metadata.dataset.isin(test.metadata.dataset)
    )
    test_mask = combined.metadata.experiment.eq(meta_spec.test).to_numpy()
    if combined.family_count >= MIN_FAMILY_COUNT:
        progress.set_stage("Tuning the measure weights")
        training_data = subsample_training_datasets(combined)
        search = DistanceWeightSearch(training_data, measure_names, [meta_spec.test])
        distance_weights = search.tune_weights_and_power()
        weight_columns["neighbours_weight"] = np.array(list(distance_weights.weights.values()))
        weight_columns["neighbours_power"] = np.full(len(measure_names), distance_weights.power)
        weight_columns["p_value"] = compute_association_p_values(
            training_data.measures[measure_names],
            compute_error_profiles(training_data.errors.to_numpy()),
            training_data.family_codes,
        )
        knn_outputs = cross_val_predict_knn(combined, measure_names, test_mask)
        for method, (errors, nearest_names) in knn_outputs.items():
            predictions.append(MethodPredictions(method, "held_out", errors, nearest_names))
        progress.set_stage("Testing each measure's contribution")
        tables["contributions"] = _build_records(
            compute_contributions(training_data, measure_names)
        )
    if meta_spec.estimator:
        seed = spec.get_experiment_value(meta_spec.test, "seed")
        predictions += _predict_with_estimator(
            snapshot, combined, measure_names, test_mask, seed, progress
        )
    predictions += _predict_with_atlas(snapshot, spec, meta_spec.test, error_column, test)

    if weight_columns:
        weight_frame = pd.DataFrame({"measure": measure_names} | weight_columns)
        tables["weights"] = weight_frame.to_dict("records")
    if meta_spec.compare:
        progress.set_stage("Comparing the measure sets")
        measure_sets = {
            set_name: _resolve_measure_names(selectors, spec, meta_dataset)
            for set_name, selectors in meta_spec.compare.items()
        }
        try:
            comparison = compare_measure_sets(combined, measure_sets, test_mask)
        except InputError as error:
            message = f"the measure sets were not compared: {error}"
            progress.report_notice(Notice.warning(NoticeCode.MEASURE_COMPARISON_SKIPPED, message))
        else:
            for set_name, errors in comparison.errors_by_set.items():
                method = f"{MEASURE_SET_METHOD_PREFIX}{set_name}"
                predictions.append(MethodPredictions(method, "held_out", errors))
            tables["comparisons"] = _build_records(comparison.table)
    tables["predictions"] = []
    tables["meta_scores"] = []
    for method_predictions in predictions:
        tables["predictions"] += _build_prediction_records(test, method_predictions)
        tables["meta_scores"] += _build_score_records(test, method_predictions)
    return tables


def select_comparison_records(tables: dict[str, list[Record]]) -> dict[str, list[Record]]:
    """Return the part of the result of `evaluate_meta_learning` that ``compare`` adds."""
    selected_tables = {"comparisons": tables.get("comparisons", [])}
    for name in ("predictions", "meta_scores"):
        selected_tables[name] = [
            record
            for record in tables.get(name, [])
            if record["method"].startswith(MEASURE_SET_METHOD_PREFIX)
        ]
    return selected_tables


def _resolve_measure_names(
    selectors: list[str] | None, spec: "SweepSpec", meta_dataset: MetaDataset
) -> list[str]:
    if not selectors:
        return list(meta_dataset.measures)
    names = select_measures(selectors, spec.measure)
    for name in names:
        if name not in meta_dataset.measures:
            raise InputError(
                f"the store has no values of {name} for these datasets. Add it to the sweep."
            )
    return names


def _predict_baselines(test: MetaDataset) -> Iterator[MethodPredictions]:
    errors = test.errors.to_numpy()
    families = test.metadata.family.to_numpy(str)
    yield MethodPredictions("mean_profile", "in_sample", predict_mean_profile(errors, None))
    if len(set(families)) > 1:
        yield MethodPredictions("mean_profile", "held_out", predict_mean_profile(errors, families))


def _build_candidate_pools(
    snapshot: "StoreSnapshot", train: MetaDataset, test: MetaDataset, measure_names: list[str]
) -> list[CandidatePool]:
    _, rows = snapshot.fetch_columns_and_rows(
        "SELECT unnest([source, dataset]), n_samples / n_classes FROM datasets WHERE n_samples > 0"
    )
    rows_per_class = dict(rows)
    matched_to = train.metadata.matched_to
    return [
        build_candidate_pool(
            test.measures.loc[index, measure_names],
            rows_per_class[name],
            train.select_by_mask(matched_to.isna() | (matched_to == name)),
        )
        for index, name in enumerate(test.metadata.dataset)
    ]


def _predict_with_thesis_method(
    pools: list[CandidatePool], in_sample_weights: np.ndarray, test: MetaDataset
) -> Iterator[MethodPredictions]:
    yield _predict_from_nearest_candidates("in_sample", pools, [in_sample_weights] * len(pools))
    _, family_codes = np.unique(test.metadata.family.to_numpy(str), return_inverse=True)
    if family_codes.max() == 0:
        return
    folds = family_codes % MAX_THESIS_FOLD_COUNT
    weights_by_fold = {}
    for fold in set(folds):
        train_mask = folds != fold
        train_pools = [pools[index] for index in np.flatnonzero(train_mask)]
        train_errors = test.errors.to_numpy()[train_mask]
        weights_by_fold[fold] = tune_thesis_weights(
            train_pools, train_errors, len(in_sample_weights)
        )
    held_out_weights = [weights_by_fold[fold] for fold in folds]
    yield _predict_from_nearest_candidates("held_out", pools, held_out_weights)


def _predict_from_nearest_candidates(
    split: str, pools: list[CandidatePool], weights_by_pool: list[np.ndarray]
) -> MethodPredictions:
    errors = []
    nearest_names = []
    for pool, weights in zip(pools, weights_by_pool):
        nearest_index = pool.find_nearest_index(weights)
        errors.append(pool.errors[nearest_index])
        nearest_names.append(pool.dataset_names[nearest_index])
    return MethodPredictions("thesis", split, np.array(errors), nearest_names)


def _predict_with_estimator(
    snapshot: "StoreSnapshot",
    meta_dataset: MetaDataset,
    measure_names: list[str],
    test_mask: np.ndarray,
    seed: int,
    progress: Progress,
) -> list[MethodPredictions]:
    """Cross-validate ``[meta] estimator``. Its failure does not affect the other methods."""
    progress.set_stage("Cross-validating the [meta] estimator")
    [stored_estimator] = read_stored_estimators(snapshot)
    hint = " If you trust the sweep file, run `dmrun sweep` on it, and then `dmrun tune`."
    try:
        plugin = load_registered_plugin(stored_estimator, progress)
        hint = ""
        fit_predictor = partial(
            RegressorPredictor, input_names=measure_names, plugin=plugin, seed=seed
        )
        errors = cross_val_predict(meta_dataset, fit_predictor, test_mask)
    except InputError as error:
        message = f"[meta] estimator was not scored: {error}{hint}".rstrip(".")
        progress.report_notice(Notice.warning(NoticeCode.META_ESTIMATOR_FAILED, message))
        return []
    return [MethodPredictions(ESTIMATOR_METHOD, "held_out", errors)]


def _predict_with_atlas(
    snapshot: "StoreSnapshot",
    spec: "SweepSpec",
    experiment: str,
    error_column: str,
    test: MetaDataset,
) -> list[MethodPredictions]:
    """Predict with the pretrained models, if `experiment` has the atlas's metric and scale."""
    metric = spec.get_experiment_value(experiment, "metric")
    if (
        metric not in get_args(PredictedMetric)
        or error_column != spec.get_error_column(experiment)
        or spec.build_evaluation_options(experiment).measure_scale != "standard"
    ):
        return []
    # `test` has only the measures that the training experiments also have, so read it again.
    full_test = read_meta_dataset(snapshot, [experiment], error_column)
    full_test = full_test.select_by_mask(full_test.metadata.dataset.isin(test.metadata.dataset))
    if len(full_test) != len(test):
        return []
    errors_by_method = predict_with_pretrained_models(
        full_test, read_source_files(snapshot), list(test.errors), metric
    )
    return [
        MethodPredictions(method, "held_out", errors) for method, errors in errors_by_method.items()
    ]


def _build_prediction_records(
    test: MetaDataset, predictions: MethodPredictions
) -> Iterator[Record]:
    true_errors = test.errors.to_numpy()
    nearest_names = predictions.nearest_dataset_names
    for dataset_index, metadata in enumerate(test.metadata.itertuples()):
        for classifier_index, classifier in enumerate(test.errors):
            yield {
                "experiment": metadata.experiment,
                "dataset": metadata.dataset,
                "method": predictions.method,
                "split": predictions.split,
                "classifier": classifier,
                "error": true_errors[dataset_index, classifier_index],
                "predicted": predictions.errors[dataset_index, classifier_index],
                "nearest": nearest_names[dataset_index] if nearest_names else None,
            }


def _build_score_records(test: MetaDataset, predictions: MethodPredictions) -> Iterator[Record]:
    scores = score_predictions(test.errors.to_numpy(), predictions.errors)
    mean_scores = score_families(test, predictions.errors).mean()
    record = {
        "method": predictions.method,
        "split": predictions.split,
        **{name: _convert_nan_to_none(mean_scores[name]) for name in SCORE_NAMES},
        "n_sets": len(test),
        "n_tied": int(scores.pearson.isna().sum()),
        "n_unfinished": test.unfinished_count,
    }
    yield record
    if predictions.method == "mean_profile":
        # This baseline always recommends the profile's best classifier, so it has only a regret.
        yield record | {"method": "best_fixed", "pearson": None, "spearman": None, "mae": None}


def _build_records(table: pd.DataFrame) -> list[Record]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _convert_nan_to_none(value: float) -> float | None:
    return None if pd.isna(value) else float(value)
