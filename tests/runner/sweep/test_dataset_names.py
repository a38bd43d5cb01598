import shutil

import pytest

from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress
from tests.support.synthetic_stores import write_random_file


def read_families(directory, patterns_by_experiment):
    """Return the family of each source of a sweep, by name."""
    lines = ["classifiers = 'nb'", "measures = []"]
    lines += [
        f"experiment.{name}.datasets = {value}" for name, value in patterns_by_experiment.items()
    ]
    (directory / "sweep.toml").write_text("\n".join(lines))
    plan = build_plan(directory / "sweep.toml", Progress())
    return {config.source.name: config.source.family for config in plan.dataset_configs}


@pytest.mark.parametrize(
    ("file_names", "expected_names"),
    [
        (["s/a/train.csv", "s/b/train.csv", "s/b/other.csv"], ["a/train", "b/train", "other"]),
        (["a/raw/train.csv", "b/raw/train.csv"], ["a/raw/train", "b/raw/train"]),
        (["s/train.csv", "s/b/train.csv"], ["train", "b/train"]),
        (["train.csv", "train.txt"], ["train.csv", "train.txt"]),
    ],
)
def test_unrelated_files_with_one_stem_are_separate_families(file_names, expected_names, tmp_path):
    for seed, file_name in enumerate(file_names):
        write_random_file(tmp_path / file_name, seed)
    expected_families = dict(zip(expected_names, expected_names))
    assert read_families(tmp_path, {"all": file_names}) == expected_families
    one_file_each = {f"e{index}": [name] for index, name in enumerate(file_names)}
    assert read_families(tmp_path, one_file_each) == expected_families


def test_file_with_name_of_bundled_dataset_is_separate_family(tmp_path):
    write_random_file(tmp_path / "iris.csv", 0)
    families = read_families(tmp_path, {"all": ["iris", "iris.csv"]})
    assert families == {"iris": "iris", "iris.csv": "iris.csv"}


def test_copies_with_one_stem_are_one_family(tmp_path):
    write_random_file(tmp_path / "a/train.csv", 0)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    families = read_families(tmp_path, {"all": ["*/train.csv"]})
    assert families == {"a/train": "a/train", "b/train": "a/train"}
