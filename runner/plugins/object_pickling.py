"""Serialization of objects that another process cannot import, such as a notebook's functions.

Code from a library is pickled by reference. All other code is pickled by value, so a worker runs
what is in the caller's memory, and needs no shared file system.
"""

import functools
import io
import pickle
import random
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from types import FunctionType, ModuleType, NotImplementedType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from dmrun.runner.plugins.code_bundle import is_library_path
from dmrun.runner.plugins.libraries import get_installed_package_names, is_installed_file

# The return value of `object.__reduce__`.
Reduction = tuple[Any, ...]
ModuleAttributes = Mapping[ModuleType, dict[str, object]]

_LRU_CACHE_TYPE = type(functools.cache(len))
_MODULE_METADATA_NAMES = ("__name__", "__package__", "__file__")
_jitted_functions: dict[str, object] = {}


class ModuleClassifier:
    """Decides whether a module's code is pickled by value, and caches the decisions."""

    def __init__(self) -> None:
        self._cache: dict[ModuleType, bool] = {}

    def is_local(self, module: ModuleType | None) -> bool:
        """Return whether `module` is None, ``__main__``, or Python code outside any library."""
        if module is None or module.__name__ == "__main__":
            return True
        if module not in self._cache:
            self._cache[module] = self._has_local_source(module)
        return self._cache[module]

    def find_import_name(self, value: object) -> tuple[str, str] | None:
        """Return the module and name under which a library provides `value`, or None."""
        module_name = getattr(value, "__module__", None)
        name = getattr(value, "__qualname__", None)
        if not (isinstance(module_name, str) and isinstance(name, str)):
            return None
        if self.is_local(sys.modules.get(module_name)) or not is_importable(value):
            return None
        return module_name, name

    @functools.cached_property
    def _installed_names(self) -> set[str]:
        return get_installed_package_names()

    def _has_local_source(self, module: ModuleType) -> bool:
        file = vars(module).get("__file__")
        location = file or next(iter(vars(module).get("__path__", ())), None)
        if location is None:
            # A built-in or generated module belongs to its top-level package.
            package = sys.modules.get(module.__name__.partition(".")[0])
            if package is not module:
                return self.is_local(package)
            return module.__name__ not in sys.stdlib_module_names | self._installed_names
        if is_library_path(location) or (file and not file.endswith(".py")):
            return False
        return not is_installed_file(module.__name__.partition(".")[0], Path(location))


def is_importable(value: Any) -> bool:
    """Return whether the ``__module__`` and ``__qualname__`` of `value` refer to `value`."""
    target: object = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in getattr(value, "__qualname__", "<instance>").split("."):
        target = getattr(target, name, None)
    return target is value


def is_jitted(value: object) -> bool:
    """Return whether `value` is a numba function, without importing numba."""
    extending = sys.modules.get("numba.extending")
    return extending is not None and extending.is_jitted(value)


def get_jit_arguments(function: Any) -> tuple[FunctionType, dict[str, object], list[object] | None]:
    """Return the Python function, options and declared signatures of a numba `function`."""
    signatures = None if function._can_compile else function.nopython_signatures
    options = function.targetoptions | {"locals": function.locals}
    return function.py_func, options, signatures


def reduce_special_object(value: Any) -> Reduction | None:
    """Reduce an object that pickle would reject or wrongly copy. Return None for any other."""
    # `numpy.random.seed` must still affect a frozen distribution, which refers to this generator.
    if value is _get_global_generator("numpy"):
        return _get_global_generator, ("numpy",)
    if value is _get_global_generator("random"):
        return _get_global_generator, ("random",)
    if type(value) is _LRU_CACHE_TYPE:
        return _build_cached_function, (value.__wrapped__, value.cache_parameters())
    if type(value) is functools.cached_property:
        return functools.cached_property, (value.func,), {"attrname": value.attrname}
    return None


def serialize_object(value: object, module_attributes: ModuleAttributes) -> bytes:
    """Pickle an object, so that `pickle.loads` returns an independent copy in any process.

    Parameters
    ----------
    value : object
        The object.
    module_attributes : mapping of module to dict
        The attributes to include for each local module that `value` refers to.

    Returns
    -------
    bytes
    """
    stream = io.BytesIO()
    with ExitStack() as registrations:
        _ObjectPickler(stream, module_attributes, registrations).dump(value)
    return stream.getvalue()


class _ModuleCopy:
    """The attributes of a local module, which are also the globals of its copied functions."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self.__dict__ = namespace


class _ObjectPickler(cloudpickle.Pickler):
    def __init__(
        self, stream: io.BytesIO, module_attributes: ModuleAttributes, registrations: ExitStack
    ) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._module_attributes = module_attributes
        self._registrations = registrations
        self._modules = ModuleClassifier()

    def reducer_override(self, value: Any) -> Reduction | NotImplementedType:
        if isinstance(value, ModuleType) and self._modules.is_local(value):
            return self._reduce_local_module(value)
        if callable(value) and self._modules.find_import_name(value):
            return super().reducer_override(value)
        if is_jitted(value):
            # numba's own reduction may load a function that was compiled with other globals.
            return _build_jitted_function, (uuid.uuid4().hex, *get_jit_arguments(value))
        if isinstance(value, type | FunctionType):
            self._register_by_value(sys.modules.get(value.__module__))
        reduction = reduce_special_object(value) or super().reducer_override(value)
        if isinstance(value, type) and reduction is not NotImplemented:
            return _remove_tracking_id(reduction)
        return reduction

    def _reduce_local_module(self, module: ModuleType) -> Reduction:
        names = vars(module).keys() & _MODULE_METADATA_NAMES
        metadata = {name: vars(module)[name] for name in names}
        namespace = self.globals_ref.setdefault(id(vars(module)), metadata)
        return _ModuleCopy, (namespace,), self._module_attributes.get(module, {})

    def _register_by_value(self, module: ModuleType | None) -> None:
        if module is None or not self._modules.is_local(module):
            return
        is_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        if not is_registered and module.__name__ in sys.modules:
            cloudpickle.register_pickle_by_value(module)
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)


def _remove_tracking_id(reduction: Reduction) -> Reduction:
    """Make a pickled class load as a new class, instead of overwriting the original's methods."""
    constructor, arguments, *state = reduction
    if not constructor.__name__.startswith("_make_skeleton"):
        return reduction
    *class_arguments, _, extra = arguments
    return constructor, (*class_arguments, None, extra), *state


def _get_global_generator(library: str) -> object:
    function: Any = np.random.rand if library == "numpy" else random.random
    return function.__self__


def _build_cached_function(function: Callable[..., object], options: dict[str, Any]) -> object:
    return functools.lru_cache(**options)(function)


def _build_jitted_function(
    cache_key: str, function: FunctionType, options: dict[str, Any], signatures: list[object] | None
) -> object:
    """Compile once in each process, although every job loads a new copy of the object."""
    import numba

    if cache_key not in _jitted_functions:
        _jitted_functions[cache_key] = numba.jit(signatures, **options)(function)
    return _jitted_functions[cache_key]
