"""Measure how often random numbers are reported as useful measures, and informative ones are found.

    python -m benchmarks.placebo_measures [--comparisons 200] [--first-seed 1000]

Each comparison draws 15 families from the atlas, adds measures to a baseline set, and runs the code
of ``[meta] compare`` and of the report's chart of weights. The trials cycle through `SCENARIOS`.
"uncorrected" is the percentile bootstrap over the held-out families, and for the chart it is every
measure with a positive weight.
"""

import argparse
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL
from dmrun.runner.execution.local_executor import limit_native_threads
from dmrun.runner.meta.atlas.tables import load_atlas
from dmrun.runner.meta.measure_comparison import compare_measure_sets
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import (
    compute_bootstrap_interval,
    compute_error_profiles,
    score_families,
)
from dmrun.runner.meta.permutation_tests import compute_association_p_values
from dmrun.runner.meta.predictors.knn import DistanceWeightSearch
from dmrun.runner.unit_names import select_measures

FAMILY_COUNT = 15
GAIN_SIGNS = {"pearson": 1, "spearman": 1, "mae": -1, "regret": -1}
CHART_PLACEBO_COUNT = 20


class Scenario(NamedTuple):
    """The baseline's measures, the number of added placebos, and the atlas's experiments."""

    baseline: list[str]
    placebo_count: int
    experiments: list[str]


SCENARIOS = {
    "thesis + 1": Scenario(["thesis"], 1, ["real"]),
    "counts + 1": Scenario(["n_samples", "n_features"], 1, ["real"]),
    "one + 3": Scenario(["output_noise"], 3, ["real", "sizes"]),
    "two + 8": Scenario(["output_noise", "linear_error"], 8, ["real"]),
}
# Real measures that are added to the counts. The first indicates the level of the errors, and the
# second which classifiers are better.
INFORMATIVE_MEASURE_NAMES = ("linear_error", "curvature")


def draw_families(experiments: list[str], rng: np.random.Generator) -> MetaDataset:
    """Return the datasets of `FAMILY_COUNT` random families in these `experiments` of the atlas."""
    atlas = load_atlas().select_experiments(experiments)
    families = rng.choice(sorted(set(atlas.metadata.family)), FAMILY_COUNT, replace=False)
    return atlas.select_by_mask(atlas.metadata.family.isin(families))


def add_placebos(
    meta_dataset: MetaDataset, count: int, is_per_family: bool, rng: np.random.Generator
) -> tuple[MetaDataset, list[str]]:
    """Add `count` uniform random measures, drawn for each family or dataset, and list them."""
    values = rng.random((len(meta_dataset), count))
    if is_per_family:
        values = values[meta_dataset.family_codes]
    placebos = pd.DataFrame(values).add_prefix("placebo_")
    measures = pd.concat([meta_dataset.measures, placebos], axis=1)
    return replace(meta_dataset, measures=measures), list(placebos)


def run_comparison(
    meta_dataset: MetaDataset, baseline_names: list[str], added_names: list[str]
) -> list[dict[str, object]]:
    """Return, for each score and test, whether `added_names` give a significant gain or loss."""
    measure_sets = {"baseline": baseline_names, "extended": baseline_names + added_names}
    comparison = compare_measure_sets(meta_dataset, measure_sets, np.ones(len(meta_dataset), bool))
    baseline_scores, extended_scores = (
        score_families(meta_dataset, errors) for errors in comparison.errors_by_set.values()
    )
    records: list[dict[str, object]] = []
    for row in comparison.table.itertuples():
        differences = (extended_scores - baseline_scores)[row.score].to_numpy()
        intervals = {
            "dmrun": (row.low, row.high),
            "uncorrected": compute_bootstrap_interval(differences, np.arange(len(differences))),
        }
        for test_name, interval in intervals.items():
            gains = GAIN_SIGNS[row.score] * np.array(interval)
            outcome = {"gain": gains.min() > 0, "loss": gains.max() < 0}
            records.append({"test": test_name, "score": row.score} | outcome)
    return records


