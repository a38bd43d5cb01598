"""Stores with a real plan and made-up results, which need no Ray and no computation."""

import numpy as np
import pandas as pd
import pyarrow as pa

from dmrun.runner.store.schemas import RESULT_SCHEMA
from dmrun.runner.store.writer import open_store_writer
from dmrun.runner.sweep.plan import build_plan
from dmrun.utils.progress import Progress

RESULT_SHAPE = {"n_samples": 100, "n_features": 3, "n_classes": 2, "seconds": 0.1}


def write_random_file(path, seed):
    """Write a small CSV file that has no rows in common with that of another `seed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    X = np.random.default_rng(seed).normal(size=(24, 2))
    pd.DataFrame(X, columns=["a", "b"]).assign(label=["p", "q"] * 12).to_csv(path, index=False)


def write_synthetic_sweep(directory, sweep_name, sweep_text, compute_value):
    """Add a sweep to the store ``directory / "results"``, without postprocessing it.

    Parameters
    ----------
    directory : Path
        Receives the sweep file and the store.
    sweep_name, sweep_text : str
        The stem and the contents of the sweep file.
    compute_value : callable
        Maps the index of a file or generator configuration and the name of a classifier or measure
        to its error or value. None makes it a failure.

    Returns
    -------
    Path
        The store.
    """
    sweep_path = directory / f"{sweep_name}.toml"
    sweep_path.write_text(sweep_text)
    plan_table = build_plan(sweep_path, Progress()).to_table()
    rows = plan_table.to_pylist()
    units = [row for row in rows if row["entry"] == "unit"]
    records = {}
    for dataset in (row for row in rows if row["entry"] == "dataset"):
        for unit in units:
            if unit["experiment"] != dataset["experiment"] or unit["kind"] == "hardness":
                continue
            value = compute_value(dataset["setting"], unit["name"])
            if value is None:
                columns = {"failure": "injected failure"}
            elif unit["kind"] == "measure":
                columns = RESULT_SHAPE | {"value": value}
            else:
                columns = RESULT_SHAPE | {"error": value, "low": value, "high": value + 0.02}
            key = {"dataset_id": dataset["dataset_id"], "unit_id": unit["unit_id"]}
            records[tuple(key.values())] = key | columns
    with open_store_writer(directory / "results", Progress()) as writer:
        writer.write_plan(sweep_name, plan_table)
        writer.write_part([pa.Table.from_pylist(list(records.values()), RESULT_SCHEMA)])
    return directory / "results"


def format_generator_experiment(name, config_count, first_row_count=20):
    """Return the TOML of an experiment with `config_count` generator configurations."""
    row_counts = list(range(first_row_count, first_row_count + config_count))
    return (
        f"experiment.{name} = {{ generator = 'gaussian', grid.samples_per_class = {row_counts} }}\n"
    )
