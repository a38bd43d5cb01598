"""Expansion of sweep files into datasets, units and result ids."""

import numpy as np
import pandas as pd
import pytest

from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.notices import NoticeCode
from dmrun.utils.progress import NoticeCollector, Progress

GAUSSIAN = '[experiment.a]\ngenerator = "gaussian"\n'


def build_plan_from_text(directory, sweep_text, encoding="utf-8", progress=None):
    sweep_path = directory / "sweep.toml"
    sweep_path.write_bytes(sweep_text.encode(encoding))
    return build_plan(sweep_path, progress or Progress())


def compute_result_ids(directory, sweep_text, encoding="utf-8"):
    plan = build_plan_from_text(directory, sweep_text, encoding)
    return {
        (config.repeat_ids.compute_dataset_id(repeat), unit.id)
        for config in plan.dataset_configs
        for repeat in range(config.repeat_count)
        for unit in plan.units_by_experiment[config.experiment_name]
    }


def get_notice_params(collector, code):
    return [notice.params for notice in collector.notices if notice.code is code]


def test_result_ids_depend_only_on_computation_inputs(tmp_path):
    sweep_text = GAUSSIAN + "grid = { sd = [1, 2] }"
    baseline_ids = compute_result_ids(tmp_path, sweep_text)
    equivalent_text = (
        "# é\r\n[experiment.other]\r\ngrid.sd = [2.0, 1.0]\r\ngenerator = 'gaussian'\r\n"
        "params.n_samples = 300\r\ntime_limit = 9"
    )
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        assert compute_result_ids(tmp_path, equivalent_text, encoding) == baseline_ids
    extended_text = "repeats = 2\n" + GAUSSIAN + "grid = { sd = [1, 2, 3] }"
    assert compute_result_ids(tmp_path, extended_text) > baseline_ids
    for option in ("seed = 5", 'scale = "none"', 'metric = "balanced"'):
        assert compute_result_ids(tmp_path, f"{option}\n{sweep_text}").isdisjoint(baseline_ids)


def test_dataset_id_depends_only_on_file_contents(tmp_path):
    def compute_file_ids(csv_text):
        (tmp_path / "data.csv").write_text(csv_text)
        return compute_result_ids(tmp_path, '[experiment.a]\ndatasets = ["data.csv"]')

    baseline_ids = compute_file_ids("x,y\n1.5,a\n2,b\n")
    assert compute_file_ids("X;Y\r\n1,5;p\r\n2;q\r\n") == baseline_ids
    assert compute_file_ids("x,y\n1.6,a\n2,b\n").isdisjoint(baseline_ids)


def test_encoding_of_a_dataset_entry_overrides_that_of_its_experiment(tmp_path):
    def compute_file_ids(encoding, entry):
        (tmp_path / "data.csv").write_text("类别,x\n好,1.5\n差,2\n", encoding)
        sweep_text = f'[experiment.a]\ntarget = "类别"\nencoding = "gbk"\ndatasets = [{entry}]'
        return compute_result_ids(tmp_path, sweep_text)

    expected = compute_file_ids("utf-8", '{ path = "data.csv", encoding = "utf-8" }')
    assert compute_file_ids("gbk", '"data.csv"') == expected


def test_editing_plugin_dependency_changes_only_plugin_ids(tmp_path):
    sweep_text = GAUSSIAN + (
        'measures = ["n_samples", "custom"]\nclassifiers = []\n'
        '[measure.custom]\nimport = "measures:f"'
    )
    # The module names are also those of top-level directories in dmrun's repository.
    (tmp_path / "measures.py").write_text("def f(X, y):\n    import runner\n    return runner.K\n")
    (tmp_path / "runner.py").write_text("K = 1\n")
    original_ids = compute_result_ids(tmp_path, sweep_text)
    (tmp_path / "runner.py").write_text("K = 2\n")
    assert len(compute_result_ids(tmp_path, sweep_text) & original_ids) == 1