def run_chart_trial(rng: np.random.Generator) -> dict[str, bool]:
    """Return whether the chart shows a placebo or a real measure, among the thesis's measures."""
    meta_dataset = draw_families(["real"], rng)
    meta_dataset, placebo_names = add_placebos(
        meta_dataset, CHART_PLACEBO_COUNT, bool(rng.integers(2)), rng
    )
    names = select_measures(["thesis"], {}) + placebo_names
    weights = DistanceWeightSearch(meta_dataset, names, ()).tune_weights_and_power().weights
    profiles = compute_error_profiles(meta_dataset.errors.to_numpy())
    p_values = compute_association_p_values(
        meta_dataset.measures[names], profiles, meta_dataset.family_codes
    )
    has_weight = np.array(list(weights.values())) > 0
    is_shown = has_weight & (p_values <= SIGNIFICANCE_LEVEL)
    is_placebo = np.isin(names, placebo_names)
    return {
        "shows a placebo": is_shown[is_placebo].any(),
        "shows a placebo, uncorrected": has_weight[is_placebo].any(),
        "shows a real measure": is_shown[~is_placebo].any(),
    }


def run_placebo_comparisons(seeds: range) -> pd.DataFrame:
    """Return the records of one comparison for each of `seeds`."""
    records = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        scenario_name = list(SCENARIOS)[seed % len(SCENARIOS)]
        scenario = SCENARIOS[scenario_name]
        meta_dataset = draw_families(scenario.experiments, rng)
        meta_dataset, placebo_names = add_placebos(
            meta_dataset, scenario.placebo_count, bool(rng.integers(2)), rng
        )
        baseline_names = select_measures(scenario.baseline, {})
        for record in run_comparison(meta_dataset, baseline_names, placebo_names):
            records.append(record | {"scenario": scenario_name, "seed": seed})
    return pd.DataFrame(records)


def run_informative_comparisons(seeds: range) -> pd.DataFrame:
    """Return the records of each of `INFORMATIVE_MEASURE_NAMES`, for each of `seeds`."""
    records = []
    for seed in seeds:
        meta_dataset = draw_families(["real"], np.random.default_rng(seed))
        for name in INFORMATIVE_MEASURE_NAMES:
            for record in run_comparison(meta_dataset, ["n_samples", "n_features"], [name]):
                records.append(record | {"added": name})
    return pd.DataFrame(records)


def print_rates(title: str, rates: pd.DataFrame | pd.Series) -> None:
    """Print `rates` as percentages."""
    print(f"\n{title} (%)\n{(100 * rates).round(1).to_string()}", flush=True)


def main() -> None:
    """Run the trials, and print the rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=200)
    parser.add_argument("--informative-comparisons", type=int, default=20)
    parser.add_argument("--charts", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()

    def get_seeds(count: int) -> range:
        return range(arguments.first_seed, arguments.first_seed + count)

    with limit_native_threads():
        results = run_placebo_comparisons(get_seeds(arguments.comparisons))
        outcomes = ["gain", "loss"]
        print_rates("Placebos", results.pivot_table(outcomes, "score", "test"))
        any_score = results.groupby(["test", "seed"])[outcomes].any()
        print_rates("Placebos, in any of the four scores", any_score.groupby("test").mean())
        pearson_results = results[results.score == "pearson"]
        print_rates("Placebos, in Pearson", pearson_results.pivot_table("gain", "scenario", "test"))
        results = run_informative_comparisons(get_seeds(arguments.informative_comparisons))
        print_rates("Informative gains", results.pivot_table("gain", ["added", "test"], "score"))
        charts = [run_chart_trial(np.random.default_rng(s)) for s in get_seeds(arguments.charts)]
        print_rates("Charts of weights", pd.DataFrame(charts).mean())


if __name__ == "__main__":
    main()
