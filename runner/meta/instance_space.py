"""A two-dimensional projection of a sweep's datasets, with each classifier's best region.

The axes are the linear combinations of measures that best predict the classifiers' relative losses,
by reduced-rank ridge regression. This follows instance space analysis (Muñoz, Villanova, Baatar and
Smith-Miles, Machine Learning 107, 2018).
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import MetricName
from dmrun.measures.statistics.distribution import compute_normal_scores
from dmrun.runner.meta.atlas.tables import is_landmark
from dmrun.runner.store.paths import load_sql
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.unit_names import PROPERTY_MEASURES
from dmrun.utils.records import Record

KEY_COLUMNS = ["experiment", "dataset"]
MIN_GROUP_COUNT = 10
MAX_DATASET_COUNT = 3000
FOLD_COUNT = 10
# A classifier is near the best on a dataset if its loss is within this distance of the minimum.
NEAR_BEST_LOSS_TOLERANCE = 0.01
RIDGE_PENALTY = 0.1
# The kernel bandwidth as a fraction of that of Scott's rule.
BANDWIDTH_FACTOR = 0.8
# Bounds the memory of the point-by-dataset kernel matrix.
MAX_POINTS_PER_BATCH = 500
MIN_NON_MISSING_FRACTION = 0.8


class InstanceSpaceData(NamedTuple):
    """The datasets to project, one per row.

    Attributes
    ----------
    dataset_keys : DataFrame
        The columns of `KEY_COLUMNS`.
    group_indices : ndarray of int
        The family of files or the generator configuration. Each group has total weight 1.
    normal_scores : DataFrame
        One column per measure.
    losses : DataFrame
        One column per classifier.
    """

    dataset_keys: pd.DataFrame
    group_indices: np.ndarray
    normal_scores: pd.DataFrame
    losses: pd.DataFrame

    @property
    def sample_weights(self) -> np.ndarray:
        """The reciprocal of the size of each dataset's group."""
        return 1 / np.bincount(self.group_indices)[self.group_indices]

    @property
    def near_best_mask(self) -> np.ndarray:
        """By dataset and classifier, whether the loss is near the dataset's minimum."""
        losses = self.losses.to_numpy()
        return losses <= losses.min(axis=1, keepdims=True) + NEAR_BEST_LOSS_TOLERANCE + 1e-12


class InstanceSpace:
    """A projection, and a kernel classifier of regions, fitted to the datasets of `train_mask`.

    Attributes
    ----------
    score_means : ndarray of shape (measure_count,)
        The weighted mean of each measure's normal scores.
    projection_matrix : ndarray of shape (measure_count, 2)
        Each measure's coefficient on each axis. The axes have unit variance.
    """

    def __init__(self, data: InstanceSpaceData, train_mask: np.ndarray) -> None:
        scores = data.normal_scores.to_numpy()[train_mask]
        losses = data.losses.to_numpy()[train_mask]
        weights = data.sample_weights[train_mask] / data.sample_weights[train_mask].sum()
        group_count = len(np.unique(data.group_indices[train_mask]))
        self.score_means = weights @ scores
        X = scores - self.score_means
        self.projection_matrix = _fit_projection(X, losses, weights, group_count)
        self._training_points = X @ self.projection_matrix
        self._weighted_votes = data.near_best_mask[train_mask] * weights[:, None]
        self._bandwidth = BANDWIDTH_FACTOR * group_count ** (-1 / 6)

    def project_scores(self, normal_scores: np.ndarray) -> np.ndarray:
        """Return the two coordinates of each row of `normal_scores`."""
        return (normal_scores - self.score_means) @ self.projection_matrix

    def predict_regions(self, points: np.ndarray) -> np.ndarray:
        """Return the index of the classifier that is most often near the best around each point."""
        if len(points) > MAX_POINTS_PER_BATCH:
            batches = np.array_split(points, 2)
            return np.concatenate([self.predict_regions(batch) for batch in batches])
        differences = points[:, None, :] - self._training_points
        squared_distances = differences[..., 0] ** 2 + differences[..., 1] ** 2
        squared_distances -= squared_distances.min(axis=1, keepdims=True)
        kernel = np.exp(-squared_distances / (2 * self._bandwidth**2))
        return (kernel @ self._weighted_votes).argmax(axis=1)


