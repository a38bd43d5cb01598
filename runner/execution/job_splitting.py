"""Splitting of a large job into jobs that share few intermediate results."""

from dataclasses import replace

from dmrun.measures import MEASURES
from dmrun.runner.jobs.job import Job
from dmrun.runner.jobs.work_units import WorkUnit

# A job is split if it takes at least 1 / JOB_SPLIT_DIVISOR of the time of one worker.
JOB_SPLIT_DIVISOR = 2
# A classifier gets a separate job if it takes over 1 / UNIT_SPLIT_DIVISOR of that time.
UNIT_SPLIT_DIVISOR = 10


def split_job(job: Job, total_seconds: float, worker_count: int) -> list[Job]:
    """Split a job by classifier, and by the intermediate result that its measures need.

    A blend stays with its members, because it reuses their hyperparameter searches.

    Parameters
    ----------
    job : Job
        The job to split.
    total_seconds : float
        The estimated duration of all jobs, including `job`.
    worker_count : int
        The number of threads or processes that compute the jobs.

    Returns
    -------
    list of Job
        ``[job]`` if it is small. Otherwise jobs that partition its units, each with
        ``thread_count=worker_count``.
    """
    seconds_per_worker = total_seconds / worker_count
    if job.estimated_seconds < seconds_per_worker / JOB_SPLIT_DIVISOR:
        return [job]
    units_by_group: dict[str, list[WorkUnit]] = {}
    for unit in job.units:
        if not unit.is_cross_validated:
            group = _get_measure_group(unit.name) if worker_count > 1 else "measures"
        elif unit.member_names or unit.name in job.reused_classifier_names:
            group = "blended"
        elif job.estimate_unit_seconds(unit) > seconds_per_worker / UNIT_SPLIT_DIVISOR:
            group = unit.name
        else:
            group = "cheap"
        units_by_group.setdefault(group, []).append(unit)
    return [
        replace(job, units=tuple(units), thread_count=worker_count)
        for units in units_by_group.values()
    ]


def _get_measure_group(measure_name: str) -> str:
    """Return a key that is equal for measures that share a distance matrix or a fitted model."""
    measure = MEASURES[measure_name]
    if measure.is_pairwise:
        return "gower" if "lorena" in measure.groups else "euclidean"
    if "signs" in measure.groups:
        return "signs"
    return measure_name if measure_name in ("landmark_tree", "landmark_forest") else "columns"
