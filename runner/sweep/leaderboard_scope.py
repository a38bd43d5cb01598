"""Selection of the experiments whose results a leaderboard can pool."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from dmrun.runner.sweep.spec import SweepSpec


def get_protocol_key(
    spec: SweepSpec, experiment_name: str, classifier_names: Collection[str]
) -> tuple[frozenset[str], str]:
    """Return what the experiments of one leaderboard must have in common."""
    # The table of a splitter is not hashable.
    return frozenset(classifier_names), repr(spec.resolve_options(experiment_name).inner_folds)


def select_leaderboard_experiments(
    spec: SweepSpec,
    classifiers_by_experiment: Mapping[str, Collection[str]],
    published_experiments: Collection[str],
) -> list[str]:
    """Select the experiments of a sweep's leaderboard.

    Parameters
    ----------
    spec : SweepSpec
        The sweep.
    classifiers_by_experiment : mapping of str to collection of str
        The classifiers that each experiment runs.
    published_experiments : collection of str
        The experiments that have published scores.

    Returns
    -------
    list of str
        ``[leaderboard] experiments`` if it is set. Otherwise the experiments that have published
        scores or, if none has, that compare classifiers on files by the same metric. Only those
        with the `get_protocol_key` of the first are included.
    """
    if spec.leaderboard and spec.leaderboard.experiments:
        return spec.leaderboard.experiments
    groups: dict[object, list[str]] = defaultdict(list)
    for name, experiment in spec.experiment.items():
        classifier_names = classifiers_by_experiment.get(name, ())
        protocol_key = get_protocol_key(spec, name, classifier_names)
        options = spec.resolve_options(name)
        if name in published_experiments:
            groups[protocol_key].append(name)
        elif not published_experiments and experiment.datasets and len(classifier_names) > 1:
            # The two partitions of an experiment differ in `metric`, but share `multiclass_metric`.
            metric_key = (options.multiclass_metric, options.multiclass_metric or options.metric)
            groups[protocol_key, metric_key].append(name)
    return next(iter(groups.values()), [])
