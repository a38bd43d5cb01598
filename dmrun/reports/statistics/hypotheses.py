"""Testing of the hypotheses in a sweep file's ``[finding.NAME]`` tables."""

import re
from functools import cache, partial
from typing import Any

import numpy as np

from dmrun.reports.queries import (
    count_incomplete_datasets,
    fetch_column,
    format_subquery,
    load_report_query,
)
from dmrun.reports.statistics.independent_effects import compute_independent_effects
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.tables.analysis import HypothesisSpec
from dmrun.utils.exceptions import InputError
from dmrun.utils.intervals import compute_t_interval_half_width
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress


def find_query_string_literals(hypothesis: HypothesisSpec) -> set[str]:
    """Return the string literals in the query of `hypothesis`, which may name experiments."""
    return set(re.findall("'(.*?)'", hypothesis.sql))


def evaluate_hypotheses(
    snapshot: StoreSnapshot, sweep: str, hypotheses: dict[str, HypothesisSpec], progress: Progress
) -> list[dict[str, Any]]:
    """Test whether the mean effect of each hypothesis is positive.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store to query.
    sweep : str
        The sweep whose results the queries see.
    hypotheses : dict of str to HypothesisSpec
        Each query returns a column ``effect``, which is positive if the hypothesis is true.
    progress : Progress
        Receives a warning for each query that fails.

    Returns
    -------
    list of dict
        The rows of the view ``findings``.
    """
    records = []
    with snapshot.enable_family_exclusion(sweep) as exclude_families:
        incomplete_counts = count_incomplete_datasets(snapshot)
        families = tuple(fetch_column(snapshot, load_report_query("families")))

        def query_effects(sql: str, excluded_families: tuple[str, ...]) -> np.ndarray:
            exclude_families(list(excluded_families))
            try:
                effect_sql = f"SELECT effect::DOUBLE FROM ({format_subquery(sql)})"
                effects = np.array(fetch_column(snapshot, effect_sql), float)
            except InputError:
                if not excluded_families:
                    raise
                # With families excluded, a PIVOT can lack a column that the query refers to.
                return np.empty(0)
            return np.sort(effects[np.isfinite(effects)])

        for name, hypothesis in hypotheses.items():
            record = {"finding": name} | hypothesis.model_dump(exclude={"sql", "figure"})
            cached_query = cache(partial(query_effects, hypothesis.sql))
            try:
                effects = compute_independent_effects(cached_query, families)
            except InputError as error:
                reason = str(error).splitlines()[0]
                message = f"the finding {name!r} was not computed: {reason}"
                progress.report_notice(
                    Notice.warning(NoticeCode.HYPOTHESIS_FAILED, message, name=name, reason=reason)
                )
                effects = np.empty(0)
                record["effect_of"] = f"Not computed: {reason}"
            literals = find_query_string_literals(hypothesis)
            incomplete_count = sum(incomplete_counts.get(literal, 0) for literal in literals)
            records.append(record | _test_mean_effect(effects) | {"n_unfinished": incomplete_count})
    return records


def _test_mean_effect(effects: np.ndarray) -> dict[str, Any]:
    """Return the mean of `effects`, its 95% t interval and the verdict, as ``findings`` columns."""
    sample_count = len(effects)
    mean = float(effects.mean()) if sample_count else None
    low = None
    high = None
    verdict = "inconclusive"
    if mean is not None and sample_count > 1:
        half_width = float(compute_t_interval_half_width(effects.std(ddof=1), sample_count))
        low = mean - half_width
        high = mean + half_width
        if low > 0:
            verdict = "holds"
        elif high < 0:
            verdict = "fails"
    return {"effect": mean, "low": low, "high": high, "verdict": verdict, "n": sample_count}
