"""Rebuild the bundled atlas: ``python -m dmrun.runner.build_atlas [STORE | --refit]``.

Run it in a directory that contains ``corpus/`` and ``hard/``. Only the results that are missing
from the store are computed. ``--refit`` only refits the pretrained models to the bundled atlas.
"""

import json
import sys
from typing import get_args

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dmrun.commands.common.sweep_execution import SweepFilter
from dmrun.commands.sweep import run_sweep
from dmrun.datasets.option_types import PredictedMetric
from dmrun.learning.metrics.registry import METRICS
from dmrun.learning.options import MetricName
from dmrun.runner.meta.atlas.pretrained import refit_pretrained_models
from dmrun.runner.meta.atlas.tables import (
    DATASETS_TABLE_PATH,
    FILES_TABLE_PATH,
    THESIS_METHOD_PATH,
    get_component_versions,
)
from dmrun.runner.meta.meta_dataset import read_meta_dataset, read_source_files
from dmrun.runner.meta.predictors.thesis_matching import read_thesis_method
from dmrun.runner.store.reader import StoreSnapshot
from dmrun.utils.terminal import TerminalProgress

DEFAULT_STORE_DIRECTORY = "atlas-store"
CORPUS_DIRECTORIES = ("corpus", "hard")
ATTRIBUTION_COLUMNS = ["origin", "source", "licence"]
# Values are clipped to this magnitude, so that they stay finite as float32.
MAX_STORED_MAGNITUDE = 1e38


def rebuild_atlas(store_directory: str) -> None:
    """Run the thesis and atlas sweeps in `store_directory`, and export the bundled files."""
    with TerminalProgress() as progress:
        run_sweep("thesis", store_directory, SweepFilter(["real", "matched"]), progress)
        run_sweep("atlas", store_directory, SweepFilter(), progress)
    with StoreSnapshot(store_directory) as snapshot:
        export_atlas_tables(snapshot)
        snapshot.restrict_to_sweep("thesis")
        THESIS_METHOD_PATH.write_text(json.dumps(read_thesis_method(snapshot), indent=1) + "\n")


def export_atlas_tables(snapshot: StoreSnapshot) -> None:
    """Write the bundled tables of datasets and source files from the atlas sweep in `snapshot`."""
    snapshot.restrict_to_sweep("atlas")
    _export_datasets_table(snapshot)
    _export_files_table(snapshot)


def _export_datasets_table(snapshot: StoreSnapshot) -> None:
    _, experiments = snapshot.fetch_columns_and_rows(
        "SELECT DISTINCT experiment, metric FROM units ORDER BY 1"
    )
    frames = [_read_experiment(snapshot, name, metric_name) for name, metric_name in experiments]
    table = pa.Table.from_pandas(pd.concat(frames, ignore_index=True))
    table = table.replace_schema_metadata({"versions": json.dumps(get_component_versions())})
    pq.write_table(table, DATASETS_TABLE_PATH, compression="zstd")


def _export_files_table(snapshot: StoreSnapshot) -> None:
    corpus_index = pd.concat(pd.read_csv(f"{name}/index.csv") for name in CORPUS_DIRECTORIES)
    attributions = corpus_index.set_index("name").reindex(columns=ATTRIBUTION_COLUMNS)
    attributions = attributions.fillna({"licence": "unknown"})
    source_files = read_source_files(snapshot).join(attributions, on="file")
    source_files.to_parquet(FILES_TABLE_PATH, compression="zstd")


def _read_experiment(
    snapshot: StoreSnapshot, experiment_name: str, tuning_metric: MetricName
) -> pd.DataFrame:
    """Return the metadata, measures and classifier scores of each dataset in an experiment."""
    # An experiment that was tuned for the error rate also provides the other predicted metrics.
    metric_names = get_args(PredictedMetric) if tuning_metric == "error" else [tuning_metric]
    meta_datasets_by_metric = {
        name: read_meta_dataset(snapshot, [experiment_name], METRICS[name].column)
        for name in metric_names
    }
    primary = meta_datasets_by_metric[tuning_metric]
    assert primary.cv_estimates is not None
    if primary.unfinished_count:
        raise SystemExit(
            f"experiment {experiment_name!r} has {primary.unfinished_count} datasets with "
            "incomplete results. See `dmrun status`."
        )

    blocks = [primary.measures.add_prefix("measure:"), primary.cv_estimates.add_prefix("claim:")]
    for metric_name, meta_dataset in meta_datasets_by_metric.items():
        errors = meta_dataset.errors.set_axis(meta_dataset.metadata.dataset)
        errors = errors.reindex(primary.metadata.dataset).reset_index(drop=True)
        blocks.append(errors.add_prefix(f"{metric_name}:"))
    blocks = [
        block.clip(-MAX_STORED_MAGNITUDE, MAX_STORED_MAGNITUDE).astype("float32")
        for block in blocks
    ]
    metadata = primary.metadata.drop(columns="matched_to").assign(metric=tuning_metric)
    return pd.concat([metadata, *blocks], axis=1)


def main(arguments: list[str]) -> None:
    """Rebuild the atlas and refit its models, as the command-line `arguments` specify."""
    if arguments != ["--refit"]:
        rebuild_atlas(arguments[0] if arguments else DEFAULT_STORE_DIRECTORY)
    refit_pretrained_models()


if __name__ == "__main__":
    main(sys.argv[1:])
