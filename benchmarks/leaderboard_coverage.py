"""How often the leaderboard's 95% intervals contain the values for all families.

Run as ``python -m benchmarks.leaderboard_coverage``. Each classifier's log loss on a family is its
mean plus independent noise, which is normal or has heavy tails.
"""

import itertools

import numpy as np
import pandas as pd

from dmrun.reports.statistics.elo import fit_elo_ratings
from dmrun.reports.statistics.family_bootstrap import compute_ranks, summarize_families

MEAN_LOG_LOSSES = np.linspace(0, 1.5, 4)
# The degrees of freedom of the noise's t distribution.
DEGREES_BY_NOISE = {"normal": 1000, "heavy-tailed": 3}
FAMILY_COUNTS = (5, 10, 30)
POPULATION_SIZE = 100_000
TRIAL_COUNT = 200


def draw_families(
    rng: np.random.Generator, family_count: int, degrees: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the arguments of `summarize_families`, with the first classifier as the reference."""
    log_losses = MEAN_LOG_LOSSES + rng.standard_t(degrees, (family_count, len(MEAN_LOG_LOSSES)))
    wins = (np.sign(log_losses[:, None, :] - log_losses[:, :, None]) + 1) / 2
    return wins, log_losses - log_losses[:, :1]


def estimate_coverage(family_count: int, degrees: int) -> dict[str, float]:
    """Return the fraction of the intervals of each statistic that contain its true value."""
    rng = np.random.default_rng(0)
    wins, _ = draw_families(rng, POPULATION_SIZE, degrees)
    true_values = {
        "mean_rank": compute_ranks(wins).mean(axis=0),
        "elo": fit_elo_ratings(wins.sum(axis=0, keepdims=True))[0],
        "ratio": np.exp(MEAN_LOG_LOSSES),
    }
    tables = (
        summarize_families(*draw_families(rng, family_count, degrees)) for _ in range(TRIAL_COUNT)
    )
    table = pd.concat(tables)
    coverages = {}
    for name, values in true_values.items():
        # The reference's ratio is exactly 1.
        rows = table.drop(index=0) if name == "ratio" else table
        expected = values[rows.index]
        is_covered = (rows[f"{name}_low"] <= expected) & (expected <= rows[f"{name}_high"])
        coverages[name] = is_covered.mean()
    return coverages


def main() -> None:
    """Print the coverage for each kind of noise and number of families."""
    records = [
        {"noise": noise, "families": count} | estimate_coverage(count, DEGREES_BY_NOISE[noise])
        for noise, count in itertools.product(DEGREES_BY_NOISE, FAMILY_COUNTS)
    ]
    print(pd.DataFrame(records).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
