"""The custom measures and the estimator of a stored sweep, as code that may be run.

Nothing is imported because a store names it. The code is either passed by the caller, or found by
its id in the registry of the user's own sweeps. Either way its id must equal the stored one, so it
is the code that produced the stored values.
"""

import contextlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dmrun.runner.plugins.object_plugin import resolve_object
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.plugin_registry import get_registered_object, list_plugin_records
from dmrun.runner.plugins.references import iterate_named_entries, load_reference
from dmrun.runner.plugins.regressors import check_regressor_plugin
from dmrun.runner.sweep.spec import read_stored_specs
from dmrun.runner.sweep.tables.base import PluginSpec
from dmrun.utils.errors import build_unknown_name_error, format_list, prefix_errors
from dmrun.utils.exceptions import InputError
from dmrun.utils.notices import Notice, NoticeCode
from dmrun.utils.option_names import Interface, format_option, get_interface
from dmrun.utils.progress import Progress
from dmrun.utils.versions import describe_version_differences

if TYPE_CHECKING:
    from dmrun.runner.store.reader import StoreSnapshot

# The name and the stored id of a measure.
MeasureVersion = tuple[str, str]

CHANGED_MESSAGE = "its code, settings or data files differ from those of the stored sweep."


class StoredPlugin(NamedTuple):
    """What a store says about a plugin. It is not trusted.

    Attributes
    ----------
    name : str
        The name of the measure, or of the estimator's sweep.
    plugin_id : str
    import_path : str
    settings : dict
    run_versions : list of dict
        The library versions of each run in the store.
    """

    name: str
    plugin_id: str
    import_path: str
    settings: dict[str, Any]
    run_versions: list[dict[str, str]]


def read_stored_measures(snapshot: "StoreSnapshot") -> list[StoredPlugin]:
    """Return each version of each custom measure in `snapshot`, the most widely used first."""
    specs = read_stored_specs(snapshot)
    run_versions = _read_run_versions(snapshot)
    _, rows = snapshot.fetch_columns_and_rows(
        """SELECT name, version, min(sweep) FROM units WHERE kind = 'measure' AND version NOT NULL
           GROUP BY ALL ORDER BY count(*) DESC, name, version"""
    )
    return [
        _build_stored_plugin(name, plugin_id, specs[sweep].measure[name], run_versions)
        for name, plugin_id, sweep in rows
        if name in specs[sweep].measure
    ]


def read_stored_estimators(snapshot: "StoreSnapshot") -> list[StoredPlugin]:
    """Return the ``[meta] estimator`` of each sweep in `snapshot` that has one."""
    run_versions = _read_run_versions(snapshot)
    return [
        _build_stored_plugin(name, spec.meta.estimator.plugin_id, spec.meta.estimator, run_versions)
        for name, spec in read_stored_specs(snapshot).items()
        if spec.meta and spec.meta.estimator
    ]


def load_registered_plugin(stored: StoredPlugin, progress: Progress) -> Plugin:
    """Load `stored` from where the user's own sweep found it, or raise `InputError`."""
    if plugin := get_registered_object(stored.plugin_id):
        return plugin
    reasons = []
    for record in list_plugin_records(stored.plugin_id):
        try:
            plugin = record.load_plugin()
        except InputError as error:
            reasons.append(f"{str(error).rstrip('.')}.")
            continue
        if _matches_stored_plugin(plugin, stored, progress):
            return plugin
        reasons.append(CHANGED_MESSAGE)
    reasons.append(
        f"you have run no sweep with this version of {stored.import_path!r} on this machine, and "
        "code is never imported because a store names it."
    )
    raise InputError(reasons[0])


def resolve_stored_measures(
    stored_measures: Sequence[StoredPlugin], selection: object, progress: Progress
) -> dict[MeasureVersion, Plugin]:
    """Find the code of the custom measures of a store, and warn of each that is unavailable.

    Parameters
    ----------
    stored_measures : sequence of StoredPlugin
        The result of `read_stored_measures`.
    selection : str, callable, iterable or mapping
        The functions and ``FILE:NAME`` references that the caller passed. They are called with the
        stored settings.
    progress : Progress

    Returns
    -------
    dict
        The plugins by name and stored id, with at most one for each name.

    Raises
    ------
    InputError
        If something in `selection` is not a stored measure, or differs from it.
    """
    plugins: dict[MeasureVersion, Plugin] = {}
    for name, reference in iterate_named_entries(selection):
        plugins |= _match_reference(stored_measures, name, reference, progress)
    for stored in stored_measures:
        if any(name == stored.name for name, _ in plugins):
            continue
        try:
            plugins[stored.name, stored.plugin_id] = load_registered_plugin(stored, progress)
        except InputError as error:
            message = (
                f"the custom measure {stored.name!r} is not used: {error} Pass the original with "
                f"{_format_measure_option(stored.name)}, or run the sweep again"
            )
            progress.report_notice(
                Notice.warning(NoticeCode.PLUGIN_MEASURES_UNUSED, message, names=[stored.name])
            )
    return plugins


