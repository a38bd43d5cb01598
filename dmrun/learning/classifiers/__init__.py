"""Classifiers, each with its cross-validated hyperparameter search.

Every module in this package is imported here, so a new classifier needs only a new file that
calls `register_classifier`.
"""

import importlib
import pkgutil

from dmrun.learning.classifiers.registry import (
    CLASSIFIERS,
    get_base_classifier,
    list_base_classifiers,
    sort_classifier_names,
)
from dmrun.learning.classifiers.spec import ClassifierSpec, TunableClassifier

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "CLASSIFIERS",
    "ClassifierSpec",
    "TunableClassifier",
    "get_base_classifier",
    "list_base_classifiers",
    "sort_classifier_names",
]
