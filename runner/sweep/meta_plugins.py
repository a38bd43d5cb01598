"""The plugins of a sweep that meta-learning loads again: its measures and ``[meta] estimator``."""

from collections.abc import Mapping
from pathlib import Path

from dmrun.runner.plugins.plugin import Plugin, resolve_plugin
from dmrun.runner.plugins.plugin_registry import register_plugin
from dmrun.runner.plugins.regressors import check_regressor_plugin
from dmrun.runner.sweep.spec import SweepSpec
from dmrun.utils.errors import prefix_errors


def register_meta_plugins(
    spec: SweepSpec, measure_plugins: Mapping[str, Plugin], base_directory: Path
) -> SweepSpec:
    """Validate ``[meta] estimator``, and add it and the custom measures to the plugin registry.

    Parameters
    ----------
    spec : SweepSpec
        A sweep that the user asked to plan, never one that was read from a store.
    measure_plugins : mapping of str to Plugin
        Its custom measures.
    base_directory : Path
        The first directory to search for modules.

    Returns
    -------
    SweepSpec
        `spec` with the estimator's ``plugin_id``. A store discards a sweep's derived tables when
        its plan changes, so they are recomputed after an edit to the estimator.
    """
    for name, plugin in measure_plugins.items():
        register_plugin(plugin, name, base_directory)
    if spec.meta is None or spec.meta.estimator is None:
        return spec
    estimator_spec = spec.meta.estimator
    with prefix_errors("[meta] estimator"):
        plugin = resolve_plugin(
            estimator_spec.import_path,
            base_directory,
            settings=estimator_spec.settings,
            check=check_regressor_plugin,
        )
    register_plugin(plugin, "estimator", base_directory)
    estimator_spec = estimator_spec.model_copy(update={"plugin_id": plugin.id})
    meta_spec = spec.meta.model_copy(update={"estimator": estimator_spec})
    return spec.model_copy(update={"meta": meta_spec})