def resolve_estimator(
    stored_estimators: Sequence[StoredPlugin], reference: object, progress: Progress
) -> Plugin:
    """Return the caller's regressor `reference`, or if it is None the one in `stored_estimators`.

    Any regressor may be passed, since no stored value depends on it.
    """
    option_text = format_option("estimator")
    if reference is not None:
        with prefix_errors(option_text):
            plugin = load_reference(reference)
            check_regressor_plugin(plugin)
        return plugin
    if not stored_estimators:
        raise InputError(
            f"no selected sweep has a [meta] estimator. Pass a regressor with {option_text}."
        )
    if len({stored.plugin_id for stored in stored_estimators}) > 1:
        raise InputError(
            f"the sweeps {format_list(repr(stored.name) for stored in stored_estimators)} have "
            f"different [meta] estimators. Select one with {format_option('sweep')}."
        )
    try:
        return load_registered_plugin(stored_estimators[0], progress)
    except InputError as error:
        raise InputError(
            f"the [meta] estimator of {stored_estimators[0].name!r} is unavailable: {error} Pass a "
            f"regressor with {option_text}, or run the sweep again."
        ) from error


def _build_stored_plugin(
    name: str, plugin_id: str, plugin_spec: PluginSpec, run_versions: list[dict[str, str]]
) -> StoredPlugin:
    return StoredPlugin(
        name, plugin_id, plugin_spec.import_path, plugin_spec.settings, run_versions
    )


def _read_run_versions(snapshot: "StoreSnapshot") -> list[dict[str, str]]:
    _, rows = snapshot.fetch_columns_and_rows(
        "SELECT DISTINCT versions::VARCHAR FROM runs WHERE versions NOT NULL ORDER BY 1"
    )
    return [json.loads(versions) for (versions,) in rows]


def _match_reference(
    stored_measures: Sequence[StoredPlugin], name: str | None, reference: object, progress: Progress
) -> dict[MeasureVersion, Plugin]:
    """Return the stored measures whose code is the caller's `reference`, with their plugins."""
    if not (":" in reference if isinstance(reference, str) else callable(reference)):
        raise InputError(
            f"expected a custom measure such as {_format_measure_option('NAME')}, but got "
            f"{reference!r}."
        )
    candidates = [stored for stored in stored_measures if name in (None, stored.name)]
    label = name or getattr(reference, "__name__", str(reference))
    if not candidates:
        stored_names = [stored.name for stored in stored_measures]
        raise build_unknown_name_error("custom measure of the store,", label, stored_names)
    plugins = {}
    with prefix_errors(f"measure {label!r}"):
        for stored in candidates:
            for plugin in _iterate_plugin_forms(reference, stored):
                if _matches_stored_plugin(plugin, stored, progress):
                    plugins[stored.name, stored.plugin_id] = plugin
                    break
        if not plugins:
            raise InputError(
                f"{CHANGED_MESSAGE} Pass the version that computed the stored values, or run the "
                "sweep again."
            )
    return plugins


def _iterate_plugin_forms(reference: object, stored: StoredPlugin) -> Iterator[Plugin]:
    """Load `reference` both as part of a file and as an object, since the two ids differ."""
    separator = ":" if ":" in stored.import_path else "."
    location = stored.import_path.rpartition(separator)[0]
    module_name = location.removesuffix(".py").replace("/", ".")
    function = reference
    if isinstance(reference, str):
        plugin = load_reference(reference, stored.settings, module_name)
        yield plugin
        function = plugin.load_object()
    else:
        module = inspect.getmodule(function)
        file = getattr(module, "__file__", None)
        if module and file and module.__name__ != "__main__":
            file_reference = f"{file}:{getattr(function, '__qualname__', '')}"
            with contextlib.suppress(InputError):
                yield load_reference(file_reference, stored.settings, module_name)
    with contextlib.suppress(InputError):
        yield resolve_object(function, Path.cwd(), settings=stored.settings)


def _matches_stored_plugin(plugin: Plugin, stored: StoredPlugin, progress: Progress) -> bool:
    """Return whether `plugin` is `stored`, with a warning if only its libraries have changed."""
    if plugin.id == stored.plugin_id:
        return True
    current_versions = plugin.library_versions
    for run_versions in stored.run_versions if current_versions else ():
        versions = {name: run_versions.get(name, "") for name in current_versions}
        if replace(plugin, library_versions=versions).id == stored.plugin_id:
            differences = describe_version_differences(current_versions, versions)
            message = (
                f"the code of {stored.import_path!r} is unchanged, but the stored sweep used "
                f"{format_list(differences)}"
            )
            progress.report_notice(
                Notice.warning(NoticeCode.LIBRARY_VERSIONS_DIFFER, message, differences=differences)
            )
            return True
    return False


def _format_measure_option(name: str) -> str:
    if get_interface() is Interface.COMMAND_LINE:
        return format_option("measure", f"{name}=FILE:FUNCTION")
    return f"measures={{{name!r}: function}}"
