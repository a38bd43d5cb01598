"""Checks of the references between the tables of a sweep file."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from dmrun.runner.jobs.work_units import UnitKind, WorkUnit
from dmrun.runner.store.reader import check_read_only_query
from dmrun.runner.sweep.leaderboard_scope import get_protocol_key, select_leaderboard_experiments
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.runner.sweep.tables.analysis import LeaderboardSpec
from dmrun.runner.sweep.tables.meta import MetaLearningSpec
from dmrun.runner.unit_names import select_measures
from dmrun.utils.errors import build_unknown_name_error, prefix_errors
from dmrun.utils.exceptions import InputError

# The results of two experiments are comparable only if these options are equal.
COMPARABILITY_KEYS = ("scale", "distance", "metric", "weighting")

UnitsByExperiment = dict[str, tuple[WorkUnit, ...]]


def check_analysis_tables(spec: SweepSpec, units_by_experiment: UnitsByExperiment) -> None:
    """Validate ``[meta]``, ``[test]``, ``[leaderboard]``, ``[figure]`` and ``[finding]``.

    Parameters
    ----------
    spec : SweepSpec
        The sweep.
    units_by_experiment : dict of str to tuple of WorkUnit
        The units of each experiment.

    Raises
    ------
    InputError
        If a table refers to something that the sweep lacks, or has a query that is not read-only.
    """
    if spec.meta is not None:
        with prefix_errors("[meta]"):
            _check_meta_learning(spec.meta, spec, units_by_experiment)
    for name, paired_test in spec.test.items():
        with prefix_errors(f"[test.{name}]"):
            _check_names("experiment", paired_test.experiments, units_by_experiment)
    if spec.leaderboard is not None:
        with prefix_errors("[leaderboard]"):
            _check_names("experiment", spec.leaderboard.experiments, units_by_experiment)
    for name, figure in spec.figure.items():
        with prefix_errors(f"[figure.{name}]"):
            check_read_only_query(figure.sql)
    for name, hypothesis in spec.finding.items():
        with prefix_errors(f"[finding.{name}]"):
            check_read_only_query(hypothesis.sql)
            if hypothesis.figure is not None:
                _check_names("figure", [hypothesis.figure], spec.figure)


def check_classifier_references(
    spec: SweepSpec,
    units_by_experiment: UnitsByExperiment,
    baseline_rows: Sequence[Mapping[str, object]],
) -> None:
    """Validate the classifiers that ``[test]`` and ``[leaderboard]`` compare.

    Parameters
    ----------
    spec, units_by_experiment
        See `check_analysis_tables`.
    baseline_rows : sequence of mapping
        The output of `build_baseline_rows`.
    """
    local_names = {
        experiment_name: [unit.name for unit in units if unit.kind == "classifier"]
        for experiment_name, units in units_by_experiment.items()
    }
    all_names = {experiment: dict.fromkeys(names) for experiment, names in local_names.items()}
    for row in baseline_rows:
        all_names[str(row["experiment"])][str(row["name"])] = None

    def check_comparison(experiments: Iterable[str], reference: str | None) -> None:
        names = dict.fromkeys(name for experiment in experiments for name in all_names[experiment])
        _check_names("classifier", filter(None, [reference]), names)
        if len(names) < 2:
            raise InputError(
                "a comparison requires two classifiers, but its experiments have "
                + (f"only {min(names)!r}." if names else "none.")
            )

    for name, paired_test in spec.test.items():
        with prefix_errors(f"[test.{name}]"):
            check_comparison(paired_test.experiments or all_names, paired_test.against)
    if spec.leaderboard is not None:
        with prefix_errors("[leaderboard]"):
            _check_leaderboard_protocols(spec, spec.leaderboard, local_names)
            published_experiments = {str(row["experiment"]) for row in baseline_rows}
            experiments = select_leaderboard_experiments(spec, local_names, published_experiments)
            if not experiments:
                raise InputError(
                    "no experiment compares classifiers on files. Add classifiers, or list the "
                    "`experiments`."
                )
            check_comparison(experiments, spec.leaderboard.reference)


def _check_leaderboard_protocols(
    spec: SweepSpec, leaderboard: LeaderboardSpec, classifiers_by_experiment: dict[str, list[str]]
) -> None:
    for name in leaderboard.experiments:
        first_name = leaderboard.experiments[0]
        if get_protocol_key(spec, name, classifiers_by_experiment[name]) != get_protocol_key(
            spec, first_name, classifiers_by_experiment[first_name]
        ):
            raise InputError(
                f"`experiments` must have the same `classifiers` and `inner_folds`, but "
                f"{first_name!r} and {name!r} differ."
            )


def _check_names(kind: str, names: Iterable[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            raise build_unknown_name_error(kind, name, valid_names)


def _check_meta_learning(
    meta: MetaLearningSpec, spec: SweepSpec, units_by_experiment: UnitsByExperiment
) -> None:
    experiment_names = [*meta.train, meta.test]
    _check_names("experiment", experiment_names, units_by_experiment)
    for key in COMPARABILITY_KEYS:
        values = {name: spec.get_experiment_value(name, key) for name in experiment_names}
        if len(set(values.values())) > 1:
            raise InputError(
                f"the experiments in `train` and `test` must have the same {key}, but got {values}."
            )
    unit_lists = [units_by_experiment[name] for name in experiment_names]
    classifier_names = _find_common_names(unit_lists, "classifier")
    measure_names = _find_common_names(unit_lists, "measure")
    if len(classifier_names) < 2 or not measure_names:
        raise InputError(
            "the experiments in `train` and `test` must have at least two classifiers and one "
            f"measure in common, but have {len(classifier_names)} and {len(measure_names)}."
        )
    for selection in (meta.measures or [], *meta.compare.values()):
        for name in select_measures(selection, spec.measure):
            if name not in measure_names:
                raise InputError(
                    f"measure {name!r} is missing from an experiment in `train` or `test`. Add it "
                    "to that experiment's `measures`."
                )


def _find_common_names(unit_lists: list[tuple[WorkUnit, ...]], kind: UnitKind) -> set[str]:
    """Return the names of the units of `kind` that are in all of `unit_lists`."""
    name_sets = [{unit.name for unit in units if unit.kind == kind} for units in unit_lists]
    return set.intersection(*name_sets)
