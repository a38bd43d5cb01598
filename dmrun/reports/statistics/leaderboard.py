"""The leaderboard of a sweep. Classifiers are compared within each source, on shared splits."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.learning.metrics.registry import METRICS
from dmrun.reports.queries import fetch_column, fetch_rows
from dmrun.reports.statistics.family_bootstrap import compute_ranks, summarize_families
from dmrun.reports.statistics.ranks import TIE_DECIMALS
from dmrun.reports.statistics.split_scores import (
    SourceScores,
    compute_paired_means,
    fetch_split_values,
    iterate_source_scores,
)
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.leaderboard_scope import select_leaderboard_experiments
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.utils.records import Record

TIME_COLUMNS = ["fit_seconds", "predict_seconds"]


@dataclass(frozen=True)
class Leaderboard:
    """The comparison of a sweep's classifiers.

    Attributes
    ----------
    table : DataFrame
        The columns of the view ``leaderboard``, best first. It also has the times of published
        classifiers. The index is each classifier's column in `sources` and `family_ranks`.
    sources : list of SourceScores
        The results that were compared.
    family_ranks : DataFrame of shape (family_count, classifier_count)
        The mean rank over each family's sources.
    pending_source_count : int
        The number of sources of which pending repeats were omitted.
    """

    table: pd.DataFrame
    sources: list[SourceScores]
    family_ranks: pd.DataFrame
    pending_source_count: int

    @property
    def experiments(self) -> list[str]:
        """The experiments of `sources`."""
        return list(dict.fromkeys(scores.experiment for scores in self.sources))

    def to_records(self) -> list[Record]:
        """Return the rows of the view, without the times that were measured on other hardware."""
        table = self.table.copy()
        table.loc[table.published, TIME_COLUMNS] = np.nan
        return table.astype(object).where(table.notna(), None).to_dict("records")


class SourceComparison(NamedTuple):
    """Matrices that compare classifier ``i`` with ``j`` on one source, and its missing scores."""

    wins: np.ndarray
    log_ratios: np.ndarray
    missing_mask: np.ndarray


def build_leaderboard(snapshot: StoreSnapshot, spec: SweepSpec) -> Leaderboard | None:
    """Compare the classifiers of the experiments that `select_leaderboard_experiments` selects.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    spec : SweepSpec
        The sweep.

    Returns
    -------
    Leaderboard or None
        None unless two classifiers can be compared on some source.
    """
    local_names = defaultdict(list)
    for experiment, name in fetch_rows(
        snapshot, "SELECT experiment, name FROM units WHERE kind = 'classifier'"
    ):
        local_names[experiment].append(name)
    published_experiments = fetch_column(snapshot, "SELECT DISTINCT experiment FROM baselines")
    metrics = {
        name: METRICS[spec.resolve_options(name).metric]
        for name in select_leaderboard_experiments(spec, local_names, published_experiments)
    }
    if not metrics:
        return None
    split_values = fetch_split_values(snapshot, metrics)
    is_published = split_values.groupby("classifier").is_published.any()
    names = is_published.index.tolist()
    all_sources = list(iterate_source_scores(split_values, names, metrics))
    sources = _select_comparable_sources(all_sources, is_published.to_numpy(bool))
    if not sources or len(names) < 2:
        return None

    comparisons = [compare_classifiers(scores) for scores in sources]
    families = np.unique([scores.family for scores in sources], return_inverse=True)[1]
    wins = _average_by_family([comparison.wins for comparison in comparisons], families)
    family_ranks = pd.DataFrame(compute_ranks(wins))
    reference = spec.leaderboard.reference if spec.leaderboard else None
    # A published reference is absent if it has no score on the planned repeats.
    reference_index = names.index(reference) if reference in names else family_ranks.mean().argmin()
    log_ratios = [comparison.log_ratios[:, reference_index] for comparison in comparisons]

    def count_sources(outcome: str) -> np.ndarray:
        return np.sum([(scores.outcomes == outcome).any(axis=0) for scores in sources], axis=0)

    table = summarize_families(wins, _average_by_family(log_ratios, families))
    table.insert(0, "classifier", names)
    table.insert(1, "published", is_published.to_numpy(bool))
    table = table.assign(
        reference=names[reference_index],
        metric=", ".join(dict.fromkeys(scores.metric.column for scores in sources)),
        n=len(wins),
        failures=count_sources("failure"),
        fallbacks=count_sources("fallback"),
        missing=np.sum([comparison.missing_mask for comparison in comparisons], axis=0),
    ).join(_compute_median_times(split_values, sources), on="classifier")
    return Leaderboard(
        table=table.sort_values("mean_rank", kind="stable"),
        sources=sources,
        family_ranks=family_ranks,
        pending_source_count=sum((scores.outcomes == "pending").any() for scores in all_sources),
    )


def _select_comparable_sources(
    sources: list[SourceScores], published_mask: np.ndarray
) -> list[SourceScores]:
    """Omit pending and unscored splits, and the sources that no published classifier has."""
    selected_sources = []
    for scores in sources:
        is_pending = (scores.outcomes == "pending").any(axis=1)
        scores = scores.select_splits(~is_pending & ~np.isnan(scores.losses).all(axis=1))
        losses = scores.losses[:, published_mask] if published_mask.any() else scores.losses
        if not np.isnan(losses).all():
            selected_sources.append(scores)
    return selected_sources


def compare_classifiers(scores: SourceScores) -> SourceComparison:
    """Compare each pair, after replacing failures and missing scores. The latter have no ratio."""
    failure_mask = scores.outcomes == "failure"
    missing_mask = (np.isnan(scores.losses) & ~failure_mask).all(axis=0)
    replaced_mask = failure_mask | missing_mask
    worst_losses = np.nanmax(scores.losses, axis=1, keepdims=True)
    losses = np.where(replaced_mask, np.fmax(worst_losses, scores.chance_loss), scores.losses)

    means = compute_paired_means(losses)
    # Two published classifiers may have no split in common.
    means = np.where(np.isnan(means), np.nanmean(losses, axis=0)[:, None], means)
    signs = np.sign((means.T - means).round(TIE_DECIMALS))
    # A replaced loss can equal the worst real one, which must still beat it.
    replaced_counts = replaced_mask.sum(axis=0)
    signs = np.where(signs == 0, np.sign(replaced_counts - replaced_counts[:, None]), signs)
    log_means = np.log(np.maximum(means, scores.min_loss))
    log_means[missing_mask] = np.nan
    return SourceComparison((signs + 1) / 2, log_means - log_means.T, missing_mask)


def _average_by_family(arrays: list[np.ndarray], family_indices: np.ndarray) -> np.ndarray:
    """Average the `arrays` of each family, ignoring NaN."""
    means = pd.DataFrame([array.ravel() for array in arrays]).groupby(family_indices).mean()
    return means.to_numpy().reshape(-1, *arrays[0].shape)


def _compute_median_times(split_values: pd.DataFrame, sources: list[SourceScores]) -> pd.DataFrame:
    """Return each classifier's median over `sources` of its mean times, without fallbacks."""
    source_keys = ["experiment", "source"]
    selected_keys = pd.DataFrame(
        [(scores.experiment, scores.source) for scores in sources], columns=source_keys
    )
    rows = split_values[split_values.outcome == "scored"].merge(selected_keys)
    source_means = rows.groupby(["classifier", *source_keys])[TIME_COLUMNS].mean()
    return source_means.groupby("classifier").median().astype(float)
