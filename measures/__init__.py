"""Data complexity measures: functions from a labelled dataset to a number.

Every module of this package is imported here, so a new file that uses `register_measure` needs no
other change.
"""

import importlib
import pkgutil

from dmrun.datasets.encoded_dataset import EncodedDataset
from dmrun.measures.context import MeasureContext
from dmrun.measures.registry import MEASURE_GROUPS, MEASURES, Measure
from dmrun.measures.results import MeasureResult, UndefinedMeasureError

__all__ = [
    "MEASURES",
    "MEASURE_GROUPS",
    "EncodedDataset",
    "Measure",
    "MeasureContext",
    "MeasureResult",
    "UndefinedMeasureError",
]

# Registration order is the order of output rows and columns. These modules are imported first, and
# any others follow in alphabetical order.
_ORDERED_MODULE_NAMES = (
    "complexity.neighbourhood",
    "landmarks.simple_landmarks",
    "landmarks.model_landmarks",
    "landmarks.property_indicators",
    "landmarks.model_contrasts",
    "descriptive.counts",
    "descriptive.information_theory",
    "complexity.feature_overlap",
    "complexity.classifier_weaknesses",
    "complexity.graph",
    "complexity.spanning_tree",
    "complexity.linearity",
    "complexity.gaussian_separability",
    "complexity.spheres",
    "descriptive.statistical",
)


def _import_measure_modules() -> None:
    for module_name in _ORDERED_MODULE_NAMES:
        importlib.import_module(f"{__name__}.{module_name}")
    for module_info in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module_info.name)


_import_measure_modules()
