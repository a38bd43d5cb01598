"""A generator with validated parameters, from which any worker can generate a dataset."""

import dataclasses
import functools
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dmrun.generators import GENERATORS, CommonGeneratorParams
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs.parameter_validation import build_type_validators, validate_parameter
from dmrun.runner.plugins.plugin import PLUGIN_SEED_MODULUS, Plugin
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.exceptions import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

SIZE_PARAMETER_NAMES = ("n_samples", "samples_per_class", "n_features", "n_classes")
_COMMON_PARAMETER_NAMES = tuple(field.name for field in dataclasses.fields(CommonGeneratorParams))
# The shape that is assumed for a custom generator whose parameters do not state it.
_DEFAULT_SHAPE = {"n_samples": 300, "n_features": 10, "n_classes": 2}


@dataclass(frozen=True)
class GeneratorSpec:
    """A generator and its parameters.

    Attributes
    ----------
    generator_name : str
        The name of a built-in or custom generator.
    params : dict
        The parameters. For a built-in generator, they include the defaults and have their
        annotated types.
    plugin : Plugin or None
        The code of a custom generator.
    """

    generator_name: str
    params: dict[str, Any]
    plugin: Plugin | None = None

    @functools.cached_property
    def id(self) -> str:
        """A digest of the generator's code and parameters, from which its seeds are derived."""
        if self.plugin:
            return compute_digest(self.plugin.code_id, self.params)
        # `samples_per_class` is redundant, because `n_samples` is always set.
        params = {name: value for name, value in self.params.items() if name != "samples_per_class"}
        return compute_digest(self.generator_name, GENERATORS[self.generator_name].version, params)

    @property
    def shape(self) -> dict[str, int]:
        """The dataset's shape: exact for a built-in generator, and estimated for a custom one."""
        return {
            name: self.params[name] if isinstance(self.params.get(name), int) else default
            for name, default in _DEFAULT_SHAPE.items()
        }

    def generate_data(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Generate one dataset.

        Parameters
        ----------
        seed : int
            The random seed.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        y : ndarray of shape (n_samples,)
        """
        if self.plugin:
            return self.plugin.load_object()(seed=seed % PLUGIN_SEED_MODULUS, **self.params)
        specific_params = dict(self.params)
        common_params = CommonGeneratorParams(
            **{name: specific_params.pop(name) for name in _COMMON_PARAMETER_NAMES}
        )
        generator = GENERATORS[self.generator_name]
        return generator.generate_dataset(common_params, specific_params, seed)


@functools.cache
def get_generator_defaults(generator_name: str) -> dict[str, Any]:
    """Return the default of each parameter that is specific to the generator `generator_name`."""
    signature = inspect.signature(GENERATORS[generator_name].sample_features)
    return {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def build_generator_spec(
    generator_name: str, params: dict[str, Any], plugins: dict[str, Plugin] | None = None
) -> GeneratorSpec:
    """Validate a generator's name and parameters.

    Parameters
    ----------
    generator_name : str
        The name of a built-in generator, or a key of `plugins`.
    params : dict
        The parameters that the user set.
    plugins : dict of str to Plugin, optional
        The custom generators.

    Returns
    -------
    GeneratorSpec
    """
    plugins = plugins or {}
    if generator_name in plugins:
        return _build_plugin_spec(generator_name, params, plugins[generator_name])
    if generator_name not in GENERATORS:
        raise build_unknown_name_error("generator", generator_name, [*GENERATORS, *plugins])
    validated_params = _validate_params(generator_name, params)
    return GeneratorSpec(generator_name, _add_default_params(generator_name, validated_params))


def _build_plugin_spec(
    generator_name: str, params: dict[str, Any], plugin: Plugin
) -> GeneratorSpec:
    params = plugin.settings | params
    try:
        inspect.signature(plugin.load_object()).bind(seed=0, **params)
    except TypeError as error:
        raise InputError(
            f"generator {generator_name!r} must accept the parameters {['seed', *params]}: {error}."
        ) from error
    return GeneratorSpec(generator_name, params, plugin)


@functools.cache
def _build_generator_validators(generator_name: str) -> dict[str, "TypeAdapter[Any]"]:
    validators = build_type_validators(GENERATORS[generator_name].sample_features)
    specific_validators = {
        name: validators[name] for name in get_generator_defaults(generator_name)
    }
    return build_type_validators(CommonGeneratorParams) | specific_validators


def _validate_params(generator_name: str, params: dict[str, Any]) -> dict[str, Any]:
    """Check the names in `params`, and convert the values to their annotated types."""
    validators = _build_generator_validators(generator_name)
    defaults = get_generator_defaults(generator_name)
    validated_params = {}
    for name, value in params.items():
        if name not in validators:
            raise build_unknown_name_error(f"{generator_name} parameter", name, validators)
        if hasattr(value, "item"):
            value = value.item()
        # A string such as the layout name "4.1" is parsed as a number if its quotes are omitted.
        if isinstance(defaults.get(name), str):
            value = str(value)
        validated_params[name] = validate_parameter(name, value, validators[name])
    if validated_params.get("n_samples") and "samples_per_class" in validated_params:
        raise InputError(
            f"n_samples = {params['n_samples']} and samples_per_class = "
            f"{params['samples_per_class']} are mutually exclusive. Remove one."
        )
    return validated_params


def _add_default_params(generator_name: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` with the defaults, and with both forms of the row count."""
    defaults = get_generator_defaults(generator_name)
    specific_params = {name: params.get(name, default) for name, default in defaults.items()}
    common_values = {name: params[name] for name in _COMMON_PARAMETER_NAMES if name in params}
    try:
        default_class_count = GENERATORS[generator_name].get_default_class_count(specific_params)
        common_values.setdefault("n_classes", default_class_count)
        common_params = CommonGeneratorParams(**common_values)
    except ValueError as error:
        raise InputError(f"{error}.") from error
    rows_per_class, remainder = divmod(common_params.row_count, common_params.n_classes)
    row_counts = {
        "n_samples": common_params.row_count,
        "samples_per_class": None if remainder else rows_per_class,
    }
    return specific_params | dataclasses.asdict(common_params) | row_counts
