"""The key ``multiclass_metric``, which divides an experiment, since each has only one metric."""

from dmrun.runner.sweep.dataset_sources import DatasetSource
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.utils.exceptions import InputError

BINARY_SUFFIX = " (binary)"
MULTICLASS_SUFFIX = " (multiclass)"

SourcesByExperiment = dict[str, list[DatasetSource]]


def partition_by_metric(
    spec: SweepSpec, sources_by_experiment: SourcesByExperiment
) -> tuple[SweepSpec, SourcesByExperiment]:
    """Give the multiclass datasets of each experiment its ``multiclass_metric``, if it has one.

    Parameters
    ----------
    spec : SweepSpec
        The sweep file.
    sources_by_experiment : dict of str to list of DatasetSource
        The sources of each of its experiments.

    Returns
    -------
    spec : SweepSpec
        A copy in which an experiment with both binary and multiclass datasets is replaced by
        two, with `BINARY_SUFFIX` and `MULTICLASS_SUFFIX`. So are the references to it.
    sources_by_experiment : dict of str to list of DatasetSource
        The sources of those experiments.
    """
    experiments = {}
    partitions: SourcesByExperiment = {}
    for name, sources in sources_by_experiment.items():
        experiment = spec.experiment[name]
        metric = spec.resolve_options(name).multiclass_metric
        multiclass_sources = [source for source in sources if source.shape["n_classes"] > 2]
        if metric is None or not multiclass_sources:
            experiments[name] = experiment
            partitions[name] = sources
            continue
        multiclass_name = name
        if binary_sources := [source for source in sources if source.shape["n_classes"] <= 2]:
            _check_division(spec, name)
            experiments[name + BINARY_SUFFIX] = experiment
            partitions[name + BINARY_SUFFIX] = binary_sources
            multiclass_name += MULTICLASS_SUFFIX
        experiments[multiclass_name] = experiment.model_copy(update={"metric": metric})
        partitions[multiclass_name] = multiclass_sources

    spec = spec.model_copy(update={"experiment": experiments}).model_copy(deep=True)
    for table in filter(None, [*spec.test.values(), spec.leaderboard]):
        if table.experiments:
            table.experiments = list_partitions(table.experiments, spec)
    return spec, partitions


def list_partitions(experiment_names: list[str], spec: SweepSpec) -> list[str]:
    """Return the experiments of `spec` that are in `experiment_names`, or replace one of them."""
    partition_names = []
    for name in experiment_names:
        suffixes = ("",) if name in spec.experiment else (BINARY_SUFFIX, MULTICLASS_SUFFIX)
        partition_names += [name + suffix for suffix in suffixes]
    return [name for name in partition_names if name in spec.experiment]


def _check_division(spec: SweepSpec, name: str) -> None:
    if taken_names := spec.experiment.keys() & {name + BINARY_SUFFIX, name + MULTICLASS_SUFFIX}:
        raise InputError(
            f"`multiclass_metric` in [experiment.{name}] requires the name {min(taken_names)!r}, "
            "which another experiment has. Rename that one."
        )
    if spec.meta is not None and name in (*spec.meta.train, spec.meta.test):
        raise InputError(
            f"[meta] requires one metric, but [experiment.{name}] has two. Remove "
            "`multiclass_metric`."
        )
