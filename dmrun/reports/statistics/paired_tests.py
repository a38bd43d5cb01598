"""Wilcoxon signed-rank tests of one classifier against each other, with Holm's correction.

Demšar (JMLR 7, 2006) recommends this procedure for comparing classifiers over multiple datasets.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dmrun.learning.metrics.registry import METRICS, Metric
from dmrun.reports.queries import fetch_rows
from dmrun.reports.statistics.pair_tables import PairTableBuilder
from dmrun.reports.statistics.ranks import SIGNIFICANCE_LEVEL, TIE_DECIMALS
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.tables.analysis import PairedTestSpec


def run_paired_tests(snapshot: StoreSnapshot, spec: SweepSpec) -> Iterator[dict[str, Any]]:
    """Run the tests in a sweep file's ``[test.NAME]`` tables.

    Parameters
    ----------
    snapshot : StoreSnapshot
        The store, restricted to the sweep.
    spec : SweepSpec
        The sweep.

    Yields
    ------
    dict
        A row of the view ``tests``, for each test and compared classifier.
    """
    local_pairs = fetch_rows(
        snapshot, "SELECT experiment, name FROM units WHERE kind = 'classifier'"
    )
    published_pairs = fetch_rows(
        snapshot, "SELECT DISTINCT experiment, classifier FROM baselines ORDER BY classifier"
    )
    published_names = {name for _, name in published_pairs}
    experiments_by_name = defaultdict(set)
    for experiment, name in local_pairs + published_pairs:
        experiments_by_name[name].add(experiment)

    for test_name, test_spec in spec.test.items():
        reference_name = test_spec.against
        reference_experiments = experiments_by_name[reference_name]
        experiments = [
            experiment
            for experiment in test_spec.experiments or sorted(reference_experiments)
            if experiment in reference_experiments
        ]
        metrics = _select_metrics(spec, test_spec, experiments)
        tables = PairTableBuilder(snapshot, metrics, published_names)
        pair_tables = {
            name: tables.build_table(reference_name, name, shared_experiments)
            for name, other_experiments in experiments_by_name.items()
            if name != reference_name
            and (shared_experiments := sorted(other_experiments.intersection(experiments)))
        }
        for record in _test_pairs(pair_tables, tables):
            yield record | {
                "test": test_name,
                "metric": ", ".join(tables.metric_columns),
                "against": reference_name,
                "against_published": reference_name in published_names,
                "published": record["classifier"] in published_names,
            }


def _select_metrics(
    spec: SweepSpec, test_spec: PairedTestSpec, experiments: list[str]
) -> dict[str, Metric]:
    """Return the metric by which `test_spec` compares the classifiers in each of `experiments`."""
    options = {name: spec.resolve_options(name) for name in experiments}
    first_options = spec.resolve_options((test_spec.experiments or experiments)[0])
    uses_experiment_metrics = spec.baseline or any(
        item.multiclass_metric for item in options.values()
    )
    return {
        name: METRICS[
            test_spec.metric or (item if uses_experiment_metrics else first_options).metric
        ]
        for name, item in options.items()
    }


def _test_pairs(
    pair_tables: dict[str, pd.DataFrame], builder: PairTableBuilder
) -> list[dict[str, Any]]:
    """Return a record for each classifier that has a paired result or a failure.

    `pair_tables` holds the tables of `builder`, by the name of the other classifier.
    """
    records = []
    tested_records = []
    for other_name, table in pair_tables.items():
        record, signed_rank_sum = _run_wilcoxon_test(table.dropna(), builder)
        record |= {
            "classifier": other_name,
            "p_holm": None,
            "verdict": "inconclusive",
            "against_failures": int(table.reference_failed.sum()),
            "failures": int(table.other_failed.sum()),
        }
        if record["n"] or record["against_failures"] or record["failures"]:
            records.append(record)
        if record["n"]:
            tested_records.append((record, signed_rank_sum))

    p_values = np.array([record["p_value"] for record, _ in tested_records])
    for (record, signed_rank_sum), p_holm in zip(tested_records, apply_holm_correction(p_values)):
        record["p_holm"] = float(p_holm)
        if p_holm <= SIGNIFICANCE_LEVEL:
            record["verdict"] = "better" if signed_rank_sum > 0 else "worse"
    return records


def _run_wilcoxon_test(
    table: pd.DataFrame, builder: PairTableBuilder
) -> tuple[dict[str, Any], float]:
    """Return the test's record, and a signed rank sum that is positive if the reference wins."""
    from scipy import stats

    differences = builder.compute_differences(table)
    differences = differences.round(TIE_DECIMALS).to_numpy(float)
    record: dict[str, Any] = {
        "wins": int((differences > 0).sum()),
        "ties": int((differences == 0).sum()),
        "losses": int((differences < 0).sum()),
        "n": len(differences),
    }
    if not len(differences):
        return record | dict.fromkeys(["against_mean", "mean", "statistic", "p_value"]), 0.0

    statistic = len(differences) * (len(differences) + 1) / 4
    p_value = 1.0
    if differences.any():
        # As in Demšar's procedure, the ranks of ties are split evenly between the two sums.
        statistic, p_value = stats.wilcoxon(differences, zero_method="zsplit")
    record |= {
        "against_mean": builder.compute_mean(table.reference_value),
        "mean": builder.compute_mean(table.other_value),
        "statistic": float(statistic),
        "p_value": float(p_value),
    }
    return record, np.sign(differences) @ stats.rankdata(np.abs(differences))


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` adjusted by Holm's step-down method, in the same order."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(p_values), 0, -1)
    adjusted_p_values = np.empty(len(p_values))
    adjusted_p_values[order] = np.maximum.accumulate(p_values[order] * multipliers)
    return np.minimum(adjusted_p_values, 1)
