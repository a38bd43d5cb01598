"""Synthetic dataset generators, which map parameters and a seed to ``(X, y)``.

Every module of this package is imported here, so adding a file that uses `register_generator` adds
a generator.
"""

import importlib
import pkgutil

from dmrun.generators.registry import (
    GENERATORS,
    CommonGeneratorParams,
    DatasetGenerator,
    register_generator,
)

for _module_info in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module_info.name}")

__all__ = ["GENERATORS", "CommonGeneratorParams", "DatasetGenerator", "register_generator"]
