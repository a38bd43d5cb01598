"""Remote sources in commands, functions and sweeps."""

import io
import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

import dmrun
from dmrun import InputError
from dmrun.datasets.loading import load_dataset
from dmrun.datasets.option_types import ColumnOptions
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.runner.sweep.run_records import start_run
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector
from tests.support.in_process_sweep import run_in_process_sweep
from tests.support.remote_files import (
    ROW_COUNT,
    SECRET,
    make_arff,
    make_csv,
    make_test_folds,
)

CONTENT = make_csv()
TEST_FOLDS = make_test_folds(repeat_count=2)
FOLD_TABLE = pd.DataFrame(TEST_FOLDS.T).add_prefix("repeat").to_csv(index=False).encode()
TASK_FIELDS = {"row_id_attribute": "serial", "ignore_attribute": ["class"], "licence": "CC BY"}


@pytest.fixture
def task_server(openml_server):
    openml_server.add_task(31, make_arff(), TEST_FOLDS, citation="Doe,\n 2020.", **TASK_FIELDS)
    return openml_server


def write_sweep(directory, **experiment_keys):
    lines = ['classifiers = ["nb"]', "measures = []", "[experiment.e]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in experiment_keys.items()]
    sweep_path = directory / "sweep.toml"
    sweep_path.write_text("\n".join(lines))
    return sweep_path


def plan_sweep(directory, listener=None, **experiment_keys):
    """Return the dataset name and the dataset id of the first repeat of each configuration."""
    plan = build_plan(write_sweep(directory, **experiment_keys), listener or NoticeCollector())
    return [
        (config.source.name, config.repeat_ids.compute_dataset_id(config.repeat_indices[0]))
        for config in plan.dataset_configs
    ]


def get_feature_names(dataset):
    return [feature.name for feature in dataset.features]


def test_remote_file_has_dataset_id_of_local_file(file_server, tmp_path):
    file_server.files["a.csv"] = CONTENT
    (tmp_path / "a.csv").write_bytes(CONTENT)

    remote_plan = plan_sweep(tmp_path, datasets=file_server.get_file_url("a.csv"))
    assert remote_plan == plan_sweep(tmp_path, datasets="a.csv")

    file_server.files["a.csv"] = make_csv(seed=1)
    assert plan_sweep(tmp_path, datasets=file_server.get_file_url("a.csv")) != remote_plan


def test_format_and_archive_member_are_found_despite_query(http_server):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a.csv", CONTENT)
        archive.writestr("b.arff", make_arff())
    http_server.files["export"] = buffer.getvalue()

    dataset = load_dataset(f"{http_server.url}/export?format=x.y#a.csv")

    assert dataset.name == "export#a.csv"
    assert get_feature_names(dataset) == ["x1", "x2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "evaluate DATA --classifiers nb --test NEW",
        "classify DATA NEW --classifier nb --output out.csv",
        "select-rows DATA --output out.csv",
    ],
)
def test_command_reads_signed_urls_once_and_offline(cli, http_server, tmp_path, command):
    http_server.files = {"a.csv": CONTENT, "new.csv": make_csv(seed=1)}
    for name, content in http_server.files.items():
        (tmp_path / name).write_bytes(content)
    base_url = http_server.url.replace("//", f"//ann:{SECRET}@")

    def run_command(source_pattern):
        text = command.replace("DATA", source_pattern.format("a.csv"))
        return cli(*text.replace("NEW", source_pattern.format("new.csv")).split(), "--format=csv")

    expected_frame = run_command("{}").frame().filter(regex="^(?!.*seconds)")
    online_result = run_command(f"{base_url}/{{}}?sig={SECRET}")
    http_server.close()
    offline_result = run_command(f"{base_url}/{{}}?sig={SECRET}")

    assert len(http_server.requests) == 1 + command.count("NEW")
    assert online_result.err.count("using the copy") == 0
    assert offline_result.err.count("?***: the server cannot") == len(http_server.requests)
    for result in (online_result, offline_result):
        pd.testing.assert_frame_equal(result.frame()[expected_frame.columns], expected_frame)
        assert SECRET not in result.out + result.err


