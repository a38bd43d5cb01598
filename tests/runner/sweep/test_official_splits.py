"""The keys ``splits`` and ``multiclass_metric``."""

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.benchmark_files import TASK_EXPERIMENT, plan_sweep, write_sweep, write_task
from tests.support.helpers import get_notice_codes
from tests.support.in_process_sweep import run_in_process_sweep


def get_dataset_ids(plan):
    rows = plan.to_table().to_pylist()
    return {row["dataset"]: row["dataset_id"] for row in rows if row["entry"] == "dataset"}


@pytest.mark.slow
def test_each_labelled_row_is_tested_in_its_official_fold(tmp_path):
    frame, folds = write_task(tmp_path, "one", class_count=3)
    frame.iloc[20:] = frame.iloc[:16].to_numpy()  # Duplicates would otherwise form groups.
    frame.loc[5, "label"] = None
    folds["repeat1"] = folds.repeat1.map({0: -1, 1: 7, 2: 4})
    frame.to_csv(tmp_path / "tasks/one.csv", index=False)
    folds.to_csv(tmp_path / "tasks/one.folds.csv", index=False)

    run_in_process_sweep(write_sweep(tmp_path, TASK_EXPERIMENT), tmp_path / "results")

    rows = dmrun.open_store(tmp_path / "results").sql(
        "SELECT repeat, row, fold FROM row_predictions JOIN datasets USING (dataset) ORDER BY ALL"
    )
    for repeat, fold_numbers in enumerate([{0: 1, 1: 2, 2: 3}, {4: 1, 7: 2}]):
        expected = folds[f"repeat{repeat}"].drop(5).map(fold_numbers).dropna()
        actual = rows[rows.repeat == repeat]
        assert dict(zip(actual.row - 1, actual.fold)) == expected.to_dict()


@pytest.mark.parametrize(
    ("key", "override", "expected_names"),
    [
        ("", None, ["one", "one #1", "one #2", "two"]),
        ("repeats = 2", None, ["one", "one #1", "two"]),
        ("", 1, ["one", "two"]),
    ],
)
def test_repeats_select_first_columns(tmp_path, key, override, expected_names):
    write_task(tmp_path, "one", repeat_count=3)
    write_task(tmp_path, "two", seed=1, repeat_count=1)

    plan = plan_sweep(tmp_path, key + TASK_EXPERIMENT, repeats=override)

    assert list(get_dataset_ids(plan)) == expected_names
    assert len({id(config.source.data) for config in plan.dataset_configs}) == 2


def test_only_edited_column_changes_dataset_id(tmp_path):
    _, folds = write_task(tmp_path, "one")
    old_ids = get_dataset_ids(plan_sweep(tmp_path, TASK_EXPERIMENT))
    folds = folds.assign(repeat1=np.roll(folds.repeat1, 1), repeat2=folds.repeat0)
    folds.to_csv(tmp_path / "tasks/one.folds.csv", index=False)

    new_ids = get_dataset_ids(plan_sweep(tmp_path, TASK_EXPERIMENT))

    assert new_ids["one"] == old_ids["one"]
    assert len({old_ids["one #1"], *new_ids.values()}) == 4


@pytest.mark.parametrize("splits", ["folds/{stem}.parquet", "folds/one.parquet"])
def test_fold_table_is_found_from_sweep_directory(tmp_path, splits):
    _, folds = write_task(tmp_path, "one", repeat_count=3)
    (tmp_path / "folds").mkdir()
    folds.to_parquet(tmp_path / "folds/one.parquet")
    text = f"experiment.e.datasets = [{{ path = 'tasks/one.csv', splits = '{splits}' }}, 'iris']"

    assert list(get_dataset_ids(plan_sweep(tmp_path, text))) == ["one", "one #1", "one #2", "iris"]


def test_missing_fold_table_is_rejected(tmp_path):
    write_task(tmp_path, "one")
    (tmp_path / "tasks/one.folds.csv").unlink()

    with pytest.raises(InputError, match=r"found no file 'one\.folds\.csv'"):
        plan_sweep(tmp_path, TASK_EXPERIMENT)


@pytest.mark.parametrize(
    "key",
    [
        "time = 'a'",
        "split = 'a'",
        "test = 'iris'",
        "folds = 5",
        "folds = { import = 'sklearn.model_selection:KFold' }",
        "params.rows = 20",
        "params.holdout = 0.2",
        "grid.copies = [1, 2]",
    ],
)
def test_conflicting_key_is_rejected(tmp_path, key):
    write_task(tmp_path, "one")

    with pytest.raises(InputError, match="cannot be combined"):
        plan_sweep(tmp_path, TASK_EXPERIMENT + key)


def test_feature_transform_retains_splits(tmp_path):
    _, folds = write_task(tmp_path, "one")

    source = plan_sweep(tmp_path, TASK_EXPERIMENT + "params.nuisance = 3").dataset_configs[1].source
    dataset = source.transforms.transform_dataset(source.data, 0)

    assert dataset.shape["n_features"] == 5
    np.testing.assert_equal(dataset.predefined_splits[2][1], np.flatnonzero(folds.repeat1 == 2))


def test_group_that_spans_official_folds_is_reported(tmp_path):
    frame, _ = write_task(tmp_path, "one")
    frame.insert(0, "subject", pd.RangeIndex(len(frame)) // 3)
    frame.to_csv(tmp_path / "tasks/one.csv", index=False)
    collector = NoticeCollector()

    plan_sweep(tmp_path, TASK_EXPERIMENT + "group = 'subject'", collector)

    assert NoticeCode.GROUPS_SPAN_SPLITS in get_notice_codes(collector)


@pytest.mark.parametrize(
    ("class_counts", "expected_metrics"),
    [
        ([2, 3], {"tasks (binary)": "auc", "tasks (multiclass)": "log_loss"}),
        ([2, 2], {"tasks": "auc"}),
        ([3, 3], {"tasks": "log_loss"}),
    ],
)
def test_multiclass_metric_partitions_experiment(tmp_path, class_counts, expected_metrics):
    for seed, class_count in enumerate(class_counts):
        write_task(tmp_path, f"task{seed}", seed, class_count)

    plan = plan_sweep(tmp_path, f"metric = 'auc'\nmulticlass_metric = 'log_loss'{TASK_EXPERIMENT}")

    metrics = {name: units[-1].options.metric for name, units in plan.units_by_experiment.items()}
    assert metrics == expected_metrics
    assert plan.select_experiments("tasks") == list(expected_metrics)
    assert [plan.select_experiments(name) for name in metrics] == [[name] for name in metrics]
    for config in plan.dataset_configs:
        is_binary = config.source.shape["n_classes"] == 2
        assert metrics[config.experiment_name] == ("auc" if is_binary else "log_loss")
