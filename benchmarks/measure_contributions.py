"""Measure how often the view ``contributions`` finds a planted measure, and how often a placebo.

    python -m benchmarks.measure_contributions [--studies 100] [--first-seed 1000]

Each study has 40 families, one planted measure and 20 placebos; see
tests/support/simulated_studies.py. "found" is ``p_adjusted`` <= 0.05. A placebo's rate is pooled
over the placebos and both targets, without adjustment. "any placebo" is the fraction of studies in
which any is found. "coverage" is how often the planted measure's interval contains its mean
contribution over the studies, and "placebo coverage" how often a placebo's contains 0.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL
from dmrun.runner.execution.native_threads import limit_native_threads
from dmrun.runner.meta.atlas.tables import load_atlas
from dmrun.runner.meta.contributions import compute_contributions
from dmrun.runner.meta.meta_dataset import MetaDataset
from dmrun.runner.meta.metrics import compute_error_profiles
from tests.support.simulated_studies import (
    FAMILY_COUNT,
    UNEQUAL_FAMILY_SIZES,
    draw_clustered_normal,
    draw_placebos,
    simulate_study,
)


class Scenario(NamedTuple):
    """A function that draws a study, and the target that its planted measure predicts."""

    draw_study: Callable[[np.random.Generator], MetaDataset]
    target: str = "ranking"


def draw_atlas_study(rng: np.random.Generator, correlation: float) -> MetaDataset:
    """Draw real errors, with a planted measure of this `correlation` with their main contrast."""
    atlas = load_atlas().select_experiments(["real"])
    profiles = compute_error_profiles(atlas.errors.to_numpy())
    left_vectors, _, _ = np.linalg.svd(profiles - profiles.mean(axis=0), full_matrices=False)
    families = rng.choice(sorted(set(atlas.metadata.family)), FAMILY_COUNT, replace=False)
    mask = atlas.metadata.family.isin(families).to_numpy()
    study = atlas.select_by_mask(mask)
    contrast = left_vectors[mask, 0] / left_vectors[:, 0].std()
    noise = draw_clustered_normal(study.family_codes, 1, rng)[:, 0]
    planted = correlation * contrast + (1 - correlation**2) ** 0.5 * noise
    return replace(study, measures=draw_placebos(study.family_codes, rng).assign(planted=planted))


SCENARIOS = {
    "ranking, 5%": Scenario(partial(simulate_study, effect=0.05)),
    "ranking, 10%": Scenario(partial(simulate_study, effect=0.1)),
    "ranking, 20%": Scenario(partial(simulate_study, effect=0.2)),
    "ranking, 20%, U-shaped": Scenario(partial(simulate_study, effect=0.2, is_u_shaped=True)),
    "ranking, 20%, unequal families": Scenario(
        partial(simulate_study, effect=0.2, family_sizes=UNEQUAL_FAMILY_SIZES)
    ),
    "level, 20%": Scenario(partial(simulate_study, effect=0.2, target="level"), "level"),
    "level, 40%": Scenario(partial(simulate_study, effect=0.4, target="level"), "level"),
    "atlas, r = 0.5": Scenario(partial(draw_atlas_study, correlation=0.5)),
    "atlas, r = 0.7": Scenario(partial(draw_atlas_study, correlation=0.7)),
}


def run_scenario(scenario: Scenario, generators: list[np.random.Generator]) -> dict[str, float]:
    """Return the rates of `scenario`, over one study for each of `generators`."""
    studies = map(scenario.draw_study, generators)
    tables = [compute_contributions(study, list(study.measures)) for study in studies]
    results = pd.concat(tables, keys=range(len(tables)))
    results["is_significant"] = results.p_value <= SIGNIFICANCE_LEVEL
    results["is_found"] = results.p_adjusted <= SIGNIFICANCE_LEVEL
    planted = results[results.measure.eq("planted") & results.target.eq(scenario.target)]
    placebos = results[results.measure.ne("planted")]
    mean_contribution = planted.contribution.mean()
    placebo_kinds = placebos.measure.str.partition("_")[0].to_numpy()
    return {
        "contribution": mean_contribution,
        "found": planted.is_found.mean(),
        "found, unadjusted": planted.is_significant.mean(),
        "placebo rate": placebos.is_significant.mean(),
        "worst kind": placebos.is_significant.groupby(placebo_kinds).mean().max(),
        "any placebo": placebos.is_found.groupby(level=0).any().mean(),
        "coverage": (planted.low.le(mean_contribution) & planted.high.ge(mean_contribution)).mean(),
        "placebo coverage": (placebos.low.le(0) & placebos.high.ge(0)).mean(),
    }


def main() -> None:
    """Run the studies, and print the rates as percentages."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.studies)
    rates = {}
    with limit_native_threads():
        for index, (name, scenario) in enumerate(SCENARIOS.items()):
            generators = [np.random.default_rng([seed, index]) for seed in seeds]
            rates[name] = run_scenario(scenario, generators)
    print((100 * pd.DataFrame(rates).T).round(1).to_string())


if __name__ == "__main__":
    main()
