"""The rows of a store's ``runs`` table."""

import json
import uuid
from typing import Any

from dmrun.runner.store.writer import StoreWriter
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.runner.sweep.plan_diff import get_relative_sweep_path
from dmrun.runner.sweep.plugin_records import serialize_plugins
from dmrun.utils.errors import format_list
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.progress import Progress
from dmrun.utils.timestamps import get_utc_now
from dmrun.utils.versions import describe_version_differences, get_library_versions

RUN_ID_LENGTH = 16


def start_run(
    writer: StoreWriter, plan: SweepPlan, command: str, progress: Progress
) -> dict[str, Any]:
    """Write and return a row of the ``runs`` table with the status ``started``."""
    versions = get_library_versions(("dmrun", "ray"))
    # Plugins' libraries are part of the result ids, so their versions cannot be mixed.
    _report_version_changes(writer, versions, progress)
    run_record = {
        "run_id": uuid.uuid4().hex[:RUN_ID_LENGTH],
        "sweep": plan.name,
        "sweep_text": plan.sweep_text,
        "command": command,
        "file": get_relative_sweep_path(plan, writer.store_paths),
        "versions": json.dumps(plan.plugin_library_versions | versions),
        "plugins": serialize_plugins(plan),
        "started": get_utc_now(),
        "status": "started",
    }
    writer.write_run(run_record)
    return run_record


def _report_version_changes(
    writer: StoreWriter, versions: dict[str, str], progress: Progress
) -> None:
    differences: set[str] = set()
    for versions_json in {run_record["versions"] for run_record in writer.read_runs()}:
        differences.update(describe_version_differences(versions, json.loads(versions_json)))
    if not differences:
        return
    sorted_differences = sorted(differences)
    message = (
        "the stored results and this run use different library versions: "
        f"{format_list(sorted_differences)}"
    )
    progress.report_notice(
        Notice.warning(NoticeCode.LIBRARY_VERSIONS_DIFFER, message, differences=sorted_differences)
    )
