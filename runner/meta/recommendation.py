"""The ranking of classifiers by their predicted errors, and the recommendation that follows."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.diagnostics.text.formatting import format_correlation
from dmrun.learning.metrics.registry import Metric
from dmrun.runner.meta.baseline_comparison import BaselineComparison
from dmrun.runner.meta.predictors.prediction_intervals import IntervalModel, PredictionInterval
from dmrun.utils.errors import format_list

# A competitor equals or beats the top-ranked classifier in over this fraction of simulations.
MIN_COMPETITOR_PROBABILITY = 0.2
MAX_LISTED_COMPETITOR_COUNT = 11
INTERVAL_QUANTILES = (0.05, 0.95)


class Forecast(NamedTuple):
    """One predictor's errors for one dataset, without the blend if it has other classifiers.

    Attributes
    ----------
    table : DataFrame
        The columns ``error``, ``low`` and ``high``, indexed by classifier.
    simulated_errors : DataFrame
        A row for each plausible outcome, and a column for each classifier.
    blend_sentences : list of str
        The expected gain from the blend, if that was predicted.
    """

    table: pd.DataFrame
    simulated_errors: pd.DataFrame
    blend_sentences: list[str]


def build_forecast(
    prediction: PredictionInterval,
    interval_model: IntervalModel,
    classifier_names: list[str],
    metric: Metric,
) -> Forecast:
    """Tabulate `prediction`, whose columns are `classifier_names`, and simulate its residuals."""
    values = np.vstack([prediction.errors, prediction.low, prediction.high]).T
    table = pd.DataFrame(values, index=classifier_names, columns=["error", "low", "high"])
    simulated_errors = interval_model.simulate_errors(prediction.errors, prediction.residual_scale)
    sentences = []
    if "blend" in classifier_names and len(classifier_names) > 2:
        blend_index = classifier_names.index("blend")
        blend_errors = simulated_errors[:, blend_index]
        simulated_errors = np.delete(simulated_errors, blend_index, axis=1)
        table = table.drop("blend")
        simulated_gains = simulated_errors[:, table.error.argmin()] - blend_errors
        [gain] = interval_model.estimate_blend_gain(prediction, blend_index)
        sentences.append(_format_blend_gain(table.error.idxmin(), gain, simulated_gains, metric))

    return Forecast(table, pd.DataFrame(simulated_errors, columns=table.index), sentences)


def combine_forecasts(forecasts: list[Forecast]) -> pd.DataFrame:
    """Join `forecasts`, and add the columns ``chance_best`` and ``is_competitor``.

    A classifier is taken from the first forecast that has it. The residuals of different forecasts
    are treated as independent, which overstates the uncertainty of their differences.
    """
    simulation_count = max(len(forecast.simulated_errors) for forecast in forecasts)
    rng = np.random.default_rng(0)
    simulations = []
    for forecast in forecasts:
        row_indices = rng.permutation(simulation_count) % len(forecast.simulated_errors)
        simulations.append(forecast.simulated_errors.to_numpy()[row_indices])
    table = pd.concat([forecast.table for forecast in forecasts])
    is_first = ~table.index.duplicated()
    table = table[is_first].copy()
    simulated_errors = np.hstack(simulations)[:, is_first]

    # Classifiers that tie in a simulation are credited equally.
    is_best = simulated_errors <= simulated_errors.min(axis=1, keepdims=True)
    table["chance_best"] = (is_best / is_best.sum(axis=1, keepdims=True)).mean(axis=0)
    is_as_good_as_top = simulated_errors <= simulated_errors[:, [table.error.argmin()]]
    table["is_competitor"] = is_as_good_as_top.mean(axis=0) > MIN_COMPETITOR_PROBABILITY
    return table


def format_weak_evidence(comparison: BaselineComparison) -> str:
    """Describe a predictor that is not significantly better than the mean profile."""
    text = (
        "the store's predictor is not significantly better than a constant baseline, which "
        "predicts each classifier's mean error for every dataset"
    )
    if not comparison.family_count:
        return text
    return (
        f"{text} (a correlation with the observed errors of "
        f"{format_correlation(comparison.pearson)} against "
        f"{format_correlation(comparison.baseline_pearson)}, over {comparison.family_count:,} "
        "held-out families)"
    )


def _format_blend_gain(
    best_name: str, gain: float, simulated_gains: np.ndarray, metric: Metric
) -> str:
    """Describe the blend's expected `gain` over `best_name`, with the simulated spread."""
    low, high = np.quantile(simulated_gains - simulated_gains.mean() + gain, INTERVAL_QUANTILES)
    interval = f" (90% interval: {-low:.3f} worse to {high:.3f} better)" if low < 0 < high else ""
    direction = "better" if gain >= 0 else "worse"
    return (
        f"The blend, which `dmrun train` uses, is predicted to be {abs(gain):.3f} {direction} "
        f"than {best_name} in {metric.title}{interval}."
    )


def format_recommendation(
    table: pd.DataFrame, metric: Metric, baseline: float, *, is_weak: bool
) -> str:
    """Recommend the first classifier in `table`, unless `is_weak`, and list its competitors."""
    best = table.iloc[0]
    is_auc = "auc" in best
    value = best.auc if is_auc else best.error
    baseline_name = "random" if is_auc else "majority-class"
    advice = f"Try {best.classifier} first"
    if is_weak:
        advice = (
            "This advice is weak, so compare the classifiers with `dmrun evaluate`. The predictor "
            f"ranks {best.classifier} first"
        )
    sentences = [
        f"{advice}: its expected {metric.title} on new rows is {value:.3f} "
        f"(90% interval {best.low:.3f} to {best.high:.3f}), against {baseline:.3f} for the "
        f"{baseline_name} baseline."
    ]
    if metric.is_consistent_with_baseline(best.low, best.high, baseline):
        sentences.append("This is not significantly better than the baseline.")
    competitor_names = list(table.classifier[table.is_competitor])[1:]
    if competitor_names:
        competitor_list = format_list(competitor_names, MAX_LISTED_COMPETITOR_COUNT)
        sentences.append(f"It is not significantly better than {competitor_list}.")
    return " ".join(sentences)
