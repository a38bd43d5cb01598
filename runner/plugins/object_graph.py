"""A digest of an object and of everything that it refers to.

Pickled bytes are no substitute: they contain file names, line numbers and the iteration order of
sets, and omit the code of a function that is importable.
"""

import enum
import hashlib
import io
import os
import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from dmrun.runner.plugins.bytecode_analysis import (
    describe_code,
    find_names,
    iterate_code_objects,
    iterate_imports,
)
from dmrun.runner.plugins.object_pickling import (
    ModuleClassifier,
    get_jit_arguments,
    is_jitted,
    reduce_special_object,
)
from dmrun.utils.exceptions import InputError

# These can read global variables that the bytecode does not name.
DYNAMIC_GLOBAL_FUNCTIONS = {"globals", "eval", "exec"}
DYNAMIC_ATTRIBUTE_NAMES = {"getattr", "hasattr", "attrgetter", "getmembers", "vars", "__dict__"}
DOCSTRING_ACCESS_NAMES = {"__doc__", "getdoc"}
# Locations, and caches that appear when a class is first copied or inspected.
IGNORED_CLASS_ATTRIBUTES = {
    "__annotations_cache__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}
FILE_NAME_PATTERN = re.compile(r"\.[A-Za-z]\w*$")
MAX_PATH_LENGTH = 4096
MAX_LISTED_NAMES = 8
_SCALAR_TYPES = (type(None), bool, int, float, complex)


class NamedString(NamedTuple):
    """A string that may be a path, and the variable or attribute that holds it.

    `is_argument` is False if the string is in a function's globals, closure or defaults.
    """

    name: str
    text: str
    is_argument: bool


class ObjectGraph:
    """The digest and the dependencies of an object.

    Parameters
    ----------
    root : object
        The object. It is not modified.

    Attributes
    ----------
    digest : str
        A digest of the code and data that `root` refers to. Library code is identified by name.
    functions : list of function
        The user's functions and methods.
    module_attributes : dict of module to dict
        The attributes that the functions may read, for each local module that they refer to.
    imported_modules : set of str
        The modules that a process must import to load the object.
    path_strings : set of NamedString
        The strings that may name files.

    Raises
    ------
    InputError
        If the object refers to something that has no reproducible value, such as an open file.
    """

    def __init__(self, root: object) -> None:
        self.functions: list[FunctionType] = []
        self.module_attributes: dict[ModuleType, dict[str, object]] = {}
        self.imported_modules: set[str] = set()
        self.path_strings: set[NamedString] = set()
        self._hash = hashlib.sha256()
        self._modules = ModuleClassifier()
        # The values are retained, because the address of a temporary object may be reused.
        self._visited: dict[int, tuple[int, object]] = {}
        self._used_names: set[str] = set()
        self._docstrings: list[str] = []
        self._location: list[str] = []
        self._is_argument = True
        try:
            self._add_value(root)
            self._add_module_attributes()
        except InputError:
            raise
        except Exception as error:
            raise self._build_error(f"it raised {type(error).__name__}: {error}.") from error
        if self._used_names & DOCSTRING_ACCESS_NAMES:
            self._write(*self._docstrings)
        self.digest = self._hash.hexdigest()

    def _write(self, *tokens: str | bytes) -> None:
        for token in tokens:
            data = token.encode(errors="surrogatepass") if isinstance(token, str) else token
            self._hash.update(b"%d:" % len(data))
            self._hash.update(data)

    @contextmanager
    def _enter_variable(self, name: str, is_argument: bool | None = None) -> Iterator[None]:
        """Descend into the variable `name`."""
        was_argument = self._is_argument
        self._is_argument = was_argument if is_argument is None else is_argument
        self._location.append(name)
        yield
        self._location.pop()
        self._is_argument = was_argument

    def _build_error(self, reason: str) -> InputError:
        names = [name for name in self._location if not name.startswith("__")]
        subject = f"`{' -> '.join(names[:MAX_LISTED_NAMES])}`" if names else "the object"
        return InputError(f"cannot identify {subject} or send it to the workers, because {reason}")

    def _add_value(self, value: Any) -> None:
        value_type = type(value)
        if value_type in _SCALAR_TYPES:
            self._write(value_type.__name__, hex(value) if value_type is int else repr(value))
        elif value_type in (str, bytes):
            self._write(value_type.__name__, value)
            self._record_path(value)
        elif value_type is tuple:
            self._add_items("tuple", value)
        elif value_type in (set, frozenset):
            self._add_set(value)
        elif isinstance(value, PurePath):
            self._write("path", str(value))
            self._record_path(str(value))
        elif isinstance(value, np.dtype):
            self._write("dtype", repr(value))
        elif callable(value) and (import_name := self._modules.find_import_name(value)):
            self._add_reference(*import_name)
        elif id(value) in self._visited:
            self._write("visited", str(self._visited[id(value)][0]))
        else:
            self._visited[id(value)] = (len(self._visited), value)
            self._add_mutable(value)

    def _add_mutable(self, value: Any) -> None:
        if type(value) is list:
            self._add_items("list", value)
        elif type(value) is dict:
            self._add_dict(value)
        elif type(value) is np.ndarray:
            self._add_array(value)
        elif isinstance(value, ModuleType):
            self._add_module(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, CodeType):
            self._write("code", describe_code(value))
        elif isinstance(value, type):
            self._add_class(value)
        else:
            self._add_items("instance", self._decompose_instance(value))

    def _add_items(self, tag: str, items: Any) -> None:
        self._write(tag, str(len(items)))
        for item in items:
            self._add_value(item)

    def _add_dict(self, mapping: dict[Any, Any], is_argument: bool | None = None) -> None:
        self._write("dict", str(len(mapping)))
        for key, item in mapping.items():
            if type(key) is str and key.isidentifier():
                self._write("name", key)
                with self._enter_variable(key, is_argument):
                    self._add_value(item)
            else:
                self._add_value((key, item))

    def _add_set(self, items: set[object] | frozenset[object]) -> None:
        if all(type(item) in (str, bytes, *_SCALAR_TYPES) for item in items):
            sorted_items = sorted(items, key=repr)
        else:
            sorted_items = sorted(items, key=lambda item: ObjectGraph(item).digest)
        self._add_items(type(items).__name__, sorted_items)

    def _add_array(self, array: np.ndarray) -> None:
        self._write("array", repr((array.dtype, array.shape, array.flags.fnc)))
        if array.dtype.names:
            # The padding between fields is uninitialized.
            self._add_items("fields", [array[name] for name in array.dtype.names])
        elif array.dtype.hasobject:
            self._add_cells(array.ravel().tolist())
        else:
            self._write(array.tobytes())

    def _add_cells(self, cells: list[object]) -> None:
        # Text in a table is data, and is not searched for paths.
        if all(type(cell) in (str, *_SCALAR_TYPES) for cell in cells):
            self._write("cells", ascii(cells))
        else:
            self._add_items("objects", cells)

    def _add_reference(self, module_name: str, name: str) -> None:
        self._write("reference", module_name, name)
        self.imported_modules.add(module_name)

    def _add_module(self, module: ModuleType) -> None:
        if self._modules.is_local(module):
            self._write("local module")
            self.module_attributes[module] = {}
        else:
            self._add_reference(module.__name__, "")

    def _add_module_attributes(self) -> None:
        """Add each attribute of a local module that a function names, until a fixed point."""
        while True:
            pending_attributes = [
                (module, name)
                for module, attributes in self.module_attributes.items()
                for name in sorted(vars(module))
                if name not in attributes and self._may_read_attribute(name)
            ]
            if not pending_attributes:
                return
            for module, name in pending_attributes:
                self.module_attributes[module][name] = vars(module)[name]
                self._add_value(module)
                with self._enter_variable(module.__name__):
                    self._add_dict({name: vars(module)[name]}, is_argument=False)

    def _may_read_attribute(self, name: str) -> bool:
        if name.startswith("__"):
            return name in self._used_names & {"__version__", "__all__", "__file__"}
        return name in self._used_names or bool(self._used_names & DYNAMIC_ATTRIBUTE_NAMES)

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        global_names = find_names(code, only_globals=True)
        if self._modules.is_local(sys.modules.get(function.__globals__.get("__name__", ""))):
            self._check_global_access(function, global_names)
            self.functions.append(function)
            self._used_names |= find_names(code)
        self._write("function", function.__name__, describe_code(code))
        self._docstrings += [
            str(function.__doc__),
            *map(_get_first_string, iterate_code_objects(code)),
        ]

        positional_names = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional_names, reversed(function.__defaults__ or ())))
        defined_names = sorted(global_names & function.__globals__.keys())
        for variables in (
            defaults | (function.__kwdefaults__ or {}),
            _read_closure(function),
            {name: function.__globals__[name] for name in defined_names},
            function.__annotations__,
            vars(function),
        ):
            self._add_dict(variables, is_argument=False)

    def _check_global_access(self, function: FunctionType, global_names: set[str]) -> None:
        builtin_names = global_names - function.__globals__.keys()
        operations = [f"calls {name}()" for name in builtin_names & DYNAMIC_GLOBAL_FUNCTIONS]
        if "__main__" in iterate_imports(function.__code__):
            operations.append("imports __main__")
        if operations:
            raise self._build_error(
                f"{function.__name__} {min(operations)}, so the variables that it reads are "
                "unknown. Refer to each variable by its name."
            )

    def _add_class(self, class_: type) -> None:
        if class_.__module__ == "builtins":
            self._add_reference("builtins", class_.__qualname__)
            return
        self._write("class", class_.__name__)
        self._add_value((type(class_), class_.__bases__))
        self._docstrings.append(str(class_.__doc__))
        attributes = {
            name: value
            for name, value in sorted(vars(class_).items())
            if name not in IGNORED_CLASS_ATTRIBUTES and (name != "__annotations__" or value)
        }
        self._add_dict(attributes, is_argument=False)

    def _decompose_instance(self, value: Any) -> tuple[object, ...]:
        """Return values that determine `value`."""
        import pandas as pd

        if is_jitted(value):
            function, options, signatures = get_jit_arguments(value)
            return "jit", function, repr(options), repr(signatures)
        if isinstance(value, enum.Enum):
            return type(value), value.name, value.value
        # The pickled form of these includes caches and depends on earlier operations.
        if isinstance(value, pd.DataFrame):
            columns = [column.array for _, column in value.items()]
            return type(value), value.columns, value.index, columns, dict(value.attrs)
        if isinstance(value, pd.Series):
            return type(value), value.name, value.index, value.array, dict(value.attrs)
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return str(value.dtype), getattr(value, "categories", None), *_split_array(value)
        return self._reduce_instance(value)

    def _reduce_instance(self, value: Any) -> tuple[object, ...]:
        """Return the arguments from which pickle would rebuild `value`."""
        try:
            if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
                raise TypeError("it is an open file")
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            reduction = reduce_special_object(value) or (
                reducer(value) if reducer else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            )
            if isinstance(reduction, str):
                module_name = pickle.whichmodule(value, reduction)  # type: ignore[attr-defined]
                if self._modules.is_local(sys.modules.get(module_name)):
                    raise TypeError(f"it is pickled as a reference to {module_name}")
                self.imported_modules.add(module_name)
                return module_name, reduction
        except Exception as error:
            raise self._build_error(
                f"this {type(value).__name__} cannot be copied ({error}). Create it inside the "
                "function that uses it, or move the code to a file and pass 'module:name'."
            ) from error
        return tuple(list(item) if isinstance(item, Iterator) else item for item in reduction)

    def _record_path(self, text: str | bytes) -> None:
        if isinstance(text, bytes) or len(text) > MAX_PATH_LENGTH or not text.isprintable():
            return
        # A word is a candidate only if it exists, because a vocabulary may have millions.
        if "/" in text or FILE_NAME_PATTERN.search(text) or os.path.exists(text):  # noqa: PTH110
            name = self._location[-1] if self._location else ""
            self.path_strings.add(NamedString(name, text, self._is_argument))


def _read_closure(function: FunctionType) -> dict[str, object]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        # A cell is empty until its variable is assigned.
        with suppress(ValueError):
            variables[name] = cell.cell_contents
    return variables


def _get_first_string(code: CodeType) -> str:
    """Return the docstring of `code` if it has one, and otherwise a constant or ``""``."""
    return next((constant for constant in code.co_consts if isinstance(constant, str)), "")


def _split_array(array: Any) -> tuple[object, ...]:
    """Return the missing-value mask and the other values of a pandas `array`."""
    mask = np.asarray(array.isna())
    return getattr(array, "ordered", None), mask, np.asarray(array[~mask])
