"""The mean and standard deviation of each classifier on each source of a leaderboard."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dmrun.reports.queries import load_report_query
from dmrun.reports.statistics.leaderboard import Leaderboard
from dmrun.reports.statistics.ranks import TIE_DECIMALS
from dmrun.reports.statistics.split_scores import SourceScores, get_fold_column
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.utils.records import Record


def build_score_table(snapshot: StoreSnapshot, leaderboard: Leaderboard) -> pd.DataFrame:
    """Summarize each classifier on each source, over the splits that all scored classifiers have.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    leaderboard : Leaderboard
        The sources and classifiers.

    Returns
    -------
    DataFrame
        The columns ``experiment``, ``dataset``, ``metric``, ``classifier``, ``published``,
        ``outcome``, ``mean``, ``sd`` and ``best``. ``sd`` is over the folds of all repeats. There
        is no mean unless ``outcome`` is ``scored``.
    """
    metrics = {scores.experiment: scores.metric for scores in leaderboard.sources}
    fold_deviations: dict[tuple[str, str, str], float | None] = {}
    for experiment, metric in metrics.items():
        sql = load_report_query("fold_deviations", fold_metric=get_fold_column(metric))
        _, rows = snapshot.fetch_columns_and_rows(sql, {"experiment": experiment})
        fold_deviations |= {(experiment, source, name): sd for source, name, sd in rows}

    classifiers = list(leaderboard.table[["classifier", "published"]].itertuples())
    records = []
    for scores in leaderboard.sources:
        summaries = list(_summarize_classifiers(scores))
        for index, name, is_published in classifiers:
            summary = summaries[index]
            if summary["outcome"] == "scored" and not (is_published or scores.has_fold_splits):
                summary["sd"] = fold_deviations.get((scores.experiment, scores.source, name))
            elif is_published and round(summary["sd"] or 0, TIE_DECIMALS) == 0:
                # A published mean is repeated for each split, and has no SD.
                summary["sd"] = None
            keys = {
                "experiment": scores.experiment,
                "dataset": scores.source,
                "metric": scores.metric.column,
                "classifier": name,
                "published": is_published,
            }
            records.append(keys | summary)
    return pd.DataFrame(records).astype({"mean": float, "sd": float})


def _summarize_classifiers(scores: SourceScores) -> Iterator[Record]:
    """Yield the outcome, mean and SD over the splits for each column of `scores`."""
    outcomes = np.select(
        [
            (scores.outcomes == "failure").any(axis=0),
            (scores.outcomes == "fallback").any(axis=0),
            np.isnan(scores.losses).all(axis=0),
        ],
        ["failure", "fallback", "missing"],
        "scored",
    )
    scored_mask = outcomes == "scored"
    shared_losses = scores.losses[~np.isnan(scores.losses[:, scored_mask]).any(axis=1)]
    has_shared_splits = len(shared_losses) > 0
    best_loss = -np.inf
    if has_shared_splits and scored_mask.any():
        best_loss = shared_losses[:, scored_mask].mean(axis=0).min()
    for outcome, losses in zip(outcomes, (shared_losses if has_shared_splits else scores.losses).T):
        summary: Record = {"outcome": str(outcome), "mean": None, "sd": None, "best": False}
        if outcome == "scored":
            losses = losses[~np.isnan(losses)]
            # `to_loss` is its own inverse.
            summary["mean"] = scores.metric.to_loss(losses.mean())
            summary["best"] = bool(round(losses.mean() - best_loss, TIE_DECIMALS) == 0)
            summary["sd"] = losses.std(ddof=1) if len(losses) > 1 else None
        yield summary