def _fit_projection(
    X: np.ndarray, losses: np.ndarray, weights: np.ndarray, group_count: int
) -> np.ndarray:
    """Return the rank-2 ridge projection of the centred scores `X`."""
    relative_losses = losses - losses.mean(axis=1, keepdims=True)
    relative_losses /= relative_losses.std(axis=1, keepdims=True) + NEAR_BEST_LOSS_TOLERANCE
    relative_losses = relative_losses - weights @ relative_losses
    weighted_transpose = X.T * weights
    penalty = (RIDGE_PENALTY + X.shape[1] / group_count) * np.eye(X.shape[1])
    gram_matrix = weighted_transpose @ X + penalty
    coefficients = np.linalg.solve(gram_matrix, weighted_transpose @ relative_losses)
    weighted_fits = (X @ coefficients) * np.sqrt(weights)[:, None]
    _, _, directions = np.linalg.svd(weighted_fits, full_matrices=False)
    axes = coefficients @ directions[:2].T
    if losses.shape[1] == 2:
        # Two classifiers' relative losses have rank 1, so the second axis is the minimum loss.
        min_losses = losses.min(axis=1) - weights @ losses.min(axis=1)
        axes[:, 1] = np.linalg.solve(gram_matrix, weighted_transpose @ min_losses)
    # Make the largest coefficient of each axis positive, since the SVD's signs are arbitrary.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])
    return axes / np.maximum(np.sqrt(weights @ (X @ axes) ** 2), 1e-9)


def build_map_tables(snapshot: StoreSnapshot) -> dict[str, list[Record]]:
    """Return `compute_instance_space_tables` for a sweep, or ``{}`` if it has too few datasets."""
    data = _read_instance_space_data(snapshot)
    return compute_instance_space_tables(data) if data else {}


def compute_instance_space_tables(data: InstanceSpaceData) -> dict[str, list[Record]]:
    """Return the records of ``map_points``, ``map_regions`` and ``map_axes``.

    The precision of each region is cross-validated by group.
    """
    scores = data.normal_scores.to_numpy()
    classifier_names = data.losses.columns
    space = InstanceSpace(data, np.ones(len(scores), bool))
    points = space.project_scores(scores)
    losses = data.losses.round(12)
    best_masks = losses.eq(losses.min(axis=1), axis=0).to_numpy()
    point_frame = data.dataset_keys.assign(
        x=points[:, 0],
        y=points[:, 1],
        region=classifier_names[space.predict_regions(points)],
        best=[", ".join(classifier_names[best_mask]) for best_mask in best_masks],
    )
    held_out_regions = _cross_val_predict_regions(data)
    region_records = [
        _build_region_record(data, classifier_index, held_out_regions == classifier_index)
        for classifier_index in range(len(classifier_names))
    ]
    axis_frame = pd.DataFrame(space.projection_matrix, data.normal_scores.columns, ["x", "y"])
    return {
        "map_points": point_frame.to_dict("records"),
        "map_regions": region_records,
        "map_axes": axis_frame.reset_index(names="measure").to_dict("records"),
    }


def _cross_val_predict_regions(data: InstanceSpaceData) -> np.ndarray:
    scores = data.normal_scores.to_numpy()
    permutation = np.random.default_rng(0).permutation(data.group_indices.max() + 1)
    folds = permutation[data.group_indices] % FOLD_COUNT
    regions = np.empty(len(scores), int)
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        space = InstanceSpace(data, ~test_mask)
        regions[test_mask] = space.predict_regions(space.project_scores(scores[test_mask]))
    return regions


def _build_region_record(
    data: InstanceSpaceData, classifier_index: int, region_mask: np.ndarray
) -> Record:
    near_best_mask = data.near_best_mask[:, classifier_index]
    weights = data.sample_weights
    precision = None
    if region_mask.any():
        precision = np.average(near_best_mask, weights=weights * region_mask)
    return {
        "classifier": data.losses.columns[classifier_index],
        "n": len(np.unique(data.group_indices[region_mask])),
        "precision": precision,
        "base_rate": np.average(near_best_mask, weights=weights),
    }