@pytest.mark.slow
def test_thesis_plan_has_all_experiments_and_matched_datasets():
    configs = build_plan("thesis", Progress()).dataset_configs
    for number in range(1, 6):
        for name in (f"classification_{number}", f"measures_{number}"):
            counts = {config.repeat_count for config in configs if config.experiment_name == name}
            assert counts == {10}
    real_sources = [config.source for config in configs if config.experiment_name == "real"]
    assert len(real_sources) == 10
    expected_names = {"gaussian", "uniform", "cauchy", "mixture", "layout", "anisotropic"}
    for source in real_sources:
        generators = [
            config.source.data for config in configs if config.source.matched_to == source.name
        ]
        assert len(generators) >= 200
        assert all(generator.shape == source.data.shape for generator in generators)
        assert {generator.generator_name for generator in generators} == expected_names


@pytest.mark.slow
def test_dry_run_counts_pending_results_without_writing(cli, tmp_path):
    (tmp_path / "existing.txt").touch()
    arguments = ("--dry-run", "--only", "o*,real", "--repeats", 2, "--format", "csv")
    counts = cli("sweep", "quick", *arguments).frame()
    assert counts[["experiment", "datasets", "pending"]].values.tolist() == [
        ["overlap", 12, 12 * 29],
        ["real", 4, 4 * 30],
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["existing.txt"]


def test_shared_result_uses_longest_time_limit_of_its_experiments(tmp_path):
    sweep_text = """
        experiment.a = { generator = "gaussian", grid.sd = [1, 2], time_limit = 5 }
        experiment.b = { generator = "gaussian", grid.sd = [2, 3] }
        experiment.c = { generator = "gaussian", grid.sd = [1, 4], time_limit = 1 }
    """
    plan = build_plan_from_text(tmp_path, sweep_text)
    work_queue = SweepFilter().build_work_queue([], plan, plan.to_table())
    time_limits = {
        (plan.dataset_configs[chunk.dataset_config_index].source.user_params["sd"], unit.time_limit)
        for batch in iter(lambda: work_queue.dequeue_batch(1), None)
        for chunk in batch.chunks
        for unit in chunk.unit_group.units
    }
    assert time_limits == {(1, 5), (2, None), (3, None), (4, 1)}


def test_grid_points_larger_than_dataset_are_skipped_with_notice(tmp_path):
    collector = NoticeCollector()
    sweep_text = "experiment.a = { datasets = 'iris', grid.rows = [60, 5000] }"
    plan = build_plan_from_text(tmp_path, sweep_text, progress=collector)
    assert [config.source.name for config in plan.dataset_configs] == ["iris(rows=60)"]
    notice_params = get_notice_params(collector, NoticeCode.DATASETS_TOO_SMALL)
    assert notice_params == [{"dataset_names": ["iris(rows=5000)"]}]


def test_only_files_with_overlapping_rows_are_in_same_family(tmp_path):
    rng = np.random.default_rng(0)
    matrices = {
        "a": rng.normal(size=(300, 8)),
        "b": rng.normal(size=(300, 8)),
        "survey1": rng.integers(5, size=(300, 4)),
        "survey2": rng.integers(5, size=(300, 4)),
    }
    y = np.arange(300) % 2
    frames = {name: pd.DataFrame(X).add_prefix("x").assign(y=y) for name, X in matrices.items()}
    frames["cleaned"] = frames["a"].sample(100, random_state=0).drop(columns="x0").add_prefix("_")
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    collector = NoticeCollector()
    plan = build_plan_from_text(tmp_path, "experiment.files.datasets = '*.csv'", progress=collector)
    assert [file.family for file in plan.source_files] == ["a", "b", "a", "survey1", "survey2"]
    notice_params = get_notice_params(collector, NoticeCode.FAMILIES_MERGED)
    assert notice_params == [{"dataset_name": "cleaned", "family": "a"}]
