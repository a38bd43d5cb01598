"""The column ``plugins`` of a run: the source and libraries of the sweep's custom code.

It is a record for people and for ``dmrun diff``. Nothing imports or executes the stored source.
"""

import importlib.util
import json
import re
from collections.abc import Iterator

from dmrun.runner.plugins.object_plugin import ObjectPlugin
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.plugin_registry import get_registered_object, list_plugin_records
from dmrun.runner.sweep.plan import SweepPlan
from dmrun.utils.records import Record
from dmrun.utils.urls import redact_urls

REDACTED_TEXT = "<redacted>"
_SECRET_NAME = (
    r"(?:password|passwd|pwd|secret|token|credentials?|(?:api|access|secret|private)_?key)"
)
# A string literal that is assigned to such a name, or follows it as a key or an argument.
_SECRET_LITERAL_PATTERN = re.compile(
    rf"""(?P<prefix>{_SECRET_NAME}
             (?:["']\]?\s*[:=,] | \s*(?::\s*\w+\s*)?=) [\s(]*
             [rb]{{0,2}} (?P<quote>\"\"\"|'''|"|'))
         (?:\\.|[^\\])*? (?=(?P=quote))""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def get_plugin_sources(plugin: Plugin, reference: str) -> dict[str, str]:
    """Return the user's source in `plugin`, by file name, or by `reference` for an object."""
    sources = {}
    if isinstance(plugin, ObjectPlugin) and plugin.source_text:
        sources[reference] = plugin.source_text
    if plugin.bundle is None:
        return sources
    directory = plugin.bundle.module_directory
    for path, contents in plugin.bundle.file_contents.items():
        if path.suffix == ".py":
            name = str(path.relative_to(directory)) if path.is_relative_to(directory) else path.name
            try:
                sources[name] = importlib.util.decode_source(contents)
            except (SyntaxError, UnicodeError):
                sources[name] = contents.decode(errors="replace")
    return sources


def redact_secrets(source: str) -> str:
    """Replace the string literals whose names suggest a secret, and the credentials in URLs."""
    return redact_urls(_SECRET_LITERAL_PATTERN.sub(rf"\g<prefix>{REDACTED_TEXT}", source))


def serialize_plugins(plan: SweepPlan) -> str | None:
    """Return the JSON of the plugins of `plan` and their sources, or None if it has no plugin."""
    records: dict[tuple[str, str], Record] = {}
    sources: dict[str, str] = {}
    for kind, owner_name, experiment_name, plugin in _iterate_plugins(plan):
        if (kind, plugin.id) not in records:
            reference = f"{plugin.module_name}:{plugin.attribute_path}"
            file_digests = dict(plugin.file_digests)
            if isinstance(plugin, ObjectPlugin):
                reference = f"object:{owner_name}"
                file_digests[reference] = plugin.object_digest
            records[kind, plugin.id] = {
                "kind": kind,
                "import": reference,
                "id": plugin.id,
                "experiments": [],
                "files": file_digests,
                "libraries": plugin.library_versions,
            }
            for name, text in get_plugin_sources(plugin, reference).items():
                # Plugins in different directories can have modules with one name.
                is_conflict = sources.get(name, text) != text
                sources[f"{name} ({plugin.id})" if is_conflict else name] = text
        experiment_names = records[kind, plugin.id]["experiments"]
        if experiment_name not in experiment_names:
            experiment_names.append(experiment_name)
    if not records:
        return None
    redacted_sources = {name: redact_secrets(text) for name, text in sources.items()}
    return json.dumps({"plugins": list(records.values()), "sources": redacted_sources})


def _iterate_plugins(plan: SweepPlan) -> Iterator[tuple[str, str, str, Plugin]]:
    """Yield each use of a plugin: its kind, the name of what uses it, the experiment and itself."""
    for experiment_name, units in plan.units_by_experiment.items():
        fallbacks = (fallback for unit in units for fallback in unit.execution.fallbacks)
        for unit in (*units, *fallbacks):
            for plugin in unit.plugins:
                if plugin is unit.plugin:
                    yield unit.kind, unit.name, experiment_name, plugin
                else:
                    yield "splitter", "folds", experiment_name, plugin
    for config in plan.dataset_configs:
        for plugin in config.source.plugins:
            yield "dataset", config.experiment_name, config.experiment_name, plugin
    meta_spec = plan.spec.meta
    if meta_spec and meta_spec.estimator and (plugin_id := meta_spec.estimator.plugin_id):
        # The plan has only this plugin's id, which planning has just registered.
        plugin = get_registered_object(plugin_id) or list_plugin_records(plugin_id)[0].load_plugin()
        yield "meta", "estimator", meta_spec.test, plugin
