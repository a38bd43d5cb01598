import itertools

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.runner.meta.competence import find_rules, fit_regressions
from tests.support.helpers import compute_measure_values, evaluate_errors
from tests.support.meta_datasets import make_meta_dataset


@pytest.fixture
def random_tables():
    """Independent measures and errors for 150 datasets."""
    rng = np.random.default_rng(0)
    measures = pd.DataFrame(rng.random((150, 20))).add_prefix("m")
    errors = pd.DataFrame(rng.normal(0.3, 0.03, (150, 4)), columns=list("abcd"))
    return measures, errors


@pytest.mark.extended
def test_find_rules_recovers_region_of_gaussian_classifier():
    measure_names = "n_samples,correlation,non_normality,kurtosis,fisher_ratio"
    measure_rows = []
    error_rows = []
    expected_mask = []
    configs = itertools.product(["gaussian", "cauchy"], [False, True], [25, 40], range(12))
    for seed, (generator, correlated, class_size, _) in enumerate(configs):
        params = {"n_features": 8, "samples_per_class": class_size, "correlated": correlated}
        X, y = dmrun.generate(generator, seed=seed, sd=2, **params)
        measure_rows.append(compute_measure_values(X, y, measure_names).to_dict())
        error_rows.append(evaluate_errors(X, y, classifiers="nb,gauss,knn,tree,svm,mlp").to_dict())
        expected_mask.append(generator == "gaussian" and correlated)
    measures = pd.DataFrame(measure_rows)
    rules = pd.DataFrame(find_rules(make_meta_dataset(measures, error_rows)))
    record = rules.query("classifier == 'gauss' and region == 'better'").iloc[0]
    assert "correlation >" in record.rule
    assert record.precision > 0.8 > record.base_rate
    assert measures.eval(record.rule)[expected_mask].mean() > 0.8


def test_find_rules_returns_rules_only_if_errors_depend_on_measures(random_tables):
    measures, errors = random_tables
    assert find_rules(make_meta_dataset(measures, errors)) == []
    dependent_errors = errors.assign(a=0.1 + 0.5 * measures.m7)
    assert find_rules(make_meta_dataset(measures, dependent_errors))


def test_fit_regressions_recovers_linear_dependence(random_tables):
    measures, errors = random_tables
    records = fit_regressions(make_meta_dataset(measures, errors.assign(a=0.1 + 0.5 * measures.m7)))
    assert records[0]["error"].startswith("0.100 + 0.5 m7")
    assert records[0]["held_out_r2"] > 0.99
    assert records[1]["held_out_r2"] < 0.05


def test_competence_runs_on_atlas_and_on_store(cli, quick_store):
    rules = cli("competence", "--format", "csv").frame()
    assert len(rules) > 3
    assert (rules.precision > rules.base_rate).all()
    assert len(dmrun.competence(quick_store, regression=True)) == 8


def test_rules_are_unchanged_by_repeated_samples_of_each_file():
    measures = pd.DataFrame(np.random.default_rng(0).random((80, 3))).add_prefix("m")
    errors = pd.DataFrame({"a": 0.1 + 0.3 * (measures.m1 > 0.5), "b": 0.25, "c": 0.25})
    meta_dataset = make_meta_dataset(measures, errors, file=range(80))
    rules = find_rules(meta_dataset)
    assert rules
    assert find_rules(meta_dataset.select_by_indices(np.repeat(np.arange(80), 4))) == rules