def test_function_names_sources_with_same_stem_distinctly(http_server):
    http_server.files["a.csv"] = CONTENT
    urls = [f"{http_server.url}/a.csv?id={SECRET}{index}" for index in range(2)]

    frame = dmrun.measure(urls, only=["fisher_ratio"])

    assert list(frame.dataset) == [f"{http_server.url}/a.csv?*** ({number})" for number in (1, 2)]


def test_sweep_names_remote_files_by_their_urls(http_server, tmp_path):
    keys = ["loans/train.csv", "cards/train.csv", "export"]
    http_server.files = {key: make_csv(seed) for seed, key in enumerate(keys)}
    urls = [*map(http_server.get_file_url, keys), f"{http_server.url}/export?id={SECRET}"]

    names = [name for name, _ in plan_sweep(tmp_path, datasets=urls)]

    assert names == ["loans/train", "cards/train", "1/export", "2/export"]


def test_sweep_pattern_excludes_remote_tables_and_works_offline(bucket_server, tmp_path):
    files = {"a.csv": CONTENT, "a_folds.csv": FOLD_TABLE, "kinds.csv": b"name,family\na,first\n"}
    bucket_server.files = files
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    keys = {"datasets": "*.csv", "families": "kinds.csv"}
    expected_plan = plan_sweep(tmp_path, splits="{stem}_folds.csv", **keys)
    for name in files:
        (tmp_path / name).unlink()
    remote_keys = {key: bucket_server.get_file_url(value) for key, value in keys.items()}

    assert len(expected_plan) == len(TEST_FOLDS)
    assert plan_sweep(tmp_path, splits="{stem}_folds.csv", **remote_keys) == expected_plan

    bucket_server.close()
    listener = NoticeCollector()
    splits_url = bucket_server.get_file_url("{stem}_folds.csv")
    assert plan_sweep(tmp_path, listener, splits=splits_url, **remote_keys) == expected_plan
    codes = [notice.code for notice in listener.notices]
    assert codes.count(NoticeCode.REMOTE_COPY_USED) == len(["listing", *files])


def test_sweep_computes_without_server_or_cache(
    http_server, tmp_path, cache_directory, monkeypatch
):
    http_server.files = {"a.csv": CONTENT, "new.csv": make_csv(seed=1)}
    urls = [f"{http_server.url}/{name}?sig={SECRET}" for name in http_server.files]
    sweep_path = write_sweep(tmp_path, datasets=urls[0], test=urls[1])
    plan = build_plan(sweep_path, NoticeCollector())
    http_server.close()
    shutil.rmtree(cache_directory)
    monkeypatch.setattr("tests.support.in_process_sweep.build_plan", lambda *arguments: plan)

    assert "nb" in run_in_process_sweep(sweep_path, tmp_path / "store")


def test_store_has_urls_without_credentials(http_server, tmp_path):
    http_server.files["a.csv"] = CONTENT
    url = http_server.get_file_url(f"a.csv?sig={SECRET}").replace("//", f"//ann:{SECRET}@")
    plan = build_plan(write_sweep(tmp_path, datasets=url), NoticeCollector())

    with open_store_writer(tmp_path / "store", NoticeCollector()) as writer:
        writer.write_plan(plan.name, plan.to_table())
        start_run(writer, plan, "dmrun sweep", NoticeCollector())
        stored_records = (writer.read_plan(plan.name).to_pylist(), writer.read_runs())

    for text in map(str, stored_records):
        assert f"{http_server.url}/a.csv?***" in text
        assert SECRET not in text


def test_sweep_reports_failed_listing_without_second_attempt(s3_server, tmp_path):
    s3_server.access_key = "right"

    with pytest.raises(InputError, match=r"\[experiment.e\]: s3://data/\*.csv: access is denied"):
        plan_sweep(tmp_path, datasets="s3://data/*.csv")
    assert s3_server.list_statuses() == [403]


