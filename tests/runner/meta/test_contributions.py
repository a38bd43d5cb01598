from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dmrun.runner.meta import contributions
from dmrun.runner.meta.contributions import compute_contributions
from tests.support.meta_datasets import make_meta_dataset
from tests.support.simulated_studies import simulate_study

STUDY_COUNT = 20


@pytest.fixture(autouse=True)
def use_fewer_permutations(monkeypatch):
    monkeypatch.setattr(contributions, "ASSOCIATION_PERMUTATION_COUNT", 199)


def compute_table(meta_dataset):
    table = compute_contributions(meta_dataset, list(meta_dataset.measures))
    return table.set_index(["measure", "target"])


@pytest.mark.slow
def test_planted_measure_is_found_and_placebos_are_not():
    studies = [simulate_study(np.random.default_rng(seed), 0.2) for seed in range(STUDY_COUNT)]
    results = pd.concat(map(compute_table, studies)).sort_index()
    assert (results.loc["planted", "ranking"].p_adjusted <= 0.05).mean() >= 0.8
    placebos = results.drop("planted")
    assert 0.02 < (placebos.p_value <= 0.05).mean() < 0.07
    assert (placebos.p_adjusted <= 0.05).sum() <= 3


def test_contribution_estimates_explained_fraction_of_its_target_only():
    rng = np.random.default_rng(0)
    study = simulate_study(rng, 0.4, target="level", family_sizes=np.full(300, 2))
    table = compute_table(replace(study, measures=study.measures[["planted"]])).loc["planted"]
    assert 0.25 < table.low["level"] < 0.4 < table.high["level"] < 0.55
    assert abs(table.contribution["ranking"]) < 0.01


def test_duplicating_datasets_adds_no_evidence():
    study = simulate_study(np.random.default_rng(0), 0.2, family_sizes=np.ones(40, int))
    study = replace(study, measures=study.measures[["planted", "independent_0"]])
    table = compute_table(study)
    duplicated_table = compute_table(study.select_by_indices(np.arange(400) % 40)).loc[table.index]
    for column in ("contribution", "low", "high"):
        np.testing.assert_allclose(duplicated_table[column], table[column], atol=0.02)


def test_redundant_measure_is_credited_and_names_the_stronger_one():
    rng = np.random.default_rng(0)
    study = simulate_study(rng, 0.5)
    noisy_copy = -np.log(study.measures.planted) + rng.normal(0, 0.4, len(study))
    measures = study.measures[["independent_0", "planted"]].assign(copy=noisy_copy)
    table = compute_table(replace(study, measures=measures)).xs("ranking", level="target")
    assert table.p_adjusted["copy"] <= 0.05
    assert table.redundant_with.dropna().to_dict() == {"copy": "planted"}


def test_constant_measures_and_errors_have_no_contribution():
    measures = pd.DataFrame({"constant": 1.0, "missing": np.nan, "varying": np.arange(10.0)})
    table = compute_table(make_meta_dataset(measures, np.full((10, 2), 0.1)))
    assert len(table) == 6
    assert (table[["contribution", "low", "high"]] == 0).all(axis=None)
    assert (table[["p_value", "p_adjusted"]] == 1).all(axis=None)
