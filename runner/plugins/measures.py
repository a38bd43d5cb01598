"""Selection, validation and local execution of custom measures."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from dmrun.measures import MEASURES
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.references import iterate_named_entries, load_reference
from dmrun.runner.unit_names import PROPERTY_MEASURES, select_measures
from dmrun.utils.errors import prefix_errors
from dmrun.utils.exceptions import InputError

# A name, a ``FILE:NAME`` reference or a function of ``(X, y)``.
MeasureLike = str | Callable[..., float | None]
MeasureSelection = (
    MeasureLike | Mapping[str, MeasureLike] | Iterable[MeasureLike | Mapping[str, MeasureLike]]
)
# The plugin or the built-in name of each selected measure.
MeasureSources = dict[str, Plugin | str]


def resolve_measures(selection: MeasureSelection) -> MeasureSources:
    """Resolve a selection of built-in and custom measures.

    Parameters
    ----------
    selection : str, callable, iterable or mapping
        Built-in names, groups and symbols, ``FILE:NAME`` references and functions of ``(X, y)``.
        The keys of a mapping name its measures.

    Returns
    -------
    dict of str to Plugin or str
        For each name, in the order of selection, its plugin or the name of its built-in measure.
    """
    sources: MeasureSources = {}
    for key, entry in iterate_named_entries(selection):
        for name, source in _resolve_entry(key, entry).items():
            if name != source and (name in MEASURES or name in PROPERTY_MEASURES):
                raise InputError(
                    f"{name!r} is the name of a built-in measure. Give yours another name, with a "
                    "mapping or as NAME=FILE:FUNCTION."
                )
            if sources.setdefault(name, source) != source:
                raise InputError(
                    f"two measures are named {name!r}. Name each, with a mapping or as "
                    "NAME=FILE:FUNCTION."
                )
    if not sources:
        raise InputError(f"expected at least one measure, but got {selection!r}.")
    return sources


def check_measure_plugin(plugin: Plugin) -> None:
    """Raise `InputError` unless `plugin` is a function of ``X``, ``y`` and its settings."""
    function = plugin.load_object()
    if not callable(function):
        raise InputError(f"expected a function of X and y, but got {function!r}.")
    try:
        # ValueError: a compiled function may have no signature.
        with contextlib.suppress(ValueError):
            inspect.signature(function).bind(None, None, **plugin.settings)
    except TypeError as error:
        suffix = " and the keys of `settings`" if plugin.settings else ""
        raise InputError(f"the function must accept X, y{suffix}: {error}.") from error


def bind_to_calling_thread(plugin: Plugin) -> Plugin:
    """Return a plugin that runs the measure `plugin` in its own directory, as a worker does.

    The working directory and the imported modules are global, so it must not run in other threads.
    """
    return Plugin(in_memory_object=partial(_call_in_plugin_directory, plugin))


def _call_in_plugin_directory(plugin: Plugin, X: np.ndarray, y: np.ndarray) -> object:
    function = plugin.load_object()
    bundle = plugin.bundle
    with contextlib.chdir(bundle.working_directory) if bundle else contextlib.nullcontext():
        return function(X, y, **plugin.settings)


def _resolve_entry(key: str | None, entry: object) -> MeasureSources:
    if isinstance(entry, str) and ":" not in entry:
        if entry.endswith(".py"):
            raise InputError(f"{entry!r} names no function. Use the format {entry}:FUNCTION.")
        names = select_measures(entry)
        if key and len(names) != 1:
            raise InputError(
                f"the key {key!r} must name one measure, but {entry!r} selects {len(names)}. Use a "
                "list to combine a group with named measures."
            )
        return {key or name: name for name in names}
    default_name = getattr(entry, "__name__", type(entry).__name__)
    name = key or (entry if isinstance(entry, str) else default_name)
    with prefix_errors(f"measure {name!r}"):
        # `Plugin` takes None for the absence of an object.
        if entry is None:
            raise InputError("expected a function of X and y, but got None.")
        plugin = load_reference(entry)
        check_measure_plugin(plugin)
    return {name: plugin}
