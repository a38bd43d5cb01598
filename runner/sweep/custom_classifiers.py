"""The classifiers that ``[classifier.NAME]`` tables define, and their candidates."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from dmrun.learning.classifiers import CLASSIFIERS, ClassifierSpec
from dmrun.learning.classifiers.hyperparameters import resolve_hyperparameters
from dmrun.learning.model_selection.search_space import (
    DEFAULT_TRIAL_COUNT,
    SpaceTable,
    expand_grids,
    parse_grid,
    parse_search_space,
    sample_candidates,
)
from dmrun.learning.model_selection.trials import Params
from dmrun.runner.plugins.estimators import check_classifier_plugin
from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.runner.sweep.tables.classifier import MAX_TRIAL_COUNT, ClassifierPluginSpec
from dmrun.utils.errors import build_unknown_name_error, prefix_errors
from dmrun.utils.exceptions import InputError

# A table of a search space is valid if one of this many samples constructs an estimator.
VALIDATION_SAMPLE_COUNT = 5


@dataclass(frozen=True)
class CustomClassifier:
    """A validated ``[classifier.NAME]`` table, with either `plugin` or `base_classifier`.

    Attributes
    ----------
    plugin : Plugin or None
        The estimator, with its settings and a single grid.
    base_classifier : str or None
        The name of the built-in classifier.
    raw : bool
        Whether the estimator receives a DataFrame.
    settings : dict
        The fixed hyperparameters of `base_classifier`.
    tables : tuple of dict
        The tables of the search space, or the grids that `plugin` does not have.
    trial_count : int or None
        The number of candidates to sample, or None if `tables` are grids.
    """

    plugin: Plugin | None
    base_classifier: str | None
    raw: bool
    settings: Params
    tables: tuple[SpaceTable, ...]
    trial_count: int | None

    def list_candidates(self, seed: int) -> tuple[Params, ...] | None:
        """Return the hyperparameters to try, or None for the classifier's own search or grid."""
        if not self.tables and not self.settings:
            return None
        if self.trial_count:
            candidates = sample_candidates(self.tables, self.trial_count, seed)
        else:
            candidates = expand_grids(self.tables) if self.tables else [{}]
        if self.base_classifier is None:
            return tuple(candidates)
        classifier = CLASSIFIERS[self.base_classifier]
        declared = classifier.hyperparameters if isinstance(classifier, ClassifierSpec) else {}
        resolve = partial(resolve_hyperparameters, self.base_classifier, declared)
        return tuple(resolve(self.settings | params) for params in candidates)


def load_custom_classifier(table: ClassifierPluginSpec, base_directory: Path) -> CustomClassifier:
    """Validate the definition of a classifier, and import its estimator.

    Parameters
    ----------
    table : ClassifierPluginSpec
        The table ``[classifier.NAME]``.
    base_directory : Path
        The first directory to search for modules, and the base of relative paths.

    Returns
    -------
    CustomClassifier
    """
    _check_key_combination(table)
    with prefix_errors("grid"):
        grids = [parse_grid(grid) for grid in table.grid] if any(table.grid) else []
    with prefix_errors("search_space"):
        spaces = [parse_search_space(space) for space in table.search_space]
    # A single grid is part of the plugin, as the ids of released stores require.
    plugin_grid = grids.pop() if table.import_path and len(grids) == 1 else {}
    point_count = sum(math.prod(map(len, grid.values())) for grid in grids)
    if point_count > MAX_TRIAL_COUNT:
        raise InputError(
            f"grid has {point_count:,} points, which exceeds the limit of {MAX_TRIAL_COUNT:,}. "
            "Use search_space with n_trials."
        )
    classifier = CustomClassifier(
        plugin=None,
        base_classifier=table.base_classifier,
        raw=table.raw,
        settings={} if table.import_path else table.settings,
        tables=tuple(spaces or grids),
        trial_count=(table.n_trials or DEFAULT_TRIAL_COUNT) if spaces else None,
    )
    if table.import_path is None:
        classifier.list_candidates(seed=0)
        return classifier
    plugin = resolve_plugin(
        table.import_path,
        base_directory,
        settings=table.settings,
        grid=plugin_grid,
        call_params=classifier.tables,
        check=partial(_check_plugin, tables=classifier.tables),
    )
    return replace(classifier, plugin=plugin)


def _check_plugin(plugin: Plugin, tables: tuple[SpaceTable, ...]) -> None:
    if not tables:
        check_classifier_plugin(plugin)
    for table in tables:
        check_classifier_plugin(plugin, sample_candidates([table], VALIDATION_SAMPLE_COUNT, seed=0))


def _check_key_combination(table: ClassifierPluginSpec) -> None:
    base_name = table.base_classifier
    if table.import_path is None and base_name is None:
        raise InputError(
            "import is missing. Set it to an estimator, such as 'sklearn.svm:SVC', or set "
            "base_classifier to a built-in classifier."
        )
    if table.import_path is not None and base_name is not None:
        raise InputError("import and base_classifier are both set. Remove one.")
    if base_name is not None and base_name not in CLASSIFIERS:
        raise build_unknown_name_error("base_classifier", base_name, CLASSIFIERS)
    if base_name is not None and table.raw:
        raise InputError(f"raw = true requires import, but got base_classifier = {base_name!r}.")
    if any(table.grid) and table.search_space:
        raise InputError(
            "grid and search_space are both set. Move the lists of grid to search_space."
        )
    if "search_space" in table.model_fields_set and not any(table.search_space):
        raise InputError("search_space is empty. Add a hyperparameter, or remove it.")
    if table.n_trials and not table.search_space:
        raise InputError(
            f"n_trials = {table.n_trials} requires search_space. Every point of a grid is tried."
        )