class _ClassifierConfig(NamedTuple):
    name: str
    scale: str
    metric: MetricName


def _read_classifier_configs(snapshot: StoreSnapshot) -> dict[str, frozenset[_ClassifierConfig]]:
    """Return the classifiers of each experiment that has a measure and at least two classifiers."""
    _, units = snapshot.fetch_columns_and_rows(
        "SELECT experiment, kind, name, scale, metric FROM units"
    )
    measured_experiments = {experiment for experiment, kind, *_ in units if kind == "measure"}
    configs_by_experiment = defaultdict(set)
    for experiment, kind, *config in units:
        if kind == "classifier" and experiment in measured_experiments:
            configs_by_experiment[experiment].add(_ClassifierConfig(*config))
    return {
        experiment: frozenset(configs)
        for experiment, configs in configs_by_experiment.items()
        if len(configs) > 1
    }


def _read_instance_space_data(snapshot: StoreSnapshot) -> InstanceSpaceData | None:
    """Read the largest set of finished datasets that have identical classifier configurations."""
    configs_by_experiment = _read_classifier_configs(snapshot)
    if not configs_by_experiment:
        return None
    datasets = snapshot.fetch_dataframe(load_sql("finished_datasets"))
    dataset_configs = [configs_by_experiment.get(name) for name in datasets.experiment]
    dataset_counts = Counter(configs for configs in dataset_configs if configs)
    if not dataset_counts:
        return None
    [(selected_configs, _)] = dataset_counts.most_common(1)
    datasets = datasets[[configs == selected_configs for configs in dataset_configs]]
    datasets = datasets.drop_duplicates("dataset_id")
    # Subsample round-robin over the groups, so that every file is represented.
    positions_in_group = datasets.groupby("unit").cumcount().to_numpy()
    selected_indices = np.argsort(positions_in_group, kind="stable")[:MAX_DATASET_COUNT]
    datasets = datasets.iloc[np.sort(selected_indices)]

    metric = METRICS[next(iter(selected_configs)).metric]
    scores = _read_pivoted_view(snapshot, "errors", "classifier", metric.column, datasets)
    losses = metric.to_loss(scores)
    measures = _read_pivoted_view(snapshot, "measures", "measure", "value", datasets)
    has_all_losses = losses.notna().all(axis=1)
    datasets = datasets[has_all_losses.to_numpy()]
    losses = losses[has_all_losses]
    measures = _select_usable_measures(measures[has_all_losses])
    if datasets.unit.nunique() < MIN_GROUP_COUNT or min(measures.shape[1], losses.shape[1]) < 2:
        return None
    score_matrix = compute_normal_scores(measures.to_numpy(float))
    normal_scores = pd.DataFrame(score_matrix, measures.index, measures.columns).fillna(0)
    group_indices, _ = pd.factorize(datasets.unit, sort=True)
    return InstanceSpaceData(datasets[KEY_COLUMNS], group_indices, normal_scores, losses)


def _select_usable_measures(measures: pd.DataFrame) -> pd.DataFrame:
    # Landmarks and properties are computed from classifiers' errors, so they would be circular.
    is_descriptive = [not (is_landmark(name) or name in PROPERTY_MEASURES) for name in measures]
    is_mostly_defined = measures.count() >= MIN_NON_MISSING_FRACTION * len(measures)
    is_varying = measures.nunique() > 1
    return measures.loc[:, is_mostly_defined & is_varying & np.array(is_descriptive, bool)]


def _read_pivoted_view(
    snapshot: StoreSnapshot, view: str, kind: str, value_column: str, datasets: pd.DataFrame
) -> pd.DataFrame:
    results = snapshot.fetch_dataframe(
        f"SELECT experiment, dataset, {kind}, {value_column} FROM {view} "
        "WHERE dataset IN (SELECT unnest(?))",
        [list(datasets.dataset)],
    )
    frame = results.pivot(index=KEY_COLUMNS, columns=kind, values=value_column)
    frame = frame.reindex(pd.MultiIndex.from_frame(datasets[KEY_COLUMNS]))
    return frame.astype(float).dropna(axis=1, how="all")
