"""``dmrun tune``: run the meta-learning step on the results in a store."""

import hashlib
import json
import shlex
import uuid
from importlib.metadata import version
from typing import Any

from dmrun.commands.common.arguments import PathLike
from dmrun.commands.common.postprocessing import (
    SweepSummary,
    compute_meta_tables,
    postprocess_sweep,
    publish_store,
    read_summary,
)
from dmrun.runner.meta.sweep_evaluation import ESTIMATOR_METHOD, select_comparison_records
from dmrun.runner.store.paths import StorePaths
from dmrun.runner.store.writer import StoreWriter, open_store_writer
from dmrun.runner.sweep.run_records import RUN_ID_LENGTH
from dmrun.runner.sweep.spec import SweepSpec, read_stored_specs
from dmrun.runner.sweep.tables.meta import MetaLearningSpec
from dmrun.utils.errors import build_unknown_name_error, suggest_name
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import format_option
from dmrun.utils.progress import Progress
from dmrun.utils.records import Record
from dmrun.utils.timestamps import get_utc_now
from dmrun.utils.versions import get_library_versions

COMMAND_HASH_LENGTH = 8


def tune_meta_learners(
    store: PathLike,
    progress: Progress,
    *,
    sweep_name: str | None = None,
    train: list[str] | None = None,
    test: str | None = None,
    compare: dict[str, list[str]] | None = None,
) -> dict[str, SweepSummary]:
    """Train and score the meta-learners of stored sweeps, and update their derived tables.

    If the options differ from those of the stored tables, the results are stored beside them, with
    a name such as ``NAME (tune 1a2b3c4d)`` in the column ``sweep``. Each sweep adds a row to
    ``runs``.

    Parameters
    ----------
    store : path
        The directory of the store.
    progress : Progress
        Receives stages and notices.
    sweep_name : str, optional
        The sweep to use. By default, every sweep that has a test experiment.
    train, test, compare : optional
        Unless empty, these override the keys with the same names in each sweep's ``[meta]`` table.

    Returns
    -------
    dict of SweepSummary
        The summaries by sweep name.
    """
    arguments = {"train": train, "test": test, "compare": compare}
    overrides = {key: value for key, value in arguments.items() if value}
    StorePaths(store).check_format_version()
    with open_store_writer(store, progress) as writer:
        with writer.open_snapshot() as snapshot:
            specs = read_stored_specs(snapshot)
        if sweep_name is not None:
            if sweep_name not in specs:
                raise build_unknown_name_error("sweep", sweep_name, specs)
            specs = {sweep_name: specs[sweep_name]}
        meta_specs = _build_meta_specs(specs, overrides)
        return {
            name: _tune_sweep(
                writer, name, specs[name], meta_spec, _format_command(name, overrides), progress
            )
            for name, meta_spec in meta_specs.items()
        }


def _tune_sweep(
    writer: StoreWriter,
    sweep_name: str,
    spec: SweepSpec,
    meta_spec: MetaLearningSpec,
    command: str,
    progress: Progress,
) -> SweepSummary:
    """Run the meta step of one sweep, without replacing the results of other options."""
    start_time = get_utc_now()
    with writer.open_snapshot(sweep_name) as snapshot:
        tables = compute_meta_tables(snapshot, spec, meta_spec, progress)
        stored_summary = read_summary(snapshot)
    sweep_runs = [run for run in writer.read_runs() if run["sweep"] == sweep_name]
    last_run = max(sweep_runs, key=lambda run: run["started"], default={})
    if spec.meta is None:
        can_replace = not stored_summary.meta_scores or last_run.get("command") == command
    else:
        can_replace = spec.meta.model_dump() == meta_spec.model_dump()
    had_estimator = _has_estimator_score(stored_summary.meta_scores)
    if can_replace and had_estimator and not _has_estimator_score(tables.get("meta_scores", [])):
        raise InputError(
            f"the [meta] estimator of {sweep_name!r} could not be scored again, so the stored "
            "tables are unchanged. Run `dmrun sweep` on its sweep file first."
        )
    command_hash = hashlib.sha256(command.encode()).hexdigest()[:COMMAND_HASH_LENGTH]
    stored_name = sweep_name if can_replace else f"{sweep_name} (tune {command_hash})"
    writer.write_run(
        {
            "run_id": uuid.uuid4().hex[:RUN_ID_LENGTH],
            "sweep": stored_name,
            # The last run of a sweep identifies its file, so these two are carried over.
            "sweep_text": last_run.get("sweep_text"),
            "file": last_run.get("file"),
            "command": command,
            "versions": json.dumps(get_library_versions() | {"dmrun": version("dmrun")}),
            "started": start_time,
            "ended": get_utc_now(),
            "status": "done",
            "computed": 0,
        }
    )
    if can_replace:
        return postprocess_sweep(writer, sweep_name, progress, meta_tables=tables)

    summary = stored_summary._replace(
        meta_scores=tables.get("meta_scores", []), comparisons=tables.get("comparisons", [])
    )
    other_keys = meta_spec.model_dump(exclude={"compare"})
    if spec.meta and spec.meta.model_dump(exclude={"compare"}) == other_keys:
        # The other rows would duplicate those of the sweep.
        tables = select_comparison_records(tables)
    writer.write_derived_tables(stored_name, tables)
    publish_store(writer, progress)
    message = (
        f"the options differ from those of the stored results of {sweep_name!r}, which are "
        f"unchanged. The new rows have sweep = {stored_name!r}"
    )
    progress.report_notice(
        Notice.info(NoticeCode.META_RESULTS_STORED_SEPARATELY, message, sweep=stored_name)
    )
    return summary


def _has_estimator_score(meta_scores: list[Record]) -> bool:
    return any(record["method"] == ESTIMATOR_METHOD for record in meta_scores)


def _format_command(sweep_name: str, overrides: dict[str, Any]) -> str:
    """Return the command line that reproduces this run, for the ``runs`` table."""
    arguments = [f"--sweep={sweep_name}"]
    arguments += [f"--train={name}" for name in overrides.get("train", [])]
    if "test" in overrides:
        arguments.append(f"--test={overrides['test']}")
    for set_name, selectors in overrides.get("compare", {}).items():
        arguments.append(f"--compare={set_name}={','.join(selectors)}")
    return f"dmrun tune {shlex.join(arguments)}"


def _build_meta_specs(
    specs: dict[str, SweepSpec], overrides: dict[str, Any]
) -> dict[str, MetaLearningSpec]:
    """Apply `overrides` to each ``[meta]`` table, and omit sweeps without a test experiment."""
    meta_specs = {}
    for sweep_name, spec in specs.items():
        stored_values = spec.meta.model_dump(by_alias=True, exclude_unset=True) if spec.meta else {}
        values = stored_values | overrides
        if "test" not in values:
            continue
        meta_spec = MetaLearningSpec.model_validate(values)
        for experiment_name in (*meta_spec.train, meta_spec.test):
            if experiment_name not in spec.experiment:
                raise InputError(
                    f"unknown experiment {experiment_name!r} in sweep {sweep_name!r}. "
                    f"{suggest_name(experiment_name, spec.experiment)}"
                )
        meta_specs[sweep_name] = meta_spec
    if not meta_specs:
        raise InputError(
            "no selected sweep has a [meta] table. Specify the experiment to predict with "
            f"{format_option('test')}."
        )
    return meta_specs
