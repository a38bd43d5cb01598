"""The built-in and custom transforms that one grid point applies to a dataset."""

import functools
from dataclasses import dataclass, fields, replace
from typing import Any

from dmrun.datasets.dataset import Dataset
from dmrun.datasets.transforms import builtin
from dmrun.datasets.transforms.builtin import TransformConfig
from dmrun.learning.models.estimator_adapter import VERSION as ADAPTER_VERSION
from dmrun.learning.options import EvaluationOptions
from dmrun.runner.ids import compute_digest
from dmrun.runner.jobs.parameter_validation import build_type_validators, validate_parameter
from dmrun.runner.plugins.plugin import Plugin
from dmrun.runner.plugins.transforms import PluginTransform, encode_as_numeric, resample_splits
from dmrun.utils.errors import build_unknown_name_error
from dmrun.utils.limits import check_shape


@dataclass(frozen=True)
class TransformPipeline:
    """The transforms of one grid point.

    Attributes
    ----------
    params : dict
        The parameters that the sweep file sets, converted to their annotated types.
    builtin_config : TransformConfig
        The built-in transforms.
    plugin_transforms : tuple of PluginTransform
        The custom transforms, in the order of application.
    """

    params: dict[str, Any]
    builtin_config: TransformConfig
    plugin_transforms: tuple[PluginTransform, ...] = ()

    @functools.cached_property
    def id(self) -> str | None:
        """A digest, or None for the identity, which reuses the untransformed dataset's results."""
        non_default_params = {
            field.name: getattr(self.builtin_config, field.name)
            for field in fields(TransformConfig)
            if getattr(self.builtin_config, field.name) != field.default
        }
        if not self.builtin_config.label_noise:
            non_default_params.pop("noisy_test", None)
        plugin_params = [
            {"plugin": transform.plugin.id, "value": transform.value, "adapter": ADAPTER_VERSION}
            for transform in self.plugin_transforms
        ]
        if not non_default_params and not plugin_params:
            return None
        return compute_digest(builtin.TRANSFORM_VERSION, non_default_params, plugin_params)

    @property
    def resamplers(self) -> list[PluginTransform]:
        """The custom transforms that run on each split's training rows, including disabled ones."""
        return [transform for transform in self.plugin_transforms if transform.is_resampler]

    @property
    def enabled_resamplers(self) -> list[PluginTransform]:
        """The `resamplers` whose value is not False."""
        return [resampler for resampler in self.resamplers if resampler.is_enabled]

    def estimate_shape(self, dataset: Dataset) -> dict[str, int]:
        """Return the shape of `dataset` after the built-in transforms, and check its limits."""
        shape = self.builtin_config.compute_shape(dataset)
        check_shape(shape["n_samples"], shape["n_features"])
        return shape

    def transform_dataset(self, dataset: Dataset, seed: int) -> Dataset:
        """Apply every transform except the resamplers to `dataset`, with the random `seed`."""
        dataset = self.builtin_config.transform_dataset(dataset, seed)
        for transform in self.plugin_transforms:
            if not transform.is_resampler:
                dataset = transform.transform_features(dataset, seed)
        return self.builtin_config.apply_label_noise(dataset, seed)

    def encode_for_resampling(
        self, dataset: Dataset, options: EvaluationOptions
    ) -> tuple[Dataset, EvaluationOptions]:
        """Return the `dataset` from `transform_dataset` and the `options` that resamplers need."""
        # Encode for a disabled resampler too, so that a comparison isolates the resampling.
        if not self.resamplers:
            return dataset, options
        # Scaling again would leak labels into the scale through the added rows.
        return encode_as_numeric(dataset, options.classifier_scale), replace(options, scale="none")

    def resample_splits(self, dataset: Dataset, options: EvaluationOptions) -> Dataset:
        """Resample each split's training rows, given the results of `encode_for_resampling`."""
        resamplers = self.enabled_resamplers
        return resample_splits(dataset, resamplers, options) if resamplers else dataset


def build_transform_pipeline(
    params: dict[str, Any], plugins: dict[str, Plugin]
) -> TransformPipeline:
    """Validate the names and values of transforms.

    Parameters
    ----------
    params : dict
        The value of each built-in or custom transform to apply.
    plugins : dict of str to Plugin
        The custom transforms that the sweep file declares. They are applied in this order.

    Returns
    -------
    TransformPipeline
    """
    validators = build_type_validators(TransformConfig)
    for name in params:
        if name not in validators and name not in plugins:
            raise build_unknown_name_error("transform", name, [*validators, *plugins])
    builtin_params = {
        name: validate_parameter(name, value, validators[name])
        for name, value in params.items()
        if name in validators
    }
    requested_transforms = [
        PluginTransform(name, plugin, params[name])
        for name, plugin in plugins.items()
        if name in params
    ]
    plugin_transforms = tuple(
        transform
        for transform in requested_transforms
        if transform.is_resampler or transform.is_enabled
    )
    builtin_config = TransformConfig(**builtin_params)
    return TransformPipeline(params | builtin_params, builtin_config, plugin_transforms)
