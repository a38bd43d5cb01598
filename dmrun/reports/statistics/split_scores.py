"""Stored and published losses on each split, aligned so that classifiers can be compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dmrun.learning.metrics.registry import Metric
from dmrun.reports.queries import load_report_query
from dmrun.runner.store.reader import StoreSnapshot

# A ratio treats a lower loss as that of misclassifying this many rows, so that it is finite.
MIN_LOSS_ROW_COUNT = 0.5


@dataclass(frozen=True)
class SourceScores:
    """The results on one source, which is a file or a generator at one grid point.

    Attributes
    ----------
    experiment, source, family : str
        Its names in the view ``datasets``. A generator is its own family.
    metric : Metric
        The metric of `losses`.
    has_fold_splits : bool
        Whether a split is a fold, with observed values, or a repeat, with bias-corrected ones.
    losses : ndarray of shape (split_count, classifier_count)
        NaN where a classifier has no value.
    outcomes : ndarray of str of shape (split_count, classifier_count)
        ``scored``, ``fallback``, ``failure`` or ``pending``; or empty if nothing is planned or
        published.
    chance_loss : float
        The loss of always predicting the class priors, or NaN if no result has it.
    min_loss : float
        The loss that replaces any lower one in a ratio.
    """

    experiment: str
    source: str
    family: str
    metric: Metric
    has_fold_splits: bool
    losses: np.ndarray
    outcomes: np.ndarray
    chance_loss: float
    min_loss: float

    def select_splits(self, split_mask: np.ndarray) -> "SourceScores":
        """Return the results on the splits in `split_mask`."""
        return replace(self, losses=self.losses[split_mask], outcomes=self.outcomes[split_mask])


def get_fold_column(metric: Metric) -> str:
    """Return the column of the view ``folds`` that holds the observed values of `metric`."""
    return "observed_error" if metric.column == "error" else metric.column


def fetch_split_values(
    snapshot: StoreSnapshot, metric_by_experiment: Mapping[str, Metric]
) -> pd.DataFrame:
    """Return the rows of ``split_values.sql`` for each experiment, with its name in a column."""
    frames = []
    for experiment, metric in metric_by_experiment.items():
        sql = load_report_query(
            "split_values", metric=metric.column, fold_metric=get_fold_column(metric)
        )
        frame = snapshot.fetch_dataframe(sql, {"experiment": experiment})
        frames.append(frame.assign(experiment=experiment))
    return pd.concat(frames, ignore_index=True)


def iterate_source_scores(
    split_values: pd.DataFrame,
    classifier_names: Sequence[str],
    metric_by_experiment: Mapping[str, Metric],
) -> Iterator[SourceScores]:
    """Arrange the values of each source in a matrix.

    Parameters
    ----------
    split_values : DataFrame
        The output of `fetch_split_values`.
    classifier_names : sequence of str
        The classifier of each column of the matrices.
    metric_by_experiment : mapping of str to Metric
        The argument of `fetch_split_values`.

    Yields
    ------
    SourceScores
        In the order of the experiments, and then of the sources' names.
    """
    rows = split_values[split_values.classifier.isin(classifier_names)]
    # Index arrays, since selecting from a DataFrame for each of many sources is slow.
    classifier_indices = pd.Index(classifier_names).get_indexer(rows.classifier)
    split_ids = rows.groupby(["repeat", "fold"]).ngroup().to_numpy()
    values, chance_values, row_counts, folds = (
        rows[name].to_numpy(float, na_value=np.nan)
        for name in ("value", "chance_value", "n_samples", "fold")
    )
    row_outcomes = rows.outcome.to_numpy(str)
    for experiment, metric in metric_by_experiment.items():
        positions = np.flatnonzero(rows.experiment == experiment)
        groups = rows.iloc[positions].groupby(["source", "family"]).indices
        for (source, family), group_indices in sorted(groups.items()):
            indices = positions[group_indices]
            split_indices = np.unique(split_ids[indices], return_inverse=True)[1]
            cells = (split_indices, classifier_indices[indices])
            losses = np.full((split_indices.max() + 1, len(classifier_names)), np.nan)
            losses[cells] = metric.to_loss(values[indices])
            outcomes = np.zeros(losses.shape, row_outcomes.dtype)
            outcomes[cells] = row_outcomes[indices]
            yield SourceScores(
                experiment=experiment,
                source=source,
                family=family,
                metric=metric,
                has_fold_splits=bool(folds[indices].any()),
                losses=losses,
                outcomes=outcomes,
                chance_loss=np.fmax.reduce(metric.to_loss(chance_values[indices])),
                min_loss=np.fmax(
                    MIN_LOSS_ROW_COUNT / np.fmax.reduce(row_counts[indices]), np.finfo(float).eps
                ),
            )


def compute_paired_means(losses: np.ndarray) -> np.ndarray:
    """Average each classifier's losses over the splits that it shares with each other one.

    Parameters
    ----------
    losses : ndarray of shape (split_count, classifier_count)
        NaN where a classifier has no value.

    Returns
    -------
    ndarray of shape (classifier_count, classifier_count)
        Element ``[i, j]`` is the mean of column ``i`` where column ``j`` has a value too, or NaN.
    """
    is_present = (~np.isnan(losses)).astype(float)
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(losses).T @ is_present) / (is_present.T @ is_present)
