"""The atlas: measures and errors of public and generated datasets. It contains no data rows."""

import functools
import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from dmrun.datasets.transforms.builtin import TRANSFORM_VERSION
from dmrun.generators import GENERATORS
from dmrun.learning.classifiers import CLASSIFIERS
from dmrun.measures import MEASURES
from dmrun.runner.jobs.work_units import get_step_versions
from dmrun.runner.meta.meta_dataset import MetaDataset

ATLAS_DIRECTORY = Path(__file__).parent / "bundled"
DATASETS_TABLE_PATH = ATLAS_DIRECTORY / "sets.parquet"
FILES_TABLE_PATH = ATLAS_DIRECTORY / "files.parquet"
THESIS_METHOD_PATH = ATLAS_DIRECTORY / "thesis_method.json"
# The largest row count at which the atlas has measures. A larger dataset is measured on a sample.
MAX_MEASURED_ROW_COUNT = 5000
# For each metric, the experiments of untransformed public files with holdout rows.
BENCHMARK_EXPERIMENTS = {
    "error": ["real", "hard"],
    "balanced": ["real_balanced"],
    "auc": ["real_auc"],
}
# Below this class_imbalance, results that were tuned for the error also serve the other metrics.
MAX_BALANCED_CLASS_IMBALANCE = 0.01


def get_component_versions() -> dict[str, dict[str, int]]:
    """Return the current version of every component that the atlas depends on, by kind."""
    return {
        "measures": {name: measure.version for name, measure in MEASURES.items()},
        "classifiers": {name: classifier.version for name, classifier in CLASSIFIERS.items()},
        "generators": {name: generator.version for name, generator in GENERATORS.items()},
        "transforms": {"transforms": TRANSFORM_VERSION},
        "measure steps": get_step_versions("measure"),
        "classifier steps": get_step_versions("classifier"),
    }


def find_outdated_components() -> list[str]:
    """Return the components whose version differs from the atlas's. New ones are not listed."""
    atlas_versions = json.loads(pq.read_schema(DATASETS_TABLE_PATH).metadata[b"versions"])
    current_versions = get_component_versions()
    if atlas_versions.keys() != current_versions.keys():
        return sorted(current_versions.keys() ^ atlas_versions.keys())
    return [
        name
        for kind, versions in atlas_versions.items()
        for name, version in versions.items()
        if current_versions[kind].get(name) != version
    ]


@functools.cache
def _load_datasets_table() -> pd.DataFrame:
    return pq.ParquetFile(DATASETS_TABLE_PATH).read().to_pandas()


@functools.cache
def load_atlas_files() -> pd.DataFrame:
    """Return the family, shape, sketch and credit of each public file of the atlas."""
    return pq.ParquetFile(FILES_TABLE_PATH).read().to_pandas()


@functools.cache
def load_atlas(metric: str = "error") -> MetaDataset:
    """Return the atlas's datasets that have errors under `metric`.

    Above `MAX_MEASURED_ROW_COUNT` rows, the only measure is ``n_samples``.
    """
    table = _load_datasets_table()
    is_balanced = table["measure:class_imbalance"] < MAX_BALANCED_CLASS_IMBALANCE
    has_metric = table.metric.eq(metric) | (table.metric.eq("error") & is_balanced)
    table = table[has_metric].reset_index(drop=True)

    def select_prefixed_columns(prefix: str) -> pd.DataFrame:
        columns = table.filter(regex=f"^{prefix}:")
        return columns.rename(columns=lambda name: name.removeprefix(f"{prefix}:"))

    errors = select_prefixed_columns(metric)
    cv_estimates = select_prefixed_columns("claim")
    if metric == "auc":
        cv_estimates = cv_estimates.where(table.metric == metric, errors)
    return MetaDataset(
        metadata=table.filter(regex="^[^:]*$"),
        measures=select_prefixed_columns("measure").astype(float),
        errors=errors.astype(float),
        cv_estimates=cv_estimates.astype(float),
    )


def select_measured_datasets(atlas: MetaDataset) -> MetaDataset:
    """Return the datasets of `atlas` that are small enough to have measures."""
    return atlas.select_by_mask(atlas.measures.n_samples <= MAX_MEASURED_ROW_COUNT)


def load_original_datasets(metric: str = "error") -> MetaDataset:
    """Return exactly one untransformed dataset for each file of the atlas's corpus."""
    datasets = load_atlas(metric).select_experiments(BENCHMARK_EXPERIMENTS[metric][:1])
    return datasets.select_by_mask(datasets.metadata.repeat == 0)


def load_bundled_thesis_method() -> dict[str, Any]:
    """Return the result of `read_thesis_method` for the store of thesis.toml."""
    return json.loads(THESIS_METHOD_PATH.read_text())


def is_landmark(name: str) -> bool:
    """Return whether `name` is a built-in measure of the group ``landmarks``."""
    return name in MEASURES and "landmarks" in MEASURES[name].groups
