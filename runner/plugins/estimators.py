"""Adaptation of custom scikit-learn estimators and splitters."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dmrun.datasets.dataset import Dataset
from dmrun.learning.classifiers import (
    CLASSIFIERS,
    ClassifierSpec,
    TunableClassifier,
    get_base_classifier,
)
from dmrun.learning.model_selection.search_space import (
    DISTRIBUTION_HINT,
    NESTED_NAME_SEPARATOR,
    expand_grids,
)
from dmrun.learning.model_selection.split_view import SplitView
from dmrun.learning.model_selection.splits import get_dependence_groups, seed_splitter
from dmrun.learning.model_selection.trials import Params
from dmrun.learning.models.base import ScoreType
from dmrun.learning.models.estimator_adapter import FittedEstimator, fit_estimator, infer_score_type
from dmrun.runner.ids import derive_file_seed
from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.runner.unit_names import parse_name_list, select_classifiers
from dmrun.utils.errors import format_list, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.option_names import format_option

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.model_selection import BaseCrossValidator

_CLASS_TABLE_PARAM_NAMES = ("class_weight", "sampling_strategy")
_INTEGER_KEY_PATTERN = re.compile(r"-?[0-9]+")


def build_classifier_spec(
    name: str,
    plugin: Plugin | None,
    raw: bool = False,
    candidates: tuple[Params, ...] | None = None,
) -> TunableClassifier:
    """Return the specification of a built-in or custom classifier.

    Parameters
    ----------
    name : str
        The name of the classifier.
    plugin : Plugin or None
        The custom estimator, or None for a built-in classifier.
    raw : bool, default=False
        Whether the custom estimator receives a DataFrame instead of the encoded matrix.
    candidates : tuple of dict, optional
        The hyperparameters to try, instead of the built-in search or the plugin's grid.

    Returns
    -------
    TunableClassifier
    """
    if plugin is None and candidates:
        return replace(get_base_classifier(name), search_function=None, param_grid=candidates)
    if plugin is None:
        return CLASSIFIERS[name]
    param_grid = candidates or tuple(expand_grids([plugin.grid]))
    score_types = {_find_score_type(plugin, params) for params in param_grid} - {None}
    return ClassifierSpec(
        name,
        "Custom estimator",
        fit_model=partial(_fit_plugin_estimator, plugin),
        input_format="frame" if raw else "matrix",
        score_type="probabilities" if score_types == {"probabilities"} else "margins",
        param_grid=param_grid,
        is_multithreaded=False,
        score_type_function=partial(_find_score_type, plugin),
    )


def check_classifier_plugin(plugin: Plugin, candidates: Sequence[Params] = ()) -> None:
    """Raise `InputError` unless `plugin` constructs a classifier with one of `candidates`.

    The default is the first point of the plugin's grid.
    """
    first_point = {name: values[0] for name, values in plugin.grid.items()}
    params = next((item for item in candidates if _find_score_type(plugin, item)), None)
    if params is None:
        params = candidates[0] if candidates else first_point
    try:
        estimator = _build_estimator(plugin, params)
    except (Exception, SystemExit) as error:
        arguments = plugin.settings | params
        suffix = f" with the parameters {arguments}" if arguments else ""
        # `set_params` raises this for a nested name whose parent is not an estimator.
        hint = f". {DISTRIBUTION_HINT}" if candidates and isinstance(error, AttributeError) else ""
        raise InputError(f"cannot construct an estimator{suffix}: {error}{hint}") from error
    type_name = type(estimator).__name__
    if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
        raise InputError(
            f"expected an estimator with fit and predict methods, but got {type_name}."
        )
    if _is_regressor(estimator):
        raise InputError(f"expected a classifier, but {type_name} is a regressor.")


def build_splitter(plugin: Plugin) -> "BaseCrossValidator":
    """Build a scikit-learn splitter from `plugin`: a class, a factory function or an instance."""
    source = plugin.load_object()
    try:
        return source(**plugin.settings) if callable(source) else source
    except Exception as error:
        raise InputError(f"cannot construct a splitter: {error}") from error


def resolve_folds(folds: Any, seed: int) -> tuple[int | None, Any]:
    """Interpret the option ``folds`` as a fold count or a splitter.

    Parameters
    ----------
    folds : int, str, splitter or iterable
        A fold count, a scikit-learn splitter, its import path, or pairs of training and test
        indices.
    seed : int
        The seed that the user set.

    Returns
    -------
    fold_count : int or None
        The number of folds, or None if there is a splitter.
    splitter : splitter, iterable or None
        The seeded splitter or the index pairs, or None if there is a fold count.
    """
    if isinstance(folds, int | np.integer) or (isinstance(folds, str) and folds.isdecimal()):
        return int(folds), None
    if isinstance(folds, str):
        with prefix_errors("folds"):
            folds = build_splitter(resolve_plugin(folds, Path.cwd()))
    if isinstance(folds, Iterator):
        # An iterator can be consumed only once.
        folds = list(folds)
    return None, seed_splitter(folds, derive_file_seed(seed))


def resolve_classifiers(classifiers: object) -> dict[str, Plugin | str]:
    """Resolve a selection of built-in and custom classifiers.

    Parameters
    ----------
    classifiers : str, estimator, iterable or mapping
        Built-in names, ``module:name`` import paths and estimators. The keys of a mapping name
        its classifiers.

    Returns
    -------
    dict of str to Plugin or str
        For each unique name, its plugin or the name of its built-in classifier.
    """
    sources: dict[str, Plugin | str] = {}
    for key, classifier in _iterate_classifier_entries(classifiers):
        is_builtin = isinstance(classifier, str) and ":" not in classifier
        name = _get_default_name(classifier) if key in (None, "") else str(key)
        if is_builtin and name == classifier:
            sources[name] = name
            continue
        while name in sources or name in CLASSIFIERS:
            name += "'"
        with prefix_errors(name):
            sources[name] = str(classifier) if is_builtin else _load_classifier_plugin(classifier)
    if not sources:
        raise InputError(f"expected at least one classifier, but got {classifiers!r}.")
    return sources


def resolve_single_classifier(classifier: object, raw: bool = False) -> TunableClassifier:
    """Resolve a selection that must contain exactly one classifier.

    Parameters
    ----------
    classifier : str or estimator
        A built-in name, a ``module:name`` import path or an estimator.
    raw : bool, default=False
        Whether the custom estimator receives a DataFrame instead of the encoded matrix.

    Returns
    -------
    TunableClassifier
    """
    sources = resolve_classifiers(classifier)
    if len(sources) != 1:
        raise InputError(f"expected one classifier, but {classifier!r} selects {len(sources)}.")
    check_raw_option(sources, raw)
    name, source = sources.popitem()
    return (
        CLASSIFIERS[source] if isinstance(source, str) else build_classifier_spec(name, source, raw)
    )


def check_raw_option(sources: dict[str, Plugin | str], raw: bool) -> None:
    """Raise `InputError` if `raw` is set but `sources` contains no custom estimator."""
    if raw and all(isinstance(source, str) for source in sources.values()):
        raise InputError(
            f"{format_option('raw', True)} requires a custom estimator, but got only built-in "
            f"classifiers: {format_list(sources)}."
        )


def parse_class_keys(params: Params) -> Params:
    """Convert the keys of tables such as ``class_weight`` to integers, since TOML has none."""
    parsed_params = dict(params)
    for name, value in params.items():
        is_class_table = name.endswith(_CLASS_TABLE_PARAM_NAMES) and isinstance(value, dict)
        if is_class_table and all(_INTEGER_KEY_PATTERN.fullmatch(str(key)) for key in value):
            parsed_params[name] = {int(key): item for key, item in value.items()}
    return parsed_params


def _fit_plugin_estimator(
    plugin: Plugin, view: SplitView, train_mask: np.ndarray, params: Params
) -> FittedEstimator:
    estimator = _build_estimator(plugin, params)
    _seed_inner_splitters(estimator, view.seed)
    train_indices = _order_training_rows(estimator, view, np.flatnonzero(train_mask))
    sample_weights = None if view.sample_weights is None else view.sample_weights[train_indices]
    groups = get_dependence_groups(view.labelled_data)
    resampled_mask = view.labelled_data.resampled_mask
    if groups is not None and resampled_mask is not None:
        # A synthetic row belongs to no group.
        groups = np.where(resampled_mask, len(groups) + np.arange(len(groups)), groups)
    return fit_estimator(
        estimator,
        view.get_rows(train_indices),
        view.y[train_indices],
        class_names=view.labelled_data.class_names,
        class_weights=view.class_weights,
        sample_weights=sample_weights,
        groups=None if groups is None else groups[train_indices],
        seed=view.seed,
    )


def _seed_inner_splitters(estimator: "BaseEstimator", seed: int) -> None:
    from dmrun.learning.models.estimator_params import find_params

    for name, cv in find_params(estimator, "cv").items():
        if hasattr(cv, "get_n_splits"):
            estimator.set_params(**{name: seed_splitter(cv, seed)})


def _order_training_rows(
    estimator: "BaseEstimator", view: SplitView, row_indices: np.ndarray
) -> np.ndarray:
    """Shuffle `row_indices`, which are sorted by class, unless `estimator` splits them by time."""
    from sklearn.model_selection import TimeSeriesSplit

    from dmrun.learning.models.estimator_params import find_params

    dataset = view.labelled_data
    splitters = find_params(estimator, "cv").values()
    if isinstance(dataset, Dataset) and any(isinstance(cv, TimeSeriesSplit) for cv in splitters):
        times = dataset.source_row_indices if dataset.times is None else dataset.times
        sort_keys = (dataset.source_row_indices[row_indices], times[row_indices])
        return row_indices[np.lexsort(sort_keys)]
    return view.create_rng().permutation(row_indices)


def _find_score_type(plugin: Plugin, params: Params) -> ScoreType | None:
    """Return the score type for `params`, or None if their trial will fail in the constructor."""
    try:
        return infer_score_type(_build_estimator(plugin, params))
    except (Exception, SystemExit):
        return None


def _build_estimator(plugin: Plugin, params: Params) -> "BaseEstimator":
    """Build an estimator with `params` from a class, a factory function or an instance to clone."""
    from sklearn.base import clone

    source = plugin.load_object()
    settings = plugin.load_params(plugin.settings)
    params = plugin.load_params(params)
    if hasattr(source, "fit") and not inspect.isclass(source):
        arguments = {}
        estimator = clone(source, safe=False)
    else:
        arguments = _select_arguments(source, settings)
        estimator = source(**parse_class_keys(arguments))
    other_settings = {name: item for name, item in settings.items() if name not in arguments}
    if not params and not other_settings:
        return estimator
    # Prefer `set_params`, which also sets the nested parameters of a pipeline.
    if not hasattr(estimator, "set_params"):
        return source(**parse_class_keys(settings | params))
    params = _flatten_params(estimator, other_settings) | _flatten_params(estimator, params)
    return estimator.set_params(**parse_class_keys(params))


def _select_arguments(source: Callable[..., object], settings: Params) -> Params:
    """Return `settings` without the parameters of nested estimators that `source` cannot take."""
    nested_names = [
        name
        for name, value in settings.items()
        if isinstance(value, dict) or "." in name or NESTED_NAME_SEPARATOR in name
    ]
    arguments = dict(settings)
    for name in nested_names:
        try:
            inspect.signature(source).bind_partial(**{name: None})
        except TypeError:
            del arguments[name]
    return arguments


def _flatten_params(estimator: "BaseEstimator", params: Params, prefix: str = "") -> Params:
    """Convert ``{"svc": {"C": 1}}`` and ``{"svc.C": 1}``, which TOML gives, to ``svc__C``."""
    from dmrun.learning.models.estimator_params import get_params

    flat_params: Params = {}
    for key, value in params.items():
        name = prefix + key.replace(".", NESTED_NAME_SEPARATOR)
        if isinstance(value, dict) and hasattr(get_params(estimator).get(name), "set_params"):
            flat_params |= _flatten_params(estimator, value, name + NESTED_NAME_SEPARATOR)
        else:
            flat_params[name] = value
    return flat_params


def _is_regressor(estimator: "BaseEstimator") -> bool:
    from sklearn.base import RegressorMixin
    from sklearn.pipeline import Pipeline

    final_step = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return isinstance(final_step, RegressorMixin)


def _iterate_classifier_entries(classifiers: object) -> Iterator[tuple[object, object]]:
    """Yield each name or estimator in `classifiers`, after its mapping key or None."""
    entries: Iterable[tuple[object, object]]
    if isinstance(classifiers, Mapping):
        entries = classifiers.items()
    elif isinstance(classifiers, str) or hasattr(classifiers, "fit"):
        entries = [(None, classifiers)]
    elif hasattr(classifiers, "__iter__"):
        entries = [(None, entry) for entry in classifiers]
    else:
        entries = [(None, classifiers)]
    for key, entry in entries:
        if not isinstance(entry, str):
            yield key, entry
            continue
        names = [
            name
            for item in parse_name_list(entry)
            for name in ([item] if ":" in item else select_classifiers(item))
        ]
        if key not in (None, "") and len(names) > 1:
            raise InputError(
                f"the key {key!r} must name one classifier, but {entry!r} selects {len(names)}. "
                "Give each classifier its own key."
            )
        yield from ((key, name) for name in names)


def _get_default_name(classifier: object) -> str:
    if isinstance(classifier, str):
        return classifier
    return getattr(classifier, "__name__", type(classifier).__name__)


def _load_classifier_plugin(classifier: object) -> Plugin:
    if isinstance(classifier, str):
        return resolve_plugin(classifier, Path.cwd(), check=check_classifier_plugin)
    plugin = Plugin(in_memory_object=classifier)
    check_classifier_plugin(plugin)
    return plugin