def test_task_sets_target_exclusions_splits_and_credit(task_server):
    dataset = load_dataset("openml:31")

    assert dataset.name == "clinic"
    assert dataset.source_layout.target_index == 2
    assert get_feature_names(dataset) == ["x1", "x2"]
    assert [list(test_indices) for _, test_indices in dataset.predefined_splits] == [
        list(np.flatnonzero(folds == fold)) for folds in TEST_FOLDS for fold in range(3)
    ]
    (credit,) = (item for item in dataset.notices if item.code == NoticeCode.REMOTE_DATASET_CREDIT)
    assert credit.message.endswith("/d/31; licence: CC BY; citation: Doe, 2020")


def test_options_take_precedence_over_task(task_server):
    options = ColumnOptions(target="class", ignore=["outcome"], keep=["serial"], split="none")

    dataset = load_dataset("openml:31", column_options=options)

    assert dataset.source_layout.target_index == 4
    assert get_feature_names(dataset) == ["x1", "x2", "serial"]
    assert dataset.predefined_splits == ()
    assert task_server.list_statuses("splits") == []


def test_holdout_task_with_unlabelled_row_and_listed_exclusions(openml_server):
    test_folds = np.where(np.arange(ROW_COUNT) % 3, -1, 0)
    content = make_arff().replace(b"@data\n", b"@data\n0,0,?,0,ill\n")
    openml_server.add_task(7, content, [[-1, *test_folds]], ignore_attribute='"serial","class"')

    dataset = load_dataset("openml:7")

    assert get_feature_names(dataset) == ["x1", "x2"]
    ((train_indices, test_indices),) = dataset.predefined_splits
    assert list(test_indices) == list(np.flatnonzero(test_folds == 0))
    assert list(train_indices) == list(np.flatnonzero(test_folds == -1))


def test_splits_of_other_row_count_are_rejected(openml_server):
    openml_server.add_task(7, make_arff(), TEST_FOLDS[:, :-1])

    with pytest.raises(InputError, match="splits have 59 rows"):
        load_dataset("openml:7")


@pytest.mark.slow
def test_evaluate_task_equals_explicit_splits(task_server, tmp_path):
    (tmp_path / "a.csv").write_bytes(CONTENT)
    splits = [(folds != fold, folds == fold) for folds in TEST_FOLDS for fold in range(3)]

    def compute_log_loss(source, **options):
        return dmrun.evaluate(source, classifiers=["nb"], **options).log_loss.item()

    assert compute_log_loss("openml:31") == compute_log_loss(tmp_path / "a.csv", folds=splits)
    assert compute_log_loss("openml:31") != compute_log_loss("openml:31", split="none")


def test_sweep_of_task_equals_local_file_with_fold_table(task_server, tmp_path):
    (tmp_path / "clinic.arff").write_bytes(make_arff())
    (tmp_path / "folds.csv").write_bytes(FOLD_TABLE)
    local_keys = {"datasets": "clinic.arff", "target": "outcome", "ignore": ["serial", "class"]}

    task_plan = plan_sweep(tmp_path, datasets="openml:31")

    assert len(task_plan) == len(TEST_FOLDS)
    assert task_plan == plan_sweep(tmp_path, splits="folds.csv", **local_keys)
    assert plan_sweep(tmp_path, datasets="openml:31", split="none", folds=4) == plan_sweep(
        tmp_path, folds=4, **local_keys
    )
    with pytest.raises(InputError, match="official splits"):
        plan_sweep(tmp_path, datasets="openml:31", folds=4)


def test_sweep_distinguishes_tasks_on_same_data(task_server, tmp_path):
    task_server.add_task(32, make_arff(), make_test_folds(fold_count=4), **TASK_FIELDS)

    plan = plan_sweep(tmp_path, datasets=["openml:31", "openml:32"])

    assert [name for name, _ in plan] == ["openml-31/clinic"] * 2 + ["openml-32/clinic"]
    assert len({dataset_id for _, dataset_id in plan}) == 3
